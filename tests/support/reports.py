"""Runs `otel-slurm report`, and works out from sacct what it should say."""

import json
import re
import time
from collections import Counter, defaultdict

from tests.live.ways import environment
from tests.support.agent import cli
from tests.support.daemons import wait_until

AMOUNTS = ("cpu_seconds", "gpu_seconds", "memory_byte_seconds", "node_seconds", "billing_seconds")
_COLUMNS = (
    "JobIDRaw,JobID,Account,User,Partition,QOS,State,Submit,Eligible,Start,End,ElapsedRaw,NodeList,AllocTRES"
)


def period(start, end):
    start, end = (time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment)) for moment in (start, end))
    return "--from", start, "--to", end


def run_report(slurm, way, *arguments, user=None, env=None):
    variables = environment(slurm, way, user) | {"TZ": "UTC"} | (env or {})
    return cli("report", *arguments, env=variables, user=user if way == "commands" else None)


def parsed(done):
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def report(slurm, way, *arguments, **options):
    return parsed(run_report(slurm, way, *arguments, "--format", "json", **options))


def amounts_by(found, *keys):
    """The rows of a usage report that hold anything."""
    rows = {tuple(row[key] for key in keys): {name: row[name] for name in AMOUNTS} for row in found["rows"]}
    return {key: amounts for key, amounts in rows.items() if any(amounts.values())}


def sacct_rows(slurm, start, end, *options):
    command = f"env SLURM_TIME_FORMAT=%s sacct -aXDnP --noconvert -S uts{start} -E uts{end} -o {_COLUMNS}"
    lines = slurm.run(" ".join([command, *options])).splitlines()
    rows = [dict(zip(_COLUMNS.split(","), line.split("|"), strict=True)) for line in lines]
    for row in rows:
        row["AllocTRES"] = dict(item.split("=") for item in row["AllocTRES"].split(",") if item)
        for column in ("Submit", "Eligible", "Start", "End", "ElapsedRaw"):
            row[column] = int(row[column]) if row[column].isdigit() else None
    return [row for row in rows if row["AllocTRES"] and row["NodeList"] != "None assigned"]


def sacct_usage(slurm, start, end, key_of):
    """What `sacct --truncate` gives, by `key_of(row)`."""
    sums = defaultdict(Counter)
    # The first query lacks a record that 22.05 dates back after a resize, and the second a suspended job.
    found = (
        *sacct_rows(slurm, start, end, "--truncate"),
        *sacct_rows(slurm, start, end, "--truncate", "--state=R"),
    )
    for row in {(row["JobIDRaw"], row["Submit"]): row for row in found}.values():
        tres = row["AllocTRES"]
        held = tres["cpu"], tres.get("gres/gpu", 0), _bytes(tres["mem"]), tres["node"], tres.get("billing", 0)
        if row["ElapsedRaw"]:
            sums[key_of(row)].update(
                {name: int(n) * row["ElapsedRaw"] for name, n in zip(AMOUNTS, held, strict=True)}
            )
    return {key: {name: amounts[name] for name in AMOUNTS} for key, amounts in sums.items()}


def gpu_type_of(row):
    return next((key.partition(":")[2] for key in row["AllocTRES"] if key.startswith("gres/gpu:")), "none")


def configure_database(slurm, *lines):
    """Starts slurmdbd again, with these lines in place of those that an earlier call added."""
    conf = slurm.folder / "slurmdbd.conf"
    conf.write_text("\n".join([conf.read_text().partition("# added")[0], "# added", *lines, ""]))
    slurm.daemons["slurmdbd"].terminate()
    slurm.daemons["slurmdbd"].start()
    wait_until(lambda: slurm.run("sacctmgr -nP show qos", check=False), "slurmdbd")


def _bytes(text):
    number, unit = re.fullmatch(r"(\d+)([MG])", text).groups()
    return int(number) * 2 ** {"M": 20, "G": 30}[unit]
