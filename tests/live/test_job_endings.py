"""What `otel-slurm job` says of runs that have ended: how, through whom, and what they used."""

import re
import time

import pytest

from tests.live.ways import WAYS, environment
from tests.support.accounting import sql, wait_for_ends, wait_for_starts
from tests.support.agent import cli
from tests.support.daemons import free_port, wait_until
from tests.support.gpus import NOT_SUPPORTED, Gpu, StandInDriver, uuid
from tests.support.job_reports import explained, only_job, report_of
from tests.support.node_agent import RunningNodeAgent
from tests.support.node_tree import MadeUpTree
from tests.support.prometheus import Prometheus, scrape_job
from tests.support.slurm import Node, Site, Slurm, release

MIB = 2**20
# Each task holds the MiB that the arguments give for its rank, and writes down its node and its true peak.
HOLD = r"""
my ($file, @mib) = @ARGV;
my $held = "x";
$held x= $mib[$ENV{SLURM_PROCID}] << 20;
sleep 5;
my ($kib) = `cat /proc/$$/status` =~ /VmHWM:\s+(\d+)/;
open my $peaks, ">>", $file;
print $peaks "$ENV{SLURMD_NODENAME} ", $kib << 10, "\n";
"""


@pytest.fixture(scope="module")
def slurm(needs_slurm):
    site = Site(
        [Node("n1", gres="gpu:a100:4"), Node("n2"), Node("n3")],
        ["batch Nodes=n[1-3] Default=YES DefaultTime=60"],
        accounts={"lab": ""},
        settings={"JobAcctGatherFrequency": 1, "AccountingStorageTRES": "gres/gpu", "ReturnToService": 2},
    )
    with Slurm(site) as cluster:
        cluster.work = cluster.folder / "rest"  # the jobs' user may write there
        yield cluster


def recorded(slurm, job):
    wait_for_ends(slurm, job)
    return job


def lengthen(slurm, job):
    """Advice is only for runs of some minutes."""
    where = f"(select job_db_inx from lab_job_table where id_job={job})"
    sql(slurm, f"update lab_step_table set time_end=time_end+600 where job_db_inx in {where}")
    sql(slurm, f"update lab_job_table set time_end=time_end+600 where id_job={job}")


def answers(slurm, job):
    for way in WAYS:
        report = explained(slurm, way, job)
        yield only_job(report) | {"text": report["text"]}


def test_who_cancelled_a_job_and_how_long_it_waited(slurm):
    by_owner, by_root, unstarted = slurm.start(""), slurm.start(""), slurm.submit("--hold")
    wait_until(lambda: slurm.run(f"sacct -nX -j {unstarted} -o State"), "accounting")
    slurm.run(f"scancel {by_owner}", "daemon")
    slurm.run(f"scancel {by_root} {unstarted}")
    for job, user in ((by_owner, "daemon"), (by_root, "root"), (unstarted, "root")):
        times = f"env SLURM_TIME_FORMAT=%s sacct -nXP -j {recorded(slurm, job)} -o Submit,Eligible,Start,End"
        submit, eligible, start, end = slurm.run(times).split("|")
        for answer in answers(slurm, job):
            assert answer["cancelled_by"] == user
            assert f"cancelled by {user}" in answer["text"]
            if job == unstarted:
                assert answer["waited"] == int(end) - int(submit)
            else:
                assert answer["runs"][0]["waited"] == int(start) - int(eligible)


