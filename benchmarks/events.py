"""What it costs when 50,000 running jobs end at once: python -m benchmarks.events [JOBS]

Stand-in commands play squeue and sacct, because no test cluster can run so many jobs, and a cancelled
array of pending tasks leaves only one record. The agent, its state file and the Collector are real.
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.process import memory_mib, print_heading, print_row
from tests.support.agent import RunningAgent
from tests.support.collector import FileCollector
from tests.support.stand_in import StandIn, demo_jobs

INTERVAL = 15
FIRST_ID = 1_000_000
CONFIG = 'interval = {}\nstate_dir = "state"\n[[destinations]]\nendpoint = "{}"\nsignals = {}'
# Prints the columns that were asked for: each job and its batch step, if the window holds their end.
SACCT = """
import sys
jobs, first, start, end = map(int, sys.argv[1:5])
options = dict(word.partition("=")[::2] for word in sys.argv[5:])
columns = options["--format"].split(",")
print("|".join(columns))
if int(options.get("--starttime", "uts0")[3:]) <= end <= int(options.get("--endtime", "uts0")[3:]):
    job = dict(
        JobIDRaw="{0}", JobID="{0}", State="COMPLETED", ExitCode="0:0", UID="{1}", User="user{1}",
        Account="physics", Partition="batch", QOS="normal", Submit=start, Eligible=start, Start=start,
        End=end, ElapsedRaw=end - start, TimelimitRaw=60, NodeList="n{2}", Restarts=0,
        AllocTRES="billing=1,cpu=1,mem=1024M,node=1", TotalCPU="{3:02}:{4:02}",
    )
    step = job | dict(JobIDRaw="{0}.batch", JobID="{0}.batch", TRESUsageInTot="cpu=00:01:00,mem={5}")
    rows = [job] if "--allocations" in options else [job, step]
    lines = "".join("|".join(str(row.get(column, "")) for column in columns) + "\\n" for row in rows)
    for n in range(jobs):
        sys.stdout.write(lines.format(first + n, 1000 + n % 200, n % 2000, n % 9, n % 59, n * 7919 % 10**9))
"""


def set_accounting(slurm: StandIn, jobs: int, start: int, end: int) -> None:
    (script := slurm.folder / "sacct.py").write_text(SACCT)
    slurm.behave("accounting", f'exec {sys.executable} {script} {jobs} {FIRST_ID} {start} {end} "$@"')


def measure(folder: Path, jobs: int, signals: list[str]) -> list[object]:
    slurm, start = StandIn(folder), int(time.time()) - 600
    usual = next(job for job in demo_jobs() if job["State"] == "RUNNING")
    times = {field: str(start) for field in ("SubmitTime", "EligibleTime", "StartTime")}
    slurm.set_jobs([usual | times | {"JobID": str(FIRST_ID + n)} for n in range(jobs)])
    set_accounting(slurm, 0, start, start)
    with (
        FileCollector(folder) as collector,
        RunningAgent(
            folder, config=CONFIG.format(INTERVAL, collector.http_url, signals), env=slurm.env
        ) as agent,
    ):

        def wait_for_reading(number: int) -> float:
            sent = {"outcome": "sent"}
            agent.page(lambda p: p.total("slurm_agent_exports_total", **sent) >= number - 1, seconds=300)
            return time.time()

        wait_for_reading(2)
        before = memory_mib(agent.process.pid, "VmHWM")
        slurm.set_jobs([])
        set_accounting(slurm, jobs, start, int(time.time()))
        served = [wait_for_reading(number) for number in range(3, 7)]
        agent.page(lambda page: not page.total("slurm_agent_export_event_backlog"), seconds=300)
        after = memory_mib(agent.process.pid, "VmHWM")
        began = sorted({point[2] / 1e9 for point in collector.points("slurm.agent.source.up")})
        arrived = len({event["event_id"] for event in collector.events("slurm.job.ended")})
    longest_gap = max(later - earlier for earlier, later in itertools.pairwise(began))
    longest_reading = max(end - begin for begin, end in zip(began[2:], served, strict=False))
    return [", ".join(signals), arrived, longest_gap, longest_reading, round(before), round(after)]


def main() -> None:
    jobs = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
    print(f"{jobs:,} jobs end at once; a reading every {INTERVAL} s")
    print_heading(
        "Signals",
        "Endings that arrived",
        "Longest time between readings, s",
        "Longest reading, s",
        "Peak MiB before",
        "Peak MiB after",
    )
    for signals in (["metrics"], ["metrics", "logs"]):
        with tempfile.TemporaryDirectory() as folder:
            print_row(measure(Path(folder), jobs, signals))


if __name__ == "__main__":
    main()
