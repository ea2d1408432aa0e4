"""A licence's states, and the layers of a hierarchical resource."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_slurm.slurm.commands import cluster
from otel_slurm.slurm.rest import cluster as rest_cluster
from otel_slurm.slurm.rest.replies import Envelope
from tests.slurm.formats.replies import nonzero, raw_rows, reply
from tests.support.readings import Families

UNLIMITED = 2**32 - 1


def row(total, used, free, reserved=0, **more):
    return {"LicenseName": "x", "Total": total, "Used": used, "Free": free, "Reserved": reserved, **more}


def by_commands(*rows):
    lines = (" ".join(f"{key}={value}" for key, value in fields.items()) + "\n" for fields in rows)
    return cluster.parse_licenses(reply("".join(lines)))


def by_rest(*rows):
    return rest_cluster.parse_licenses(Envelope(licenses=raw_rows({}, rows)))


def states(parsed):
    assert not parsed.shortfalls
    return nonzero(Families()(licenses=parsed.value).by("slurm_license_count", "state"))


@pytest.mark.parametrize("parse", [by_commands, by_rest])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([row(10, 0, 10, 6)], {"reserved": 6, "free": 4}),
        ([row(10, 7, 3, 6)], {"used": 7, "reserved": 3}),
        ([row(50, 4, 16)], {"used": 4, "external": 30, "free": 16}),
        ([row(UNLIMITED, 3, UNLIMITED)], {"used": 3}),
        (
            [row(100, 70, 30, Nodes="n[1-2]", Mode=1), row(40, 5, 35, Nodes="n[3-4]", Mode=1)],
            {"used": 75, "free": 65},
        ),
    ],
)
def test_states(parse, rows, expected):
    assert states(parse(*rows)) == expected


@pytest.mark.parametrize(
    ("top", "mode", "expected"),
    [
        ((20, 8, 12), 2, {"used": 8, "free": 12}),
        ((100, 8, 92), 3, {"used": 8, "free": 16}),
        ((UNLIMITED, 8, UNLIMITED), 2, {"used": 8, "free": 16}),
        ((20, 1, 19), 1, {"used": 9, "free": 35}),
    ],
)
def test_a_job_that_draws_on_nested_layers_counts_once(top, mode, expected):
    layers = {"n[1-4]": top, "n[1-2]": (12, 8, 4), "n[3-4]": (12, 0, 12)}
    rows = [row(*counts, Nodes=nodes, Mode=mode) for nodes, counts in layers.items()]
    assert states(by_commands(*rows)) == expected
    assert set(by_rest(*rows).shortfalls) == {"layers_estimated"}  # it does not tell the mode


@given(*[st.integers(0, 20)] * 4)
def test_states_sum_to_the_total(total, used, deficit, reserved):
    found = states(by_commands(row(total, used, max(0, total - used - deficit), reserved)))
    assert sum(found.values()) == total
    assert found.get("free", 0) == max(0, total - used - deficit - reserved)  # the scheduler's own test
