"""One part's trouble stays its own."""

import pytest

from otel_slurm.engine.family import Producer
from otel_slurm.engine.series import Foldable
from otel_slurm.families.cluster import licenses
from otel_slurm.history.history import History
from tests.support.agent import RECORDINGS, RunningAgent, once
from tests.support.readings import NOW, Families, job, node
from tests.support.stand_in import StandIn


def broken(*arguments):
    raise ZeroDivisionError


@pytest.mark.parametrize(
    "function",
    [
        broken,
        lambda _: [Foldable({"a": 1}, broken)],
        lambda _: [Foldable({"a": 1}, lambda *_: [], size=broken)],
        lambda _: [Foldable({"a": 1}, lambda *_: [], merge=broken)],
    ],
)
def test_a_family_that_raises_is_absent_and_flagged(monkeypatch, caplog, function):
    sound = Producer(lambda _: [(licenses.COUNT, ("matlab", "used"), 4)], (), ())
    monkeypatch.setattr(licenses.family, "producers", [sound, Producer(function, (), ())])
    families = Families()
    page = [families(NOW + n, jobs=[job()]) for n in range(3)][-1]
    assert (page.total("slurm_license_count"), page.total("slurm_job_count")) == (None, 1)
    assert page.by("slurm_agent_source_incomplete", "source", "reason") == {("licenses", "internal_error"): 1}
    assert caplog.text.count("the family licenses failed") == 1


def test_a_fault_in_history_costs_only_its_metrics(monkeypatch):
    families = Families()
    families(NOW - 60, jobs=[])
    assert families(jobs=[job(1, "failed")]).total("slurm_job_endings_total") == 0
    monkeypatch.setattr(History, "update", broken)
    page = families(NOW + 60, jobs=[job(1, "failed")])
    assert (page.total("slurm_job_endings_total"), page.total("slurm_job_count")) == (None, 1)
    assert page.by("slurm_agent_source_incomplete", "source") == {"history": 1}


def test_a_fault_in_history_does_not_pass_for_a_day_without_outages(monkeypatch):
    families = Families()
    families(NOW - 60, nodes=[node()])
    assert families(nodes=[node(state="down")]).total("slurm_node_outage_count") == 1
    monkeypatch.setattr(History, "update", broken)
    assert families(NOW + 60, nodes=[node(state="down")]).total("slurm_node_outage_count") is None


@pytest.mark.parametrize("source", ["shares", "diag", "accounting"])
def test_a_source_that_hangs_holds_up_no_reading_and_its_answer_is_used_when_it_comes(tmp_path, source):
    slurm, gate = StandIn(tmp_path), tmp_path / "gate"
    answer = (slurm.folder / f"{source}.sh").read_text() if source != "accounting" else "echo 'JobIDRaw|End'"
    slurm.behave(source, f"until [ -e {gate} ]; do sleep 0.2; done\n{answer}")
    with RunningAgent(tmp_path, config="interval = 1\ntimeout = 600", env=slurm.env) as agent:
        agent.page(lambda page: page.total("slurm_cluster_job_count") == 1016)
        slurm.set_jobs([])
        page = agent.page(lambda page: page.total("slurm_cluster_job_count") == 0)
        assert page.total("slurm_agent_source_up", source=source) is None
        gate.touch()
        agent.page(lambda page: page.total("slurm_agent_source_up", source=source) == 1)


def test_a_gpu_s_type_does_not_depend_on_the_families_that_are_on():
    alone = once(
        "--replay", RECORDINGS / "22.05-no-accounting-commands.zip", "--disable", "native", "--enable", "jobs"
    )
    assert alone.total("slurm_agent_source_up", source="nodes") == 1
    assert alone.by("slurm_job_gpu_amount", "gpu_type", state="running") == {"a100": 3, "h100": 1}
