"""The time and memory of `report usage` for a month, beside one bare sacct of the same rows.

It starts a small cluster of its own, as root, and writes the runs straight into its database.
"""

import json
import statistics
import subprocess
import tempfile
import time

import click

from benchmarks.process import PeakWithCommands, print_heading, print_row
from tests.support.accounting import add_rows, sql
from tests.support.agent import PROGRAM
from tests.support.slurm import USERS, Node, Site, Slurm

_DAY = 86400
_MONTH = 30 * _DAY
_ACCOUNTS = 200
# What a script needs for the same sums.
_SACCT = "sacct --allusers --allocations --duplicates --noheader --parsable2 --noconvert"
_COLUMNS = "--format=JobIDRaw,Account,User,Partition,QOS,Start,End,ElapsedRaw,AllocTRES"


@click.command(help=__doc__)
@click.option("--runs", "sizes", type=int, multiple=True, default=(100_000, 1_000_000), show_default=True)
@click.option(
    "--days", type=float, default=30, show_default=True, help="The month's last days, in which the runs lie."
)
@click.option("--by", default="account", show_default=True)
@click.option("--repeat", default=3, show_default=True, help="The median is printed.")
def main(sizes: tuple[int, ...], days: float, by: str, repeat: int) -> None:
    accounts = {",".join(f"account{number}" for number in range(_ACCOUNTS)): ""}
    site = Site(
        [Node("n1")], ["batch Nodes=n1"], accounts=accounts, settings={"AccountingStorageTRES": "gres/gpu"}
    )
    print_heading(
        "Runs", "sacct, s", "sacct, MiB", "Report, s", "Report with children, MiB", "Ratio of times"
    )
    with Slurm(site) as slurm:
        sql(slurm, "set global innodb_buffer_pool_size = 2 * 1024 * 1024 * 1024")  # as Slurm's guide advises
        end = int(time.time()) - _DAY
        start = end - _MONTH
        for runs in sizes:
            expected = _fill(slurm, runs, end - int(days * _DAY), end)
            bare = [*_SACCT.split(), _COLUMNS, f"--starttime=uts{start}", f"--endtime=uts{end}"]
            period = ("--from", _iso(start), "--to", _iso(end))
            ours = [*PROGRAM, "report", "usage", *period, "--by", by, "--format", "json"]
            env = slurm.env | {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC0"}
            (bare_mib, listed), (our_mib, report) = _peak_and_output(bare, env), _peak_and_output(ours, env)
            assert listed.count(b"\n") == runs
            assert json.loads(report)["total"]["cpu_seconds"] == expected
            pairs = [(_seconds(bare, env), _seconds(ours, env)) for _ in range(repeat)]
            bare_seconds, our_seconds = map(statistics.median, zip(*pairs, strict=True))
            print_row([runs, bare_seconds, bare_mib, our_seconds, our_mib, our_seconds / bare_seconds])


def _fill(slurm: Slurm, runs: int, start: int, end: int) -> int:
    """Runs of up to four hours, of 4,000 shapes. Gives their CPU-seconds."""
    sql(slurm, "truncate lab_job_table")
    began = f"{start} + seq * {end - start - 4 * 3600} div {runs + 1}"
    # The account and the user come from the association. For a user without one, sacct is far slower.
    of_users = "lab_assoc_table where user not in ('', 'root')"
    gpus = "if(seq % 5, '', concat(',1001=', 1 + seq % 4))"
    add_rows(
        slurm,
        runs,
        id_assoc=f"(select min(id_assoc) from {of_users}) + crc32(seq) % {_ACCOUNTS * len(USERS)}",
        partition="concat('pool', seq % 10)",
        time_submit=f"{began} - seq % 600",
        time_eligible=f"{began} - seq % 600",
        time_start=began,
        time_end=f"{began} + crc32(seq + 1) % 14400",
        nodelist="concat('n', seq % 10000)",
        cpus_req="1 + crc32(seq + 2) % 32",
        tres_alloc=f"concat('1=', 1 + crc32(seq + 2) % 32, ',2=', 1024 * (1 + seq % 63), ',4=1,5=8', {gpus})",
    )
    return int(sql(slurm, "select sum(cpus_req * (time_end - time_start)) from lab_job_table"))


def _peak_and_output(command: list[str], env: dict[str, str]) -> tuple[int, bytes]:
    """The peak is in MiB, together with its children. Sampling it takes time, so this run is not timed."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, env=env, stdout=output)
        with PeakWithCommands(process.pid) as peak:
            assert process.wait() == 0
        output.seek(0)
        return round(peak.mib), output.read()


def _seconds(command: list[str], env: dict[str, str]) -> float:
    began = time.monotonic()
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - began


def _iso(moment: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


if __name__ == "__main__":
    main()
