"""Records otel_slurm/demo.zip from the standard workload: `python -m tests.support.record_demo`, as root."""

import shutil
import tempfile
import time
from pathlib import Path

from otel_slurm.cli.options import DEMO
from otel_slurm.config import Cluster
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.commands.one_job import records_command
from otel_slurm.slurm.commands.runner import Runner
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.support.units import MIB
from tests.support.agent import cli
from tests.support.slurm import PATH, Slurm
from tests.support.workload import standard_site, submit_workload


def main():
    site = standard_site()
    site.settings["PriorityCalcPeriod"] = 1  # so that fair share has usage within a minute
    with Slurm(site) as slurm, tempfile.TemporaryDirectory() as folder:
        submit_workload(slurm)
        time.sleep(70)  # for that, and for Slurm to sample use and to count its jobs
        path = Path(folder) / "demo.zip"
        done = cli("record", path, "--enable", "efficiency,usage,users", env=slurm.env)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        recording = Recording.load(str(path))
        # `record` leaves out the names, priorities and dependencies that `job` shows.
        commands = Path(shutil.which("squeue", path=PATH)).parent
        runner = Runner(Cluster(bin_dir=str(commands), slurm_conf=str(slurm.conf)), MIB)
        request = records_command("--states=all")
        recording.replies["job_details"] = runner.ask("job_details", request, PollContext(30))
    Path(DEMO.replay).unlink()
    recording.save(Path(DEMO.replay))


if __name__ == "__main__":
    main()
