"""What the events say, which are left out, and in which order they come."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_slurm.config.events import Events as EventSettings
from otel_slurm.events.declarations import EVENTS
from otel_slurm.events.records import Event, count_events, pack, unpack
from otel_slurm.model.nodes import Outage
from tests.support.events import Events, record
from tests.support.readings import GIB, NOW, job, node

HOUR = 3600


def of_runs(*runs, **settings):
    events = Events(**settings)
    assert events(jobs=[], accounting=[]) == []
    return events(NOW + 60, jobs=[], accounting=runs)


def of_outage(reason="fan", nodes=("n1",), **settings):
    events, listed = Events(**settings), [node("n1"), node("d1", partitions=("debug",))]
    events(jobs=[], nodes=listed, outages=[])
    outages = [Outage(name, NOW + 5, NOW + 50, "down", reason, "root") for name in nodes]
    return events(NOW + 60, jobs=[], nodes=listed, outages=outages)


def test_a_run_with_everything_known():
    run = record(
        12,
        "failed",
        array_id=7,
        array_task=0,
        exit_code=3,
        restarts=0,
        time_limit=600,
        resources={"cpu": 2, "memory": GIB, "node": 1, "gpu": 3},
        gpus={"h100": 1, "a100": 2},
        cpu_time=41.6,
        peak_memory=1000,
        energy=900,
        gpu_utilization_peak=0,
        gpu_memory_peak=500,
    )
    started, ended = of_runs(run, attributes={"site": "north"})
    assert started.attributes == {
        "cluster": "test",
        "site": "north",
        "job_id": "12",
        "array_job_id": "7",
        "array_task_id": "0",
        "queue": "physics",
        "pool": "batch",
        "priority_class": "normal",
        "user": "ann",
        "nodes": "n1",
        "restarts": 0,
        "cpus": 2,
        "memory_bytes": GIB,
        "gpus": 3,
        "gpu_type": "a100,h100",
        "time_limit_seconds": 600,
        "submit_time": NOW + 5,
        "wait_seconds": 4,
    }
    assert ended.attributes == started.attributes | {
        "state": "failed",
        "exit_code": 3,
        "run_seconds": 30,
        "cpu_used_seconds": 42,
        "memory_peak_bytes": 1000,
        "gpu_utilization_peak": 0,
        "gpu_memory_peak_bytes": 500,
        "energy_joules": 900,
    }
    assert (started.time, started.severity, started.body) == (NOW + 10, "INFO", "Job 7_0 started on n1.")
    assert (ended.time, ended.severity) == (NOW + 40, "WARN")
    assert ended.body == "Job 7_0 failed on n1 after 0:00:30, with exit code 3."
    assert ended.id == f"test/12/{NOW + 5}/job.ended"
    declared = {spec.name: {*spec.attributes, "cluster", "site"} for spec in EVENTS}
    for event in (started, ended, *of_outage()):
        assert event.attributes.keys() <= declared[event.name]


def test_who_cancelled_a_job_is_named_only_where_users_are():
    run = record(1, "cancelled", cancelled_by="boss")
    assert of_runs(run)[-1].attributes["cancelled_by"] == "boss"
    assert "boss" not in str(of_runs(run, events=EventSettings(users=False)))


def test_tasks_that_never_ran_have_no_start_and_hold_nothing():
    unknown = {"nodes": "", "elapsed": 0, "resources": {}, "exit_code": None, "signal": None}
    run = record(7, "cancelled", array_id=7, tasks=5, **unknown)
    [ended] = of_runs(replace(run, start=None))
    assert ended.body == "Job 7, with 5 tasks, was cancelled before it ran."
    assert ended.attributes["tasks"] == 5
    assert not {"nodes", "cpus", "run_seconds", "wait_seconds", "exit_code"} & ended.attributes.keys()


def test_the_use_is_absent_if_a_step_s_end_was_never_recorded():
    events = Events()
    events(jobs=[], accounting=[])
    run = record(1, "node_fail", cpu_time=0.0, peak_memory=1000, steps_ended=False)
    sent = [event for later in (60, 400) for event in events(NOW + later, jobs=[], accounting=[run])]
    [ended] = [event for event in sent if event.name == "slurm.job.ended"]
    assert ended.attributes["run_seconds"] == 30
    assert not {"cpu_used_seconds", "memory_peak_bytes"} & ended.attributes.keys()


def test_a_run_that_is_out_of_memory_is_not_said_to_have_had_a_signal():
    _, ended = of_runs(record(1, "out_of_memory", signal=125))
    assert ended.body == "Job 1 ran out of memory on n1 after 0:00:30."


def test_a_job_that_vanishes_has_no_state():
    events = Events(history="readings")
    events(jobs=[job(1, "running")])
    assert events(NOW + 60, jobs=[]) == []
    [ended] = events(NOW + 400, jobs=[])
    assert ended.body == "Job 1 ended in an unknown way on n1."
    assert not {"state", "run_seconds", "exit_code"} & ended.attributes.keys()


def test_the_job_list_and_accounting_give_a_start_the_same_id():
    listing = Events()
    listing(jobs=[])
    [listed] = listing(NOW + 20, jobs=[job(1, "running", submit=NOW + 5, start=NOW + 10, elapsed=10)])
    assert listed.id == of_runs(record(1))[0].id


def test_exclusions_and_the_queue_setting_apply():
    runs = record(1), record(2, partition="debug"), record(3, user="bob")
    events = of_runs(*runs, queue="user", exclude_pools=["debug"], exclude_queues=["ann"])
    assert [(e.attributes["job_id"], e.attributes["queue"]) for e in events] == [("3", "bob")] * 2
    assert {e.attributes["node"] for e in of_outage(nodes=("n1", "d1"), exclude_pools=["debug"])} == {"n1"}


def test_a_node_of_an_excluded_pool_is_not_named_when_it_is_deleted_during_its_outage():
    events = Events(exclude_pools=["debug"])
    events(jobs=[], nodes=[node("n1"), node("d1", partitions=("debug",))])
    down = [node("n1", "down"), node("d1", "down", partitions=("debug",))]
    found = events(NOW + 60, jobs=[], nodes=down) + events(NOW + 120, jobs=[], nodes=[])
    assert [(event.name, event.attributes["node"]) for event in found] == [
        ("slurm.node.outage.started", "n1"),
        ("slurm.node.outage.ended", "n1"),
    ]


def test_without_users_nobody_is_named():
    settings = {"events": EventSettings(users=False), "queue": "user"}
    events = of_runs(record(user="annabel"), **settings) + of_outage(**settings)
    assert len(events) == 4
    assert "annabel" not in repr(events) and "root" not in repr(events)


def test_a_name_outlasts_the_job_in_the_list():
    events = Events(events=EventSettings(job_names=True))
    events(jobs=[], accounting=[], job_names=[(1, "a|b")])
    found = events(NOW + 60, jobs=[], accounting=[record(1)], job_names=[])
    assert [event.attributes["job_name"] for event in found] == ["a|b"] * 2


def test_a_name_is_kept_while_the_ending_waits_for_its_record():
    events = Events(events=EventSettings(job_names=True))
    events(jobs=[job(1, "running", submit=NOW + 5)], accounting=[], job_names=[(1, "slow")])
    for later in (60, 120, 180):
        assert events(NOW + later, jobs=[], job_names=[], failed=["accounting"]) == []
    [ended] = events(NOW + 240, jobs=[], accounting=[record(1)], job_names=[])
    assert ended.attributes["job_name"] == "slow"


def test_a_reason_is_whole_in_the_attribute_and_harmless_in_the_body():
    began, ended = of_outage("fan\n\x1b[2J {x}")
    assert began.attributes["reason"] == "fan\n\x1b[2J {x}"
    assert began.body == r"Node n1 is down: fan\n\x1b[2J {x}"
    assert (ended.attributes["outage_seconds"], ended.attributes["set_by"]) == (45, "root")


def test_nothing_is_held_back_while_accounting_fails():
    events = Events()
    events(jobs=[], accounting=[])
    running = [job(1, "running", submit=NOW + HOUR - 60, start=NOW + HOUR - 50)]
    assert len(events(NOW + HOUR, jobs=running, failed=["accounting"])) == 1


@given(st.lists(st.text()), st.integers(1, 5))
def test_batches_keep_every_event_in_order(bodies, most):
    events = [Event("e", str(n), n, "INFO", body, {"a": body}) for n, body in enumerate(bodies)]
    batches = list(pack(events, most, 0, None))
    assert [event for batch in batches for event in unpack(batch).events] == events
    assert count_events(batches) == len(events)
    assert all(count_events([batch]) <= most for batch in batches)


def test_long_host_lists_make_smaller_batches():
    events = [Event("e", "id", 0, "INFO", "", {"nodes": "n" * 100_000})] * 100
    assert max(count_events([batch]) for batch in pack(events, 1000, 0, None)) == 11
