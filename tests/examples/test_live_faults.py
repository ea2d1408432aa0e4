"""The alerts on the agent's state, history and settings, with the faults that they are for."""

import contextlib
import resource

from otel_slurm.history.position import Position
from otel_slurm.state.file import StateFile
from otel_slurm.state.tables import Tables
from tests.examples import promql
from tests.support.agent import RunningAgent
from tests.support.prometheus import Prometheus, scrape_job
from tests.support.receiver import Receiver
from tests.support.stand_in import DEMO_RECORDING, StandIn

DAY = 86400


def holding(store, alert):
    return [row["metric"] for row in store.query(promql.RULES[alert]["expr"])]


def pretend_it_stopped_long_ago(directory, seconds):
    with contextlib.closing(StateFile(directory)) as state:
        tables = Tables(state)
        positions = tables.open("position", str, Position)
        position = positions.rows["runs"]
        position.origin -= seconds
        position.accounted_until -= seconds
        positions.put("runs", position)
        tables.save()


def test_a_long_stop_and_then_a_full_disk(tmp_path, lab, needs_prometheus):
    config = f"interval = 1\nmax_catch_up = {7 * DAY}"
    with (
        RunningAgent(tmp_path, "--state-dir", tmp_path / "state", config=config, env=lab.env) as agent,
        Prometheus(tmp_path, [scrape_job("agent", agent.port)]) as store,
    ):
        store.wait_until(lambda: store.query('slurm_agent_source_up{source="accounting"} == 1'), "a reading")
        for alert in ("SlurmHistoryHasGap", "SlurmHistoryBehind", "SlurmStateNotSaved"):
            assert holding(store, alert) == []

        agent.terminate()
        pretend_it_stopped_long_ago(tmp_path / "state", 8 * DAY)  # a day more than max_catch_up
        agent.start()
        behind = agent.wait_until(lambda: holding(store, "SlurmHistoryBehind"), "the lag")
        assert behind == [{"cluster": "lab"}]
        gaps = agent.wait_until(lambda: holding(store, "SlurmHistoryHasGap"), "the gap")
        assert gaps == [{"cluster": "lab", "reason": "skipped_time"}]
        # It takes up to 56 readings, each of which may be slow.
        agent.page(lambda page: page.total("slurm_pool_outages_total") is not None, "the catching up", 300)

        resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        unsaved = agent.wait_until(lambda: holding(store, "SlurmStateNotSaved"), "the failure to save")
        assert unsaved == [{"cluster": "lab", "instance": f"127.0.0.1:{agent.port}"}]
        assert holding(store, "SlurmNumbersIncomplete") == []


def test_a_reload_that_fails(tmp_path, needs_prometheus):
    with (
        RunningAgent(tmp_path, "--demo", config="interval = 1") as agent,
        Prometheus(tmp_path, [scrape_job("agent", agent.port)]) as store,
    ):
        store.wait_until(lambda: store.query("slurm_agent_config_reload_successful"), "a reading")
        assert holding(store, "SlurmAgentReloadFailed") == []
        agent.reload("intreval = 1")
        failed = agent.wait_until(lambda: holding(store, "SlurmAgentReloadFailed"), "the failure")
        assert [labels["instance"] for labels in failed] == [f"127.0.0.1:{agent.port}"]


def test_events_that_are_refused(tmp_path, needs_prometheus):
    slurm = StandIn(tmp_path)
    with Receiver(usual=(400, {"Content-Type": "application/x-protobuf"}, b"")) as receiver:
        flags = ("--interval", 1, "--otlp-endpoint", receiver.url, "--signals", "logs")
        with (
            RunningAgent(tmp_path, *flags, env=slurm.env) as agent,
            Prometheus(tmp_path, [scrape_job("agent", agent.port)]) as store,
        ):
            store.wait_until(lambda: store.query("slurm_agent_export_events_total"), "a reading")
            assert holding(store, "SlurmEventsLost") == []
            slurm.answer("nodes", DEMO_RECORDING.replies["nodes"].text.replace("State=MIXED", "State=DOWN"))
            lost = agent.wait_until(lambda: holding(store, "SlurmEventsLost"), "the refusal")
            assert lost == [{"cluster": "lab", "destination": "otlp", "outcome": "rejected"}]
