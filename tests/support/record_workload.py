"""Records the standard workload by commands: `python -m tests.support.record_workload PATH`, as root."""

import sys
import time
from pathlib import Path

from tests.support.agent import cli
from tests.support.slurm import Slurm
from tests.support.workload import standard_site, submit_workload


def main(path):
    site = standard_site()
    site.settings["PriorityCalcPeriod"] = 1  # so that fair share has usage within a minute
    with Slurm(site) as slurm:
        submit_workload(slurm)
        time.sleep(70)  # for that, and for Slurm to sample use and to count its jobs
        done = cli("record", Path(path).absolute(), "--enable", "efficiency,usage,users", env=slurm.env)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


if __name__ == "__main__":
    main(*sys.argv[1:])
