"""Waits for a test cluster's database, and writes to it what would take days or millions of jobs."""

from tests.support.daemons import wait_until

_FIRST_ID = 10_000_000


def _rows(slurm, jobs, options):
    return [row.split("|") for row in slurm.run(f"sacct -nP -j {','.join(jobs)} {options}").splitlines()]


def wait_for_starts(slurm, *jobs):
    """22.05 files a start up to 5 s late. A run that is cut short before that may lack its allocation."""

    def filed():
        return {row[0] for row in _rows(slurm, jobs, "-X -o JobIDRaw,Partition,AllocTRES") if all(row)}

    wait_until(lambda: filed() >= set(jobs), f"the starts of {jobs} in accounting")


def wait_for_ends(slurm, *jobs):
    """Of the jobs and their steps. 22.05 may file an end first, and the rest of the record later."""

    def are_filed():
        rows = _rows(slurm, jobs, "-o JobIDRaw,Partition,End")
        are_whole = all(end != "Unknown" and (partition or "." in id) for id, partition, end in rows)
        return are_whole and {id for id, *_ in rows} >= set(jobs)

    wait_until(are_filed, f"the ends of {jobs} in accounting")


def sql(slurm, statements):
    socket = f"--socket={slurm.folder}/db.socket"
    return slurm.run(["mariadb", "--no-defaults", socket, "-N", "slurm_acct_db", "-e", statements])


def add_rows(slurm, count, first_id=_FIRST_ID, **columns):
    """Adds completed runs. Each column is an SQL expression, in which `seq` counts from 1."""
    columns = {
        "job_db_inx": f"{first_id} + seq",
        "id_job": f"{first_id} + seq",
        "job_name": "'made up'",
        "state": 3,
        "id_qos": 1,
        "id_user": 1,
        "partition": "'batch'",
        "het_job_offset": 2**32 - 2,
        "nodes_alloc": 1,
        "nodelist": "'n1'",
        "timelimit": 600,
        **columns,
    }
    names, values = ",".join(f"`{name}`" for name in columns), ",".join(map(str, columns.values()))
    # Without a mode, the other columns are left empty.
    sql(
        slurm, f"set sql_mode = ''; insert into lab_job_table ({names}) select {values} from seq_1_to_{count}"
    )
