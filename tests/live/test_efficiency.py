"""Jobs that burn one CPU of the four they hold: while they run, and after they end."""

import os
import shutil
import time
from pathlib import Path

import pytest

from tests.live.ways import WAYS, environment, read
from tests.support.agent import RunningAgent, cli, once
from tests.support.daemons import wait_until
from tests.support.job_reports import only_job, report_of
from tests.support.slurm import Node, Site, Slurm

USAGE, AGE = "slurm_job_resource_usage", "slurm_job_running_age_seconds"
RUNS, CPU_USED = "slurm_efficiency_runs_total", "slurm_efficiency_cpu_used_seconds_total"
MIB = 1024**2
CONFIG = 'interval = 1\nslow_interval = 1\ndisable = ["native"]\nenable = ["efficiency", "agent"]'
# It holds 64 MiB, and spins until it is told to stop, or for five seconds after SIGTERM.
BURNER = r"""
vec($held, 64 * 2**20 - 1, 8) = 1;
$SIG{TERM} = sub { $until = time + 5 };
open my $file, ">", "$ARGV[0].tmp"; print $file $$; close $file; rename "$ARGV[0].tmp", "$ARGV[0].pid";
1 until -e "$ARGV[0].stop" or ($until and time > $until);
open $file, ">", "$ARGV[0].cpu"; @spent = times; print $file $spent[0] + $spent[1];
"""