def test_what_an_ending_means_and_where_the_output_is(slurm):
    missing = slurm.submit(f"-D {slurm.work} -J fit -o %x-%4j.log", script="no-such-command")
    timeout = slurm.start("", script="trap 'exit 9' TERM; sleep 7200 & wait")
    unwritable = slurm.submit("-o /nowhere/out")
    slurm.run(f"scontrol update jobid={timeout} endtime=now+1")
    for answer in answers(slurm, recorded(slurm, missing)):
        [run] = answer["runs"]
        assert (run["exit_code"], "was not found" in run["meaning"]) == (127, True)
        assert [answer["output"]] == list(map(str, slurm.work.glob("fit-*.log")))
    for answer in answers(slurm, recorded(slurm, unwritable)):
        [run] = answer["runs"]
        if release() >= (23, 2):  # before, it is a plain exit code of 1
            assert (run["signal"], "could not open the job's output" in run["meaning"]) == (53, True)
        assert answer["output"] == "/nowhere/out"
    for answer in answers(slurm, recorded(slurm, timeout)):
        [run] = answer["runs"]
        assert (run["state"], run["exit_code"], run["signal"]) == ("timeout", None, None)


def test_a_job_that_was_requeued_after_its_node_failed(slurm):
    job = slurm.start("-w n3")
    wait_for_starts(slurm, job)
    slurm.run("scontrol update nodename=n3 state=down reason=test")
    slurm.run("scontrol update nodename=n3 state=resume", check=False)  # it may have returned by itself
    wait_until(lambda: slurm.run(f"squeue -h -j {job} -o %T/%r") == "PENDING/BeginTime", "the requeue")
    wait_until(lambda: "NODE_FAIL" in slurm.run(f"sacct -nXD -j {job} -o State"), "accounting")
    for answer in answers(slurm, job):
        assert answer["waiting"]["explanation"].startswith("It was requeued because node n3 failed.")
        assert [(run["state"], run["exit_code"]) for run in answer["runs"]] == [("node_fail", None)]
    slurm.run(f"scancel {job}")


def test_an_advised_amount_of_memory_covers_every_node(slurm):
    (program := slurm.folder / "hold.pl").write_text(HOLD)
    jobs = {}
    for name, options, tasks in (
        ("one-large-task", "--mem=8G", "10 300"),
        ("three-tasks-on-one-node", "--mem-per-cpu=4G -n 4 -m block", "120 120 120 10"),
        ("nearly-full", "--mem=400M", "300 1"),
    ):
        script = f"srun perl {program} {slurm.work / name} {tasks}"
        jobs[name] = slurm.submit(f"-N 2 -w n[1-2] {options}", script=script)
    for name, job in jobs.items():
        lengthen(slurm, recorded(slurm, job))
        peaks = dict.fromkeys(("n1", "n2"), 0)
        for node, peak in map(str.split, (slurm.work / name).read_text().splitlines()):
            peaks[node] += int(peak)
        for answer in answers(slurm, job):
            advised = [int(mib) * MIB for mib in re.findall(r"--mem=(\d+)M", answer["text"])]
            assert len(advised) == (name != "nearly-full")
            assert all(amount >= max(peaks.values()) > 200 * MIB for amount in advised)
            assert ("in place of --mem-per-cpu" in answer["text"]) == name.startswith("three")

    # This cluster has no cgroups, so the kill is only written into its record.
    sql(slurm, f"update lab_job_table set state=11 where id_job={jobs['three-tasks-on-one-node']}")
    for answer in answers(slurm, jobs["three-tasks-on-one-node"]):
        assert answer["runs"][0]["advice"] == [
            "It needed more memory than the 16 GiB it held. Ask for more with --mem-per-cpu."
        ]


