"""A hundred reloads, while jobs run and end, a client scrapes without pause, and the agent pushes."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.live.history_workload import history_site, sacct_runs, sacct_seconds, wait_for_empty_queue
from tests.live.ways import nonzero
from tests.support.agent import RunningAgent, get
from tests.support.page import Page
from tests.support.receiver import Receiver
from tests.support.slurm import Slurm

RELOADS, WARM_UP = 100, 20
TIME, ENDINGS = "slurm_queue_resource_time_seconds_total", "slurm_job_endings_total"


def config(turn, url):
    """Each differs from the last in its families, its backend, its history and its destination."""
    return f"""
interval = {1 + turn % 2}
state_dir = "state"
enable = {["users", "efficiency"] if turn % 2 else []}
[attributes]
turn = "{turn}"
[[destinations]]
endpoint = "{url}"
signals = ["metrics", "logs"]
timeout = {30 + turn}
batch_size = 100000
"""


def scrape_until(stopped, url):
    """The number of scrapes, and the counters that fell. Raises if one fails or lacks the jobs."""
    scrapes, highest, falls = 0, Counter(), []
    while not stopped.wait(0.05):
        response = get(f"{url}/metrics")
        response.raise_for_status()
        page = Page.parse(response.content)
        assert page.total("slurm_cluster_job_count") is not None
        for series, value in page.series(ignoring={"turn"}).items():
            if series[0].endswith(("_total", "_duration_seconds_bucket")):
                if value < highest[series]:
                    falls.append(series)
                highest[series] = value
        scrapes += 1
    return scrapes, falls


def ended_jobs(requests):
    records = [record for each in requests if each.path == "/v1/logs" for record in each.log_records]
    return [
        str(attribute.value.string_value or attribute.value.int_value)
        for record in records
        for attribute in record.attributes
        if (record.event_name, attribute.key) == ("slurm.job.ended", "job_id")
    ]


def resources_of(agent):
    """The least of several looks, as a reading has threads and pipes of its own."""
    process, looks = Path(f"/proc/{agent.process.pid}"), []
    for _ in range(30):
        agent.page()
        kib = int((process / "status").read_text().partition("VmRSS:")[2].split()[0])
        looks.append([*(len(list((process / each).iterdir())) for each in ("task", "fd")), kib / 1024])
    return SimpleNamespace(**dict(zip(("threads", "files", "mib"), map(min, *looks), strict=True)))


@pytest.fixture(scope="module")
def run(needs_slurm, tmp_path_factory):
    folder, stopped, run = tmp_path_factory.mktemp("reloads"), threading.Event(), SimpleNamespace()
    with (
        Slurm(history_site()) as slurm,
        Receiver() as receiver,
        RunningAgent(folder, "--log-level", "debug", config=config(0, receiver.url), env=slurm.env) as agent,
        ThreadPoolExecutor() as pool,
    ):
        agent.page(lambda page: page.total("slurm_pool_outages_total") == 0, "the first reading")
        scraper = pool.submit(scrape_until, stopped, agent.url)
        try:
            run.jobs = []
            for turn in range(1, RELOADS + 1):
                run.jobs.append(slurm.submit("-A physics -c 2", script=f"sleep {turn % 4}"))
                assert "are reloaded" in agent.reload(config(turn, receiver.url))
                agent.page(lambda page, turn=turn: page.select("slurm_cluster_job_count", turn=str(turn)))
                if turn == WARM_UP:
                    run.early = resources_of(agent)
            run.late = resources_of(agent)
            wait_for_empty_queue(slurm)
            agent.page(lambda page: page.total(ENDINGS) >= RELOADS, "every ending")
            agent.wait_until(lambda: len(sacct_runs(slurm)) >= RELOADS, "every record")
            run.accounted = sacct_seconds(slurm, "Account")
            seconds = run.accounted["physics", "cpu"]
            run.page = agent.page(lambda page: page.total(TIME, resource_type="cpu") >= seconds)
            agent.wait_until(
                lambda: len(ended_jobs(receiver.requests)) >= RELOADS, "accounting's last record"
            )
        finally:
            stopped.set()
        run.scrapes, run.falls = scraper.result()
        agent.terminate()
        run.log, run.requests = agent.log, receiver.requests
    return run


def test_no_scrape_fails_and_no_counter_falls(run):
    assert run.scrapes > RELOADS
    assert run.falls == []


def test_every_reading_is_pushed_once(run):
    pushed = [request.body for request in run.requests if request.path == "/v1/metrics"]
    assert len(pushed) == len(set(pushed)) == run.log.count("lab: read ") > RELOADS


def test_every_job_is_counted_and_told_once(run):
    assert nonzero(run.page.by(ENDINGS, "state")) == {"completed": RELOADS}
    assert nonzero(run.page.by(TIME, "queue", "resource_type", resource_type="cpu")) == run.accounted
    assert sorted(ended_jobs(run.requests)) == sorted(run.jobs)


def test_nothing_leaks(run):
    assert run.late.threads <= run.early.threads
    assert run.late.files <= run.early.files + 1  # the scraper's connection
    assert run.late.mib < run.early.mib + 8
    assert "Traceback" not in run.log
