"""Jobs end in every way while two agents watch, one by commands and one by REST."""

from collections import Counter

import pytest

from tests.support.agent import RunningAgent
from tests.support.collector import FileCollector
from tests.support.daemons import wait_until
from tests.support.slurm import Node, Site, Slurm

WAYS = ("commands", "rest")
ENDINGS, REQUEUES = "slurm_job_endings_total", "slurm_job_requeues_total"
WAIT, RUN = "slurm_job_wait_duration_seconds", "slurm_job_run_duration_seconds"
CONFIG = 'interval = 0.5\ndisable = ["native"]\nenable = ["outcomes", "scheduler", "jobs", "users"]'


class Scene:
    def __init__(self, slurm, agents):
        self.slurm, self.agents = slurm, agents
        self.pages = {way: [] for way in WAYS}  # every page that was seen
        self.runs = []  # (pool, wait, run time, last state), from scontrol

    def until(self, condition, what):
        for way, agent in self.agents.items():
            agent.page(lambda page, way=way: self.pages[way].append(page) or condition(page), what)

    def catch_up(self):
        """Both agents have read Slurm twice more; each reading makes an sdiag call."""
        for way, agent in self.agents.items():
            for _ in range(3):
                calls = self._calls(agent.page(self._calls))
                self.pages[way].append(agent.page(lambda page, calls=calls: self._calls(page) > calls))

    @staticmethod
    def _calls(page):
        return page.total("slurm_rpc_calls_total", rpc="REQUEST_STATS_INFO") or 0

    def note_run(self, job):
        text = self.slurm.run(f"env SLURM_TIME_FORMAT=%s scontrol -o show job {job}")
        fields = dict(word.split("=", 1) for word in text.split() if "=" in word)
        eligible, start = int(fields["EligibleTime"]), int(fields["StartTime"])
        ran = None if fields["JobState"] == "RUNNING" else int(fields["EndTime"]) - start
        self.runs.append((fields["Partition"], start - eligible, ran, fields["JobState"].lower()))

    def requeue(self, job):
        """Its first run is seen, and noted, before it goes."""
        self.catch_up()
        self.note_run(job)
        self.slurm.run(f"scontrol requeue {job}")
        self.slurm.wait_for(job, "PENDING")
        self.catch_up()

    def cancel_running(self, job):
        self.slurm.run(f"scancel {job}")
        self.note_run(self.slurm.wait_for(job, "CANCELLED"))


def play(scene):
    slurm = scene.slurm
    scene.note_run(slurm.start("-p plain", script="sleep 1", until="COMPLETED"))
    scene.note_run(slurm.start("-p plain", script="exit 3", until="FAILED"))
    slurm.run(f"scancel {slurm.submit('-p plain --hold')}")

    # It is eligible at once, but the partition keeps it waiting beyond the first bucket.
    late = slurm.submit("-p closed", script="true")
    long = slurm.start("-p plain")
    timed_out = slurm.start("-p plain -t 60")
    slurm.run(f"scontrol update jobid={timed_out} endtime=now+3")  # Slurm looks twice a minute

    again = slurm.start("-p again")
    scene.requeue(again)

    array = slurm.submit("-p array --array=0-9%2")
    for task in (0, 1):
        slurm.wait_for(f"{array}_{task}", "RUNNING")
    slurm.run("scontrol update partitionname=array state=down")
    scene.requeue(f"{array}_1")
    slurm.run(f"scancel {array}_[7-9]")  # these leave no record
    scene.cancel_running(f"{array}_0")
    scene.catch_up()
    slurm.run(f"scancel {array}")
    emptied = slurm.submit("-p array --array=1-4")
    scene.catch_up()
    slurm.run(f"scancel {emptied}_[1-4]")  # these leave one record for all

    def start_again():
        slurm.make_eligible(again)
        return slurm.run(f"squeue -h -j {again} -o %T") == "RUNNING"

    wait_until(start_again, "the second run")
    scene.cancel_running(again)

    wait_until(lambda: slurm.run(f"squeue -h -j {long} -o %M") > "0:11", "a run beyond the first bucket")
    scene.cancel_running(long)
    slurm.run("scontrol update partitionname=closed state=up")
    scene.note_run(slurm.wait_for(late, "COMPLETED"))
    scene.note_run(slurm.wait_for(timed_out, "TIMEOUT"))
    scene.catch_up()