def test_mean_gpu_use_from_a_prometheus(slurm, needs_prometheus, tmp_path):
    tree, driver = MadeUpTree(tmp_path / "node"), StandInDriver(tmp_path)
    tree.write_slurm_conf("Name=gpu Type=a100 File=/dev/nvidia[0-3]\n")
    unmeasured = Gpu(uuid(2), 2, error=NOT_SUPPORTED)
    driver.report(Gpu(uuid(0), 0, 80), Gpu(uuid(1), 1, 0), unmeasured, Gpu(uuid(3), 3, 100))
    arguments = ("--config", tree.config_file, "--cluster", "lab", "--interval", 1)
    with (
        RunningNodeAgent(tmp_path, *arguments, env=driver.env) as agent,
        Prometheus(tmp_path, [scrape_job("node", agent.port)]) as store,
    ):
        wait_until(lambda: store.query("up == 1"), "the first scrape")
        job = slurm.start("--gres=gpu:3")
        began = time.monotonic()
        tree.add_job(job, "lab", SLURM_JOB_GPUS="0,1,2")
        measured = "min(slurm_node_job_gpu_measured_time_seconds_total)"
        # The run is long enough that the sample in which it ends hardly changes the mean.
        wait_until(
            lambda: store.query(f"{measured} > {max(40, 0.7 * (time.monotonic() - began))}"),
            "most of the run",
            120,
        )
        slurm.run(f"scancel {job}")
        tree.remove_job(job)
        recorded(slurm, job)
        wait_until(lambda: not store.query(measured), "the job's series to end")
        for way in WAYS:
            ask = ("job", job, "--prometheus-url", store.url)
            report = report_of(cli(*ask, "--format", "json", env=environment(slurm, way)))
            [run] = only_job(report)["runs"]
            gpus = {gpu["uuid"]: (gpu["utilization"], gpu["idle"]) for gpu in run["gpus"]}
            assert gpus == {uuid(0): (pytest.approx(0.8, abs=0.02), False), uuid(1): (0, True)}
            assert (run["gpu_utilization"], report["unknown"]) == (pytest.approx(0.4, abs=0.02), {})
            assert run["gpu_utilization_peak"] is None  # Slurm has no NVML here
            assert run["memory_without_cache"] > 100 * MIB
        text = cli(*ask, env=slurm.env).stdout
        assert "on average, on 2 of its 3 GPUs" in text
        assert f"idle: {uuid(1)} on n1\n" in text

    lengthen(slurm, job)
    down = cli("job", job, "--prometheus-url", f"http://127.0.0.1:{free_port()}", env=slurm.env)
    assert (down.returncode, "idle" in down.stdout) == (0, False)
    assert "GPU use       unknown" in down.stdout
    assert "What the node agents measured: unknown, because cannot reach" in down.stdout


def test_after_the_controller_has_lost_its_jobs(slurm):
    """Ids are then used again, and a record may stay open. This must be the last test of the file."""
    array = slurm.start("--array=1-3", script="true", until="COMPLETED")
    plain = slurm.submit(f"-D {slurm.work} -o %j.out", script="true")
    lost = slurm.submit("", script="true")
    wait_for_ends(slurm, array, plain, lost)
    wait_until(lambda: slurm.run(f"sacct -nXP -j {array} -o State").split() == ["COMPLETED"] * 3, "the array")

    slurm.daemons["slurmctld"].command.append("-i")  # newer releases would not start without the file

    def forget(first_id):
        slurm.daemons["slurmctld"].terminate()
        for file in (slurm.folder / "state").glob("job_state*"):
            file.unlink()
        slurm.restart_controller(FirstJobId=first_id)

    forget(array)
    for answer in answers(slurm, plain):
        assert answer["output"] == (f"{slurm.work}/{plain}.out" if release() >= (24, 5) else None)

    assert slurm.start("", script="exit 3", until="FAILED") == array
    records = f"sacct -nPXD -j {array} -o State,Partition"
    wait_until(lambda: "FAILED|batch" in slurm.run(records), "its whole record")
    slurm.submit("--hold", "bin")  # by REST, only another user's job shows that PrivateData hides none
    sql(slurm, f"update lab_job_table set state=1, time_end=0 where id_job={lost}")
    for answer in answers(slurm, lost):
        assert (answer["state"], answer["runs"]) == ("unknown", [])
        assert "Accounting has it as running on n" in answer["note"]
    for _ in ("while the controller holds it", "from accounting alone"):
        for answer in answers(slurm, array):
            assert (answer["id"], [run["state"] for run in answer["runs"]]) == (array, ["failed"])
        forget(1000)
