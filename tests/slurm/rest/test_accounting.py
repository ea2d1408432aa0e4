"""The database's answers that are not simply this cluster's runs."""

import msgspec
import pytest

from otel_slurm.slurm.rest.accounting import parse_runs
from otel_slurm.slurm.rest.replies import Envelope
from otel_slurm.support.errors import SourceError


def answer(*clusters, **more):
    """A run of job 7 in each cluster, in an account of the cluster's name."""
    run = {
        "job_id": 7,
        "state": {"current": ["CANCELLED"]},
        "time": {"end": 1_800_000_000},
        "tres": {},
    } | more
    rows = (run | {"cluster": name, "account": name} for name in clusters)
    return Envelope(jobs=[msgspec.Raw(msgspec.json.encode(row)) for row in rows])


def test_another_clusters_job_of_the_same_id_is_left_out():
    assert [run.account for run in parse_runs(answer("alpha", "beta"), "Alpha").value] == ["alpha"]


def test_several_clusters_are_an_error_while_the_own_name_is_unknown():
    with pytest.raises(SourceError, match="several clusters"):
        parse_runs(answer("alpha", "beta"))


def test_a_window_whose_only_run_is_unreadable_is_flagged_and_passed():
    found = parse_runs(answer("alpha", tres="?"), "alpha")
    assert (found.value, list(found.shortfalls)) == ([], ["bad_rows"])
