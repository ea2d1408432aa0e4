"""The protection of slurmrestd from job requests, and of clusters from each other."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_slurm.config import Rest
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.rest.api import Api
from otel_slurm.slurm.rest.client import RestClient
from otel_slurm.slurm.rest.guard import JobGuard
from otel_slurm.support.errors import SourceError
from tests.support.agent import RunningAgent
from tests.support.daemons import expire_requests, wait_until
from tests.support.fake_restd import FakeRestd, errors


def guard_of(restd, **options):
    client = RestClient(Rest(url=restd.url, token_file=str(restd.token_file)), 2**20)
    return JobGuard(Api(client), 20_000, **options)


def set_counts(restd, **counts):
    diag = restd.document("diag")
    diag["statistics"] |= counts
    restd.answers["diag"] = 200, diag


def set_states(restd, ids, state="COMPLETED"):
    restd.answers["job_states"] = 200, {"jobs": [{"job_id": str(job), "state": [state]} for job in ids]}


def test_a_second_job_request_is_not_sent_while_one_is_in_flight(restd):
    restd.answers["jobs"] = restd.hold
    guard = guard_of(restd)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(guard.ask_for_jobs, PollContext(60))
        try:
            assert restd.holding.wait(60)
            restd.asked()
            with pytest.raises(SourceError, match="still in flight"):
                guard.ask_for_jobs(PollContext(0.3))
            assert restd.asked() == []
        finally:
            restd.released.set()
        assert first.result().jobs


def test_after_a_timeout_jobs_rest_while_the_other_sources_go_on(restd):
    def time_out(request):
        wait_until(lambda: any(name == "nodes" for name, _, _ in restd.requests), "the other source")
        expire_requests(600)
        restd.hold(request)

    restd.answers["jobs"] = time_out
    reader = restd.reader(["jobs", "nodes"], timeout=600)
    assert "no answer within the timeout" in errors(reader.read())["jobs"]
    assert "jobs" in restd.asked()
    snapshot = reader.read()
    assert re.search("timeout.*not asked for jobs again", errors(snapshot)["jobs"])
    assert snapshot.has("nodes")
    assert restd.asked() == ["nodes"]


@pytest.mark.parametrize("answer", [(504, b"Gateway Timeout"), (200, b" " * 2**21)], ids=["504", "too large"])
def test_the_pause_doubles_up_to_half_an_hour_and_ends_with_a_success(restd, answer):
    now = 0
    guard = guard_of(restd, clock=lambda: now)

    def is_sent():
        with pytest.raises(SourceError):
            guard.ask_for_jobs(PollContext(30))
        return "jobs" in restd.asked()

    for pauses in ([60, 120, 240, 480, 960, 1800, 1800], [60]):
        restd.answers["jobs"] = answer
        for pause in pauses:
            assert is_sent()
            now += pause - 1
            assert not is_sent()
            now += 1
        del restd.answers["jobs"]
        assert guard.ask_for_jobs(PollContext(30)).jobs


def test_finished_jobs_count_towards_the_limit(restd):
    set_counts(restd, jobs_pending=0, jobs_running=0)
    set_states(restd, range(101))
    reader = restd.reader(["jobs"], {"max_jobs": 100})
    assert "101 job records, more than rest.max_jobs (100)" in errors(reader.read())["jobs"]
    assert "jobs" not in restd.asked()
    set_states(restd, range(100))
    assert reader.read().has("jobs")


@pytest.mark.parametrize("counter", ["jobs_submitted", "jobs_started"])
def test_records_are_counted_again_once_they_could_have_passed_the_limit(restd, counter):
    set_counts(restd, jobs_pending=0, **{counter: 1000})
    reader = restd.reader(["jobs"], {"max_jobs": 100})
    room = 100 - len(reader.read().jobs)
    restd.asked()
    set_counts(restd, jobs_pending=0, **{counter: 1000 + room})
    assert reader.read().has("jobs")
    assert restd.asked() == ["diag", "jobs"]
    set_counts(restd, jobs_pending=0, **{counter: room + 1})  # after Slurm's reset at midnight
    set_states(restd, range(101))
    for _ in range(2):
        assert "max_jobs" in errors(reader.read())["jobs"]
        assert restd.asked() == ["diag", "job_states"]


def test_an_old_listing_is_not_trusted(restd):
    now = 0
    set_states(restd, [1])
    guard = guard_of(restd, clock=lambda: now)
    guard.ask_for_jobs(PollContext(30))
    restd.asked()
    now = 3600
    guard.ask_for_jobs(PollContext(30))
    assert restd.asked() == ["diag", "job_states", "jobs"]


@pytest.mark.parametrize("counter", ["jobs_pending", "jobs_submitted"])
def test_a_huge_array_is_not_even_counted(restd, counter):
    """The scheduler recounts pending jobs only twice a minute, but submissions at once."""
    reader = restd.reader(["jobs"])
    if counter == "jobs_submitted":
        assert reader.read().has("jobs")
    set_counts(restd, **{counter: 1_000_000})
    restd.asked()
    assert "jobs and array tasks, more than rest.max_jobs (20000)" in errors(reader.read())["jobs"]
    assert set(restd.asked()) <= {"diag", "ping"}


def test_a_cluster_that_hangs_delays_no_other(restd, tmp_path):
    with FakeRestd(tmp_path) as stuck:
        stuck.answers["jobs"] = stuck.hold
        config = "interval = 0.2\ntimeout = 600\n" + "".join(
            f'[[clusters]]\nname = "{name}"\nrest.url = "{fake.url}"\nrest.token_file = "{fake.token_file}"\n'
            for name, fake in (("stuck", stuck), ("well", restd))
        )
        with RunningAgent(tmp_path, config=config) as agent:
            agent.wait_until(stuck.holding.is_set, "the request that is held")
            stuck.asked()
            nodes = restd.document("nodes")
            for count in (6, 5, 4):
                restd.answers["nodes"] = 200, nodes | {"nodes": nodes["nodes"][:count]}
                page = agent.page(lambda page, n=count: page.total("slurm_cluster_node_count") == n)
                assert page.by("slurm_cluster_node_count", "cluster") == {"well": count}
            assert "jobs" not in stuck.asked()
            stuck.released.set()
            page = agent.page(lambda page: len(page.by("slurm_cluster_node_count", "cluster")) == 2)
            assert page.by("slurm_cluster_job_count", "cluster", state="running") == {"stuck": 7, "well": 7}
