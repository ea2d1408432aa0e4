"""A cluster on which jobs end in every way, and what sacct says of them afterwards."""

import random
import re
import time
from collections import Counter

from tests.support.accounting import wait_for_starts
from tests.support.daemons import wait_until
from tests.support.slurm import Node, Site

FINAL_STATES = ("completed", "cancelled", "failed", "timeout", "node_fail", "preempted", "out_of_memory")


def history_site(accounts="physics,chem,ml", more_partitions=(), **settings):
    return Site(
        nodes=[Node("n1", gres="gpu:a100:8"), Node("n2", gres="gpu:a100:2"), Node("small", cpus=4)],
        partitions=[
            "batch Nodes=n[1-2] Default=YES PreemptMode=OFF",
            "urgent Nodes=small PriorityTier=2 PreemptMode=OFF",
            "requeued Nodes=small PreemptMode=REQUEUE",
            "cancelled Nodes=small PreemptMode=CANCEL",
            *more_partitions,
        ],
        accounts={accounts: ""},
        settings={
            "AccountingStorageTRES": "gres/gpu",
            "PreemptType": "preempt/partition_prio",
            "PreemptMode": "REQUEUE",
            **settings,
        },
    )


def state_of(slurm, job):
    return slurm.run(f"squeue -h -t all -j {job} -o %T", check=False)


def start_again(slurm, *jobs):
    """A requeued job would wait two minutes."""

    def all_run():
        waiting = [job for job in jobs if state_of(slurm, job) != "RUNNING"]
        for job in waiting:
            slurm.make_eligible(job)
        return not waiting

    time.sleep(1)  # slurmd refuses a launch in the second in which the last run was ended
    # The end of a step that outlived its run would be taken for the end of the next run.
    wait_until(lambda: not any(map(slurm.has_steps, jobs)), f"the last steps of {jobs}")
    wait_until(all_run, f"{jobs} to run again", 180)


def fail_node(slurm, node, reason="power supply"):
    slurm.run(["scontrol", "update", f"nodename={node}", "state=down", f"reason={reason}"])
    time.sleep(1.1)  # Slurm keeps one event of a node for each second
    slurm.run(f"scontrol update nodename={node} state=resume")


def wait_for_empty_queue(slurm):
    wait_until(lambda: not slurm.run("squeue -ah -t PD,R,S,CG"), "every job to end", 300)


def run_mixed_workload(slurm):
    """Returns when every job has ended. The endings that follow from it are MIXED_ENDINGS."""
    wait_until(lambda: "gres|gpu|" in slurm.run("sacctmgr -nP show tres"), "slurmdbd to learn of GPUs")
    slurm.submit("-A physics -w n1 -c 2 --array=1-6%3", script="sleep 2")
    for _ in range(4):  # shorter than any interval
        slurm.submit("-A chem -w n1", script="true")
    slurm.submit("-A chem -w n1 -c 3", script="sleep 1; exit 3")
    slurm.run(f"scancel {slurm.submit('-A chem --hold --array=1-5')}")
    slurm.submit("-A ml -w n1 -c 2 --gres=gpu:1 : -A ml -w n2 -c 3", script="sleep 3")  # heterogeneous

    paused = slurm.start("-A ml -w n1 -c 2 --gres=gpu:2")
    abandoned = slurm.start("-A physics -w n1 -c 3")
    again = slurm.start("-A physics -w n1 -c 4 --gres=gpu:1")
    victims = [slurm.start(f"-A chem -p {pool} -c 2") for pool in ("requeued", "cancelled")]
    wait_for_starts(slurm, paused, abandoned, again, *victims)
    time.sleep(2)
    slurm.run(f"scontrol suspend {paused},{abandoned}")
    slurm.run(f"scontrol requeue {again}")
    slurm.submit("-A ml -p urgent -c 4", script="sleep 2")
    time.sleep(3)
    slurm.run(f"scontrol resume {paused}")
    start_again(slurm, again, victims[0])

    wait_until(lambda: not slurm.run("squeue -h -w n2"), "the heterogeneous job")
    survivor = slurm.start("-A ml -w n2 -c 2 --gres=gpu:2")
    doomed = slurm.start("-A physics -w n[1-2] -N2 -n2 -c 2 --no-requeue")
    time.sleep(2)
    wait_for_starts(slurm, survivor, doomed)
    fail_node(slurm, "n2")
    start_again(slurm, survivor)
    time.sleep(2)
    # Slurm dates the end of `abandoned` back to when it was suspended.
    slurm.run(f"scancel {paused} {abandoned} {again} {victims[0]} {survivor}")
    wait_for_empty_queue(slurm)


