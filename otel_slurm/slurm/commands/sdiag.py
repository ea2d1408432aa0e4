"""Reads sdiag, by section, because both schedulers use the same words."""

import re

from otel_slurm.model.scheduler import Diag, RpcTotal
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats import diag
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError

COMMAND = ("sdiag",)

USER_HEADING = "Remote Procedure Call statistics by user"
_HEADINGS = {
    "Main schedule statistics": "main",
    "Main scheduler exit": "main exit",
    "Backfilling stats": "backfill",
    "Backfill exit": "backfill exit",
    "Remote Procedure Call statistics by message type": "rpcs",
    USER_HEADING: "user rpcs",
    "Pending RPC": "pending",
}
_STATS = {"general": diag.GENERAL, "main": diag.MAIN, "backfill": diag.BACKFILL}
_EXITS = {
    "End of job queue": "end_job_queue",
    "Hit default_queue_depth": "default_queue_depth",
    "Hit sched_max_job_start": "max_job_start",
    "Blocked on licenses": "licenses",
    "Hit max_rpc_cnt": "max_rpc_cnt",
    "Timeout (max_sched_time)": "max_sched_time",
    "Hit bf_max_job_start": "bf_max_job_start",
    "Hit bf_max_job_test": "bf_max_job_test",
    "System state changed": "state_changed",
    "Hit table size limit (bf_node_space_size)": "bf_node_space_size",
    "Timeout (bf_max_time)": "bf_max_time",
}
_NOW = re.compile(r"^sdiag output at .*\((\d{1,11})\)", re.MULTILINE | re.ASCII)
_SINCE = re.compile(r"^Data since .*\((\d{1,20})\)", re.MULTILINE | re.ASCII)
_NUMBER = re.compile(r"\s*([^:\s][^:]*): *(\d{1,20})\s*", re.ASCII)
RPC_ROW = re.compile(
    r"\s*(\S(?:.{0,254}?\S)??) *\( *(\d+)\) count:(\d{1,20}) .{0,80}?total_time:(\d{1,20})", re.ASCII
)
_UNREAD_REMEDY = "left out {} rows of the RPC tables; report it with `otel-slurm record --anonymize`"


def controller_time(reply: Reply) -> int | None:
    match = _NOW.search(reply.text)
    return int(match[1]) if match else None


def parse_diag(reply: Reply) -> Parsed[Diag]:
    stats: dict[str, int] = {}
    exits: dict[tuple[str, str], int] = {}
    tables: dict[str, dict[str, RpcTotal]] = {"rpcs": {}, "user rpcs": {}}
    section = "general"
    unread = 0
    for line in reply.text.split("\n"):
        if heading := next((name for start, name in _HEADINGS.items() if line.startswith(start)), None):
            section = heading
        elif section in tables and (row := RPC_ROW.match(line)):
            diag.add_rpc_total(tables[section], row[1], RpcTotal(int(row[3]), int(row[4])))
        elif section in tables and " count:" in line:
            unread += 1
        elif number := _NUMBER.fullmatch(line):
            if section.endswith(" exit"):
                reason = _EXITS.get(number[1]) or re.sub(r"\W+", "_", number[1].lower())[:40]
                exits[section.split()[0], reason] = int(number[2])
            elif key := _STATS.get(section, {}).get(number[1]):
                stats[key] = int(number[2])
    if "server_thread_count" not in stats:
        raise SourceError("the output of sdiag has no statistics")
    since = _SINCE.search(reply.text)
    return Parsed(
        Diag(
            since=int(since[1]) if since else None,
            stats=diag.without_undefined(stats),
            exits=exits,
            rpcs=tables["rpcs"],
            user_rpcs=tables["user rpcs"],
        ),
        {"bad_rows": _UNREAD_REMEDY.format(unread)} if unread else {},
    )