@pytest.fixture(scope="module")
def scene(needs_slurm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outcomes")
    pools = ["plain Nodes=n1", "again Nodes=n1", "array Nodes=n1", "closed Nodes=n1 State=DOWN"]
    site = Site([Node("n1")], pools, accounting=False)
    with Slurm(site) as slurm:
        slurm.start("-p plain", script="true", until="COMPLETED")  # before the agents: never counted
        rest = {"SLURM_JWT": slurm.token(), "OTEL_SLURM_REST_URL": slurm.rest_url}
        with (
            RunningAgent(folder, config=CONFIG, env=slurm.env) as by_commands,
            RunningAgent(folder, config=CONFIG, env=rest) as by_rest,
        ):
            scene = Scene(slurm, {"commands": by_commands, "rest": by_rest})
            scene.until(lambda page: page.total("slurm_job_count"), "the baseline")
            play(scene)
            yield scene


def assert_each_counts_once(page):
    assert page.by(ENDINGS, "pool", "state") == {
        ("plain", "completed"): 1,
        ("plain", "failed"): 1,
        ("plain", "cancelled"): 2,
        ("plain", "timeout"): 1,
        ("closed", "completed"): 1,
        ("again", "cancelled"): 1,
        ("array", "cancelled"): 14,
    }
    assert page.by(REQUEUES, "pool") == {"again": 1, "array": 1}


@pytest.mark.parametrize("way", WAYS)
def test_each_ending_and_requeue_counts_once(scene, way):
    assert_each_counts_once(scene.agents[way].page())


@pytest.mark.parametrize("way", WAYS)
def test_the_histograms_match_the_jobs_times(scene, way):
    page = scene.agents[way].page()
    waits = [((pool,), wait) for pool, wait, _, _ in scene.runs]
    runs = [((pool, state), ran) for pool, _, ran, state in scene.runs if ran is not None]
    for name, labels, times in ((WAIT, ("pool",), waits), (RUN, ("pool", "state"), runs)):
        assert min(time for _, time in times) <= 10 < max(time for _, time in times)
        assert page.total(f"{name}_count") == len(times)
        for key in {key for key, _ in times}:
            own = [time for other, time in times if other == key]
            wanted = dict(zip(labels, key, strict=True))
            assert page.total(f"{name}_sum", **wanted) == sum(own), key
            buckets = {float(le): n for le, n in page.by(f"{name}_bucket", "le", **wanted).items()}
            assert len(buckets) == 13
            assert buckets == {le: sum(time <= le for time in own) for le in buckets}, key


@pytest.mark.parametrize("way", WAYS)
def test_no_counter_falls_across_a_reset_or_a_restart(scene, way):
    slurm, agent = scene.slurm, scene.agents[way]
    scene.catch_up()
    submitted = agent.page().total("slurm_scheduler_submissions_total")
    for disturb in (lambda: slurm.run("sdiag --reset"), slurm.restart_controller):
        disturb()
        slurm.submit("-p plain --hold")
        submitted += 1
        scene.catch_up()
        assert scene.pages[way][-1].total("slurm_scheduler_submissions_total") == submitted
    assert_each_counts_once(scene.pages[way][-1])

    highest = Counter()
    for page in scene.pages[way]:
        for series, value in page.series().items():
            if series[0].endswith("_total") or series[0].startswith((WAIT, RUN)):
                assert value >= highest[series], series
                highest[series] = value
    assert {"slurm_rpc_time_seconds_total", "slurm_user_rpc_calls_total"} <= {name for name, _ in highest}


def test_a_new_series_is_pushed_as_0_first(scene, needs_collector, tmp_path):
    with (
        FileCollector(tmp_path) as collector,
        RunningAgent(
            tmp_path, "--otlp-endpoint", collector.http_url, config=CONFIG, env=scene.slurm.env
        ) as agent,
    ):
        agent.page(lambda page: page.total("slurm_job_count"), "the baseline")
        scene.slurm.start("-p plain", script="exit 1", until="FAILED")
        agent.wait_until(lambda: len(collector.points("slurm.job.endings")) >= 4, "four pushes")
        assert [value for _, value, _ in collector.points("slurm.job.endings")[:4]] == [0, 0, 1, 1]