MIXED_ENDINGS = {
    ("physics", "completed"): 6,
    ("physics", "cancelled"): 2,
    ("physics", "node_fail"): 1,
    ("chem", "completed"): 4,
    ("chem", "failed"): 1,
    ("chem", "cancelled"): 6,
    ("chem", "preempted"): 1,
    ("ml", "completed"): 3,
    ("ml", "cancelled"): 2,
}
MIXED_REQUEUES = {"physics": 1, "chem": 1, "ml": 1}


STEP_GAP = 130  # seconds between a job's first steps and its end, which is more than any window's overlap
# It holds so many MiB, and spins until it has used so many seconds of CPU.
_BURNER = r"""
vec($held, $ARGV[0] * 2**20 - 1, 8) = 1;
until ((times)[0] + (times)[1] >= $ARGV[1]) { 1 for 1 .. 100000 }
sleep 3;
"""


def start_jobs_with_steps(slurm, options, seed=1):
    """Four jobs whose first steps end minutes before they do. `options` must give them two nodes."""
    chance = random.Random(seed)
    (slurm.folder / "burner.pl").write_text(_BURNER)

    def burn(options="-N1 -n1", job=""):
        size = f"{chance.randint(40, 120)} {chance.randint(1, 2)}"
        return f"srun {job} {options} -c1 --mem=256M --exact perl {slurm.folder}/burner.pl {size}"

    wait = f"sleep {STEP_GAP}"
    jobs = [
        slurm.submit(f"{options} -n1", script=f"{burn()}; {wait}"),
        slurm.submit(f"{options} -N1 -n2", script=f"{burn()} & {burn()}; wait; {wait}; {burn()}"),
        slurm.submit(f"{options} -N2 -n2", script=f"{burn('-N2 -n2')}; {wait}; {burn()}"),
    ]
    # An allocation has no batch step that lasts to its end.
    script = f"{burn('-N2 -n2')}; {wait}; {burn()}"
    slurm.run(["sh", "-c", f"salloc {options} -N2 -n2 -J shell sh -c '{script}' >/dev/null 2>&1 &"], "daemon")
    return [*jobs, wait_until(lambda: slurm.run("squeue -h -n shell -o %i"), "the allocation")]


def sacct_steps(slurm, job):
    """Each step's start, end, CPU time and peak memory, as `sacct -j` gives them."""
    command = f"env SLURM_TIME_FORMAT=%s sacct -nP --noconvert -j {job} -o Start,End,TotalCPU,TRESUsageInTot"

    def seconds(text):
        return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))

    steps = []
    for start, end, total, used in (line.split("|") for line in slurm.run(command).splitlines()[1:]):
        sampled, (memory, unit) = (
            re.search(r"cpu=([\d:]+)", used)[1],
            re.search(r"mem=(\d+)(K?)", used).groups(),
        )
        cpu_time = max(seconds(total), seconds(sampled))
        steps.append((int(start), int(end), cpu_time, int(memory) * (1024 if unit else 1)))
    return steps


def sacct_runs(slurm):
    """Every record of an ended run, each as a dictionary of sacct's columns, with AllocTRES split."""
    columns = "JobIDRaw,JobID,Account,Partition,State,ExitCode,NodeList,Submit,Start,End,ElapsedRaw,AllocTRES"
    command = f"env SLURM_TIME_FORMAT=%s sacct -aXDnP --noconvert -S now-1days -E now -o {columns}"
    # A job that was never eligible shows only when it is asked for by state.
    lines = slurm.run(f"{command} --state=CD,CA,F,TO,NF,PR,BF,DL,OOM,RQ,RS").splitlines()
    runs = [dict(zip(columns.split(","), line.split("|"), strict=True)) for line in lines]
    for run in runs:
        run["State"] = run["State"].split()[0].lower()
        run["AllocTRES"] = dict(item.split("=") for item in run["AllocTRES"].split(",") if item)
    return runs


def sacct_seconds(slurm, *columns):
    """CPU-seconds and GPU-seconds, by these columns and the resource."""
    seconds = Counter()
    for run in sacct_runs(slurm):
        for resource, tres in (("cpu", "cpu"), ("gpu", "gres/gpu")):
            amount = int(run["AllocTRES"].get(tres, 0)) * int(run["ElapsedRaw"])
            seconds[(*(run[column] for column in columns), resource)] += amount
    return dict(+seconds)


def sacct_endings(slurm):
    """By account and state: the last record of each job, with each task of an array."""
    last = {run["JobIDRaw"]: run for run in sorted(sacct_runs(slurm), key=lambda run: int(run["Submit"]))}
    endings = Counter()
    for run in last.values():
        first, _, final = run["JobID"].partition("[")[2].rstrip("]").partition("-")
        endings[run["Account"], run["State"]] += int(final) - int(first) + 1 if final else 1
    return dict(endings)
