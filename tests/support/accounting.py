"""Writes to a test cluster's database, for what would take days or millions of jobs to bring about."""

_FIRST_ID = 10_000_000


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