class Burner:
    """A job that reports the CPU time it really got."""

    def __init__(self, slurm, name, options=""):
        self._slurm, self._base = slurm, slurm.folder / f"burn/{name}"
        script = f"exec perl {slurm.folder}/burner.pl {self._base}"
        self.job = slurm.start(f"-A {name} -c 4 --mem=256M {options}", script=script)
        pid = wait_until(lambda: self._read(".pid"), "the burner")
        slurm.run(f"renice -n -20 -p {pid}", check=False)  # so that a busy machine gives it a whole CPU
        self._stat, self._progress = Path(f"/proc/{pid}/stat"), []

    def note_progress(self):
        ticks = self._stat.read_text().rpartition(")")[2].split()[11:13]
        self._progress.append((time.monotonic(), sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")))

    def speeds(self, seconds):
        """The CPUs that it got between any two notes that are at least so far apart."""
        return [
            (spent_then - spent) / (then - first)
            for first, spent in self._progress
            for then, spent_then in self._progress
            if then - first >= seconds
        ]

    def _read(self, suffix):
        path = self._base.with_suffix(suffix)
        return path.read_text() if path.exists() else ""

    def stop(self):
        self._base.with_suffix(".stop").touch()

    def cpu_time(self):
        return float(wait_until(lambda: self._read(".cpu"), "the burner's report"))


@pytest.fixture(scope="module")
def slurm(needs_slurm):
    site = Site(
        [Node("n1"), Node("n2")],
        ["batch Nodes=n1,n2 Default=YES"],
        accounts={"steady,killed,again,idle,early,clock": ""},
        settings={"JobAcctGatherFrequency": "task=1"},
    )
    with Slurm(site) as cluster:
        (cluster.folder / "burn").mkdir()
        shutil.chown(cluster.folder / "burn", "daemon")
        (cluster.folder / "burner.pl").write_text(BURNER)
        yield cluster


@pytest.fixture(scope="module")
def agents(slurm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("efficiency")
    rest = {"SLURM_JWT": slurm.token(), "OTEL_SLURM_REST_URL": slurm.rest_url}
    with (
        RunningAgent(folder, config=CONFIG, env=slurm.env) as by_commands,
        RunningAgent(folder, config=CONFIG, env=rest) as by_rest,
    ):
        for agent in (by_commands, by_rest):
            agent.page(lambda page: page.total("slurm_agent_source_up", source="accounting"))
        yield by_commands, by_rest


def counted(agents, queue, runs):
    """Each agent's counters for the queue, once it has counted that many runs."""
    pages = [agent.page(lambda page: (page.total(RUNS, queue=queue) or 0) >= runs, queue) for agent in agents]
    return [
        {
            name.removeprefix("slurm_efficiency_").removesuffix("_total"): value
            for name, labels, value in page.samples
            if labels.get("queue") == queue
        }
        for page in pages
    ]


def let_run(slurm, job):
    wait_until(lambda: slurm.run(f"squeue -h -j {job} -o %M") > "0:01", "two seconds of the run")


def run_times(slurm, job):
    return [int(time) for time in slurm.run(f"sacct -nPXD -j {job} -o ElapsedRaw").split()]


def test_one_cpu_of_four_shows_in_usage_and_then_in_efficiency(slurm, agents, tmp_path):
    burner = Burner(slurm, "steady")
    config = 'interval = 1\nslow_interval = 6\nenable = ["usage"]\nprofiles = ["armada"]'

    def has_usage(page, older_than=-1):
        burner.note_progress()
        return page.total(USAGE) and page.total(AGE, statistic="max") > older_than

    try:
        burner.note_progress()
        with RunningAgent(tmp_path, config=config, env=slurm.env) as agent:
            age = agent.page(has_usage, "a first measurement").total(AGE, statistic="max")
            page = agent.page(lambda page: has_usage(page, age + 7), "a second measurement")
    finally:
        burner.stop()
    used = burner.cpu_time()
    slurm.wait_for(burner.job, "COMPLETED")
    both = counted(agents, "steady", 1)
    [elapsed] = run_times(slurm, burner.job)

    # sstat gives whole seconds. `got` is about 1, unless the machine would not give the job a whole CPU.
    got = used / elapsed
    usage = page.by(USAGE, "resource_type", queue="steady")
    speeds = [got, *burner.speeds(5)]  # on a busy machine, the measured stretch differs from the whole run
    assert min(speeds) - 0.3 <= usage["cpu"] <= max(speeds) + 0.3
    assert 64 * MIB < usage["memory"] < 100 * MIB
    assert page.by("armada_queue_resource_used", "resourceType", queueName="steady") == usage
    assert page.total("slurm_job_resource_amount", resource_type="cpu", state="running") == 4

    for counters in both:
        assert counters["runs"] == 1
        assert counters["cpu_allocated_seconds"] == 4 * elapsed
        assert counters["cpu_used_seconds"] == pytest.approx(used, abs=0.3)
        assert counters["cpu_used_seconds"] / counters["cpu_allocated_seconds"] == pytest.approx(
            got / 4, abs=0.02
        )
        assert counters["memory_allocated_byte_seconds"] == 256 * MIB * elapsed
        assert 64 * MIB < counters["memory_used_byte_seconds"] / elapsed < 100 * MIB


def test_a_killed_job_counts_only_when_its_step_has_ended(slurm, agents):
    burner = Burner(slurm, "killed")
    let_run(slurm, burner.job)
    slurm.run(f"scancel {burner.job}")
    used = burner.cpu_time()
    for counters in counted(agents, "killed", 1):
        assert counters["cpu_used_seconds"] == pytest.approx(used, abs=0.3)


def test_each_run_of_a_requeued_job_counts_once(slurm, agents):
    job = slurm.start("-A again -c 2")

    def start_again():
        slurm.make_eligible(job)
        return slurm.run(f"squeue -h -j {job} -o %T") == "RUNNING"

    let_run(slurm, job)
    slurm.run(f"scontrol requeue {job}")
    slurm.wait_for(job, "PENDING")
    # An old API gives a requeued run only by id, and is asked once a later record has come.
    slurm.start("-A steady", script="sleep 3", until="COMPLETED")
    counted(agents, "again", 1)
    wait_until(start_again, "the second run")
    let_run(slurm, job)
    slurm.run(f"scancel {job}")
    slurm.run(f"scancel {slurm.submit('-A again --hold')}")  # it never ran
    counted(agents, "again", 2)
    # Once a later job is counted, the overlapping windows have gone over both runs again.
    slurm.start("-A idle", script="sleep 1", until="COMPLETED")
    counted(agents, "idle", 1)
    for counters in counted(agents, "again", 2):
        assert counters["runs"] == 2
        assert counters["cpu_allocated_seconds"] == 2 * sum(run_times(slurm, job))
    # A single reading has seen neither run in the queue.
    assert read(slurm, "rest", "--enable", "efficiency").total(RUNS, queue="again") == 2


@pytest.fixture(scope="module")
def early_steps(slurm, agents):
    """A job, two tasks and two components, whose steps ended before the window in which they did.

    Gives their ids, and the page of `usage` while they had only their scripts left.
    """
    go = slurm.folder / "burn/go"
    burn = "perl -e 'vec($held, 64 * 2**20 - 1, 8) = 1; 1 while (times)[0] < 0.5'"
    wait = f"until [ -e {go} ]; do sleep 1; done"
    jobs = [
        slurm.submit("-A early", script=f"srun {burn}; {wait}"),
        slurm.submit("-A early --array=1-2", script=f"srun {burn}; {wait}"),
        slurm.submit("-A early : -A early", script=f"srun --het-group=0,1 {burn}; {wait}"),
    ]
    selection = f"sacct -nP -j {','.join(jobs)}"
    wait_until(lambda: slurm.run(f"{selection} -o State").count("COMPLETED") == 5, "the steps", 120)
    later = time.time() + 10  # windows overlap by five seconds
    usage = usage_page(slurm)
    wait_until(lambda: time.time() > later, "the steps to be older than a window")
    slurm.start("-A clock", script="true", until="COMPLETED")  # its record moves the window on
    counted(agents, "clock", 1)
    go.touch()
    wait_until(lambda: set(slurm.run(f"{selection} -o State").split()) == {"COMPLETED"}, "the jobs")
    return jobs, usage


def cpu_time_in_sacct(slurm, jobs):
    """The sum of the jobs' own rows, each of which is under a minute."""
    rows = (row.split("|") for row in slurm.run(f"sacct -nP -j {jobs} -o JobIDRaw,TotalCPU").split())
    return sum(float(total.rpartition(":")[2]) for id, total in rows if "." not in id)


def test_steps_that_ended_before_the_window_count(slurm, agents, early_steps):
    used = cpu_time_in_sacct(slurm, ",".join(early_steps[0]))
    assert used >= 2.5
    for counters in counted(agents, "early", 5):
        assert counters["runs"] == 5
        assert counters["cpu_used_seconds"] == pytest.approx(used, abs=0.01)


def test_usage_has_the_cpu_time_of_steps_that_have_ended(slurm, early_steps):
    jobs, page = early_steps
    longest = max(run_times(slurm, ",".join(jobs)))
    assert page.total(USAGE, queue="early", resource_type="cpu") >= 2.5 / longest
    assert page.total(USAGE, queue="early", resource_type="memory") < 64 * MIB * 2
    assert page.total("slurm_agent_source_incomplete", source="usage") is None


@pytest.mark.parametrize("way", WAYS)
def test_an_anonymized_recording_keeps_the_steps(slurm, early_steps, way, tmp_path):
    job, path = early_steps[0][0], tmp_path / "steps.zip"
    done = cli("record", path, "--anonymize", "--enable", "efficiency", env=environment(slurm, way))
    assert done.returncode == 0, done.stderr
    by_account = once("--replay", path, "--enable", "efficiency").by(CPU_USED, "queue")
    assert pytest.approx(cpu_time_in_sacct(slurm, ",".join(early_steps[0])), abs=0.01) in by_account.values()
    [run] = only_job(report_of(cli("job", job, "--replay", path, "--format", "json")))["runs"]
    assert run["cpu_time"] == pytest.approx(cpu_time_in_sacct(slurm, job), abs=0.01)


def test_a_run_that_ends_while_the_database_is_away_counts_afterwards(slurm, agents):
    before = counted(agents, "idle", 0)
    slurm.daemons["slurmdbd"].terminate()
    for agent in agents:
        agent.page(lambda page: page.total("slurm_agent_source_up", source="accounting") == 0, "the failure")
    slurm.start("-A idle", script="sleep 1", until="COMPLETED")
    slurm.daemons["slurmdbd"].start()
    runs = before[0].get("runs", 0) + 1
    assert [counters["runs"] for counters in counted(agents, "idle", runs)] == [runs, runs]


@pytest.fixture(scope="module")
def sleepers(slurm):
    """Three tasks of an array, each with 32 MiB in use, and a smaller job."""
    script = "exec perl -e 'vec($held, 32 * 2**20 - 1, 8) = 1; sleep 7200'"
    slurm.start("-A idle -c 2 --array=1-3", script=script)
    slurm.start("-A again -c 1")
    wait_until(lambda: (usage_page(slurm).total(USAGE, queue="idle") or 0) > 96 * MIB, "the memory")


def usage_page(slurm, *arguments, **options):
    return once("--enable", "usage", *arguments, env=slurm.env, **options)


def test_each_task_of_an_array_is_measured_once(slurm, sleepers):
    page = usage_page(slurm)
    assert 96 * MIB < page.total(USAGE, queue="idle", resource_type="memory") < 128 * MIB
    assert page.total("slurm_agent_source_incomplete") is None


def test_usage_says_when_it_is_capped(slurm, sleepers, tmp_path):
    (tmp_path / "two.toml").write_text("max_usage_jobs = 2")
    page = usage_page(slurm, "--config", tmp_path / "two.toml")
    memory = page.by(USAGE, "queue", resource_type="memory")
    assert set(memory) == {"idle"}
    assert 64 * MIB < memory["idle"] < 96 * MIB
    assert page.by("slurm_agent_source_incomplete", "source", "reason") == {("usage", "usage_capped"): 1}
    assert "raise max_usage_jobs" in page.log


def test_usage_says_when_it_lacks_the_privilege(slurm, sleepers, tmp_path):
    tmp_path.chmod(0o755)
    with RunningAgent(tmp_path, "--enable", "usage", env=slurm.env, user="daemon") as agent:
        page = agent.page(lambda page: page.total("slurm_job_count"))
        assert page.total("slurm_agent_source_up", source="usage") == 0
        assert page.total(USAGE) is None
        assert "only to root and SlurmUser" in agent.log
