"""A state file that release 0.1.0 wrote beside a real cluster, while its destination was down."""

import contextlib
import gzip
import sqlite3
from pathlib import Path

from tests.support.agent import RunningAgent
from tests.support.receiver import Receiver
from tests.support.stand_in import StandIn, demo_jobs

# By sacct, physics had run 3 CPUs and a GPU for 3 s, and chem had failed on n2 after 2 s on 2 CPUs. Two
# jobs of ml, 3 and 4, were running. The file must never be made again.
STORED = Path(__file__).with_name("format-1-live.sqlite.gz")
TIME = "slurm_queue_resource_time_seconds_total"


def rows(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def test_its_counters_running_jobs_and_queued_requests_all_go_on(tmp_path):
    file = tmp_path / "state/state.sqlite"
    file.parent.mkdir()
    file.write_bytes(gzip.decompress(STORED.read_bytes()))
    [(readings,)] = rows(file, "SELECT count(*) FROM requests WHERE queue = 'otlp/metrics'")
    slurm = StandIn(tmp_path)
    slurm.set_jobs([job for job in demo_jobs() if job["State"] == "PENDING"])
    with Receiver() as receiver:
        flags = ("--interval", 1, "--state-dir", file.parent, "--otlp-endpoint", receiver.url)
        with RunningAgent(tmp_path, *flags, "--signals", "metrics,logs", env=slurm.env) as agent:
            page = agent.page(lambda page: page.total("slurm_agent_exports_total", outcome="sent") > readings)
            agent.page(lambda page: (page.total("slurm_agent_export_events_total", outcome="sent") or 0) >= 6)

    seconds = page.by(TIME, "queue", resource_type="cpu")
    assert (seconds["physics"], seconds["chem"], page.total(TIME, resource_type="gpu")) == (9, 4, 3)
    assert seconds["ml"] >= 60  # as the release last published it
    assert page.by("slurm_job_endings_total", "queue", "state") == {
        ("physics", "completed"): 1,
        ("chem", "failed"): 1,
    }
    pushed = [request.message for request in receiver.requests if request.path == "/v1/metrics"]
    assert sum("login1" in str(message.resource_metrics[0].resource) for message in pushed) == readings > 0
    events = [record for r in receiver.requests if r.path == "/v1/logs" for record in r.log_records]
    assert (
        sorted(event.event_name for event in events[:6])
        == ["slurm.job.ended"] * 2 + ["slurm.job.started"] * 4
    )
    # The stand-in does not list ml's jobs, so the agent waits to learn how they ended.
    waiting = rows(file, "SELECT key FROM records WHERE kind = 'unconfirmed_runs'")
    assert sorted(waiting) == [(b"3",), (b"4",)]
    assert rows(file, "PRAGMA user_version") == [(2,)]
