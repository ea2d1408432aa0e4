"""What it costs when 50,000 running jobs end at once: python -m benchmarks.events [JOBS]

Stand-in commands play squeue and sacct, because no test cluster can run so many jobs, and a cancelled
array of pending tasks leaves only one record. The agent, its state file and the Collector are real.
"""

import itertools
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.process import cpu_seconds, memory_mib, print_heading, print_row
from tests.support.agent import RunningAgent
from tests.support.collector import FileCollector
from tests.support.events import Events, record
from tests.support.page import Page
from tests.support.readings import NOW
from tests.support.stand_in import StandIn, demo_jobs

INTERVAL = 60
FIRST_ID = 1_000_000
CONFIG = 'interval = {}\n[[destinations]]\nendpoint = "{}"\nsignals = {}'
# Prints the columns that were asked for: each job and its batch step, if the window holds their end.
SACCT = """
import sys
jobs, first, start, end = map(int, sys.argv[1:5])
options = dict(word.partition("=")[::2] for word in sys.argv[5:])
columns = options["--format"].split(",")
bar = options["--delimiter"]
print(bar.join(columns))
if int(options.get("--starttime", "uts0")[3:]) <= end <= int(options.get("--endtime", "uts0")[3:]):
    job = dict(
        JobIDRaw="{0}", JobID="{0}", State="COMPLETED", ExitCode="0:0", UID="{1}", User="user{1}",
        Account="physics", Partition="batch", QOS="normal", Submit=start, Eligible=start, Start=start,
        End=end, ElapsedRaw=end - start, TimelimitRaw=60, NodeList="n{2}", Restarts=0,
        AllocTRES="billing=1,cpu=1,mem=1024M,node=1", TotalCPU="{3:02}:{4:02}",
    )
    step = job | dict(JobIDRaw="{0}.batch", JobID="{0}.batch", TRESUsageInTot="cpu=00:01:00,mem={5}")
    rows = [job] if "--allocations" in options else [job, step]
    lines = "".join(bar.join(str(row.get(column, "")) for column in columns) + "\\n" for row in rows)
    for n in range(jobs):
        sys.stdout.write(lines.format(first + n, 1000 + n % 200, n % 2000, n % 9, n % 59, n * 7919 % 10**9))
"""


def running_jobs(jobs: int, start: int) -> list[dict[str, str]]:
    """squeue's rows of the jobs that SACCT records."""
    usual = next(job for job in demo_jobs() if job["State"] == "RUNNING")
    usual |= {field: str(start) for field in ("SubmitTime", "EligibleTime", "StartTime")}
    usual |= {"tres-alloc": "cpu=1,mem=1G,node=1,billing=1", "tres-per-task": "N/A", "Licenses": "(null)"}
    return [
        usual
        | dict.fromkeys(("JobID", "ArrayJobID"), str(FIRST_ID + n))
        | {"UserID": str(1000 + n % 200), "UserName": f"user{1000 + n % 200}", "NodeList": f"n{n % 2000}"}
        for n in range(jobs)
    ]


def set_accounting(slurm: StandIn, jobs: int, start: int, end: int) -> None:
    (script := slurm.folder / "sacct.py").write_text(SACCT)
    slurm.behave("accounting", f'exec {sys.executable} {script} {jobs} {FIRST_ID} {start} {end} "$@"')


def is_after_the_burst(page: Page) -> bool:
    has_read = page.total("slurm_agent_exports_total", outcome="sent") >= 3
    return has_read and not page.total("slurm_agent_export_event_backlog")


def measure(parent: str, jobs: int, signals: list[str]) -> list[object]:
    folder = Path(tempfile.mkdtemp(dir=parent))
    slurm, start = StandIn(folder), int(time.time()) - 600
    slurm.set_jobs(running_jobs(jobs, start))
    set_accounting(slurm, 0, start, start)
    with (
        FileCollector(folder) as collector,
        RunningAgent(
            folder, config=CONFIG.format(INTERVAL, collector.http_url, signals), env=slurm.env
        ) as agent,
    ):
        pid = agent.process.pid
        agent.page(seconds=300)
        before, cpu_before = memory_mib(pid, "VmHWM"), cpu_seconds(pid)
        slurm.set_jobs([])
        set_accounting(slurm, jobs, start, int(time.time()))
        time.sleep(3 * INTERVAL)  # the reading that sees the endings, and two more
        agent.page(is_after_the_burst, seconds=300)
        after, cpu = memory_mib(pid, "VmHWM"), cpu_seconds(pid) - cpu_before
        began = sorted({point[2] / 1e9 for point in collector.points("slurm.agent.source.up")})
        arrived = len({event["event_id"] for event in collector.events("slurm.job.ended")})
    longest_gap = max(later - earlier for earlier, later in itertools.pairwise(began))
    return [", ".join(signals), arrived, longest_gap, cpu, round(before), round(after)]


def queued_bytes(runs: int) -> float:
    """For each event, when a reading has the start and the end of so many different runs."""
    events, below = Events(), random.Random(runs).randrange
    events(jobs=[], accounting=[])
    records = [
        record(
            FIRST_ID + below(FIRST_ID),
            start=NOW + 5 + below(25),
            end=NOW + 30 + below(30),
            account=f"account{below(50)}",
            user=f"user{below(200)}",
            nodes=f"n{below(2000)}",
            cpu_time=below(10**5),
            peak_memory=below(10**10),
        )
        for _ in range(runs)
    ]
    return sum(map(len, events.batches(NOW + 60, jobs=[], accounting=records))) / (2 * runs)


def main() -> None:
    jobs = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
    print(f"{jobs:,} jobs end at once; a reading every {INTERVAL} s")
    print_heading(
        "Signals",
        "Endings that arrived",
        "Longest time between readings, s",
        "CPU s, with the commands",
        "Peak MiB before",
        "Peak MiB after",
    )
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as side_by_side:
        for row in side_by_side.map(partial(measure, folder, jobs), (["metrics"], ["metrics", "logs"])):
            print_row(row)
    print_heading("Events in a reading", "Bytes that each takes in the queue")
    for runs in (1, 10, 1000):
        print_row([2 * runs, round(queued_bytes(runs))])


if __name__ == "__main__":
    main()
