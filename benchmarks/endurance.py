"""Whether the agent grows, over readings in which queues, users, jobs and nodes keep coming and going.

python -m benchmarks.endurance

Slurm's commands are stand-ins here: a real cluster cannot change this fast. The agent is the real one.
"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.process import held, memory_mib, print_heading, print_row
from benchmarks.sink import Sink
from tests.support.agent import RunningAgent
from tests.support.stand_in import DEMO_RECORDING, StandIn, demo_jobs

_QUEUES, _NODES, _NEW_PER_READING = 15, 100, 3
_JOBS = demo_jobs()
_NODE_LINES = DEMO_RECORDING.replies["nodes"].text.splitlines()


def change_cluster(slurm: StandIn, reading: int) -> None:
    first = reading * _NEW_PER_READING
    jobs = [
        job | {"JobID": str(100 * tenant + index), "Account": f"queue{tenant}", "UserName": f"user{tenant}"}
        for tenant in range(first, first + _QUEUES)
        for index, job in enumerate(_JOBS)
    ]
    slurm.set_jobs(jobs)
    lines = (
        _NODE_LINES[n % len(_NODE_LINES)].replace(" ", f"-{n} ", 1) for n in range(first, first + _NODES)
    )
    slurm.answer("nodes", "\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--readings", type=int, default=2000)
    parser.add_argument("--max-series", type=int, default=3000)
    options = parser.parse_args()
    readings = options.readings
    with tempfile.TemporaryDirectory() as name, Sink(Path(name)) as sink:
        flags = ("--log-level", "debug", "--enable", "users,nodes", "--otlp-endpoint", sink.http_url)
        flags += ("--max-series", options.max_series)
        slurm = StandIn(name)
        # squeue waits for its turn, so each reading sees one change, and the agent is measured at rest.
        squeue = slurm.folder / "squeue"
        wait = f"until rm {name}/go 2>/dev/null; do sleep 0.02; done\nexec"
        squeue.write_text(squeue.read_text().replace("exec", wait))
        print_heading("After reading", "Series", "Memory MiB", "Threads", "File descriptors", "Children")
        with RunningAgent(
            Path(name), *flags, config="interval = 1\nslow_interval = 5", env=slurm.env
        ) as agent:
            for reading in range(1, readings + 1):
                change_cluster(slurm, reading)
                Path(name, "go").touch()
                agent.wait_until(lambda reading=reading: agent.log.count(" series\n") >= reading, "a reading")
                if reading == readings // 10 or reading % (readings // 4) == 0:
                    time.sleep(2)
                    pid = agent.process.pid
                    print_row([reading, len(agent.page().samples), memory_mib(pid), *held(pid)])
            agent.terminate()


if __name__ == "__main__":
    main()
