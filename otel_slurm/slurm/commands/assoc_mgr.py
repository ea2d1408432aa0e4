"""Reads the controller's live limits, with their usage, from `scontrol show assoc_mgr`."""

import re
from collections.abc import Iterator, Mapping

from otel_slurm.model.accounts import Limit, UserLimit
from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.commands.records import record_lines
from otel_slurm.slurm.formats.jobs import user_name
from otel_slurm.slurm.formats.limits import Scope, limit
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError

USER_LIMITS = ("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos")
# Naming one user leaves out the associations of all others, which are most of the reply.
LIMITS = (*USER_LIMITS, "users=root")

HEADING = "Current Association Manager state"
_NOT_A_RECORD = re.compile(rf"{HEADING}|\w+ Records|No .* cached in Slurm\.")
ASSOCIATION = re.compile(r"ClusterName=\S+ Account=(.+?) UserName=(.*?) Partition=(\S*)")
QOS = re.compile(r"QOS=(.+?)\(\d+\) ")
LIMIT = re.compile(r"[ {]((?:Grp|Max)\w+)=([^ }]+)")
USER = re.compile(r"(.+)\((\d+)\)")
# A QOS has such a block for each user. Slurm 22.05 gives only the uid.
_USER_BLOCK = re.compile(r"(?<![^ ])(?:([^ {}]+)\()?(\d{1,10})\)?=(\{[^{}]*)\}")
_NO_JOBS = re.compile(r"MaxSubmitJobsPU=\w+\(0\)")
_COUNTED_PER_USER = ("MaxJobs", "MaxJobsAccrue", "MaxSubmitJobs")
# N stands for no limit, and does not match.
_VALUE = re.compile(r"(?:^|,)(?:([^=,]+)=)?(\d{1,20})(?:\((\d{1,20}(?:\.\d+)?)\))?(?=,|$)", re.ASCII)


def user_command(user: str) -> tuple[str, ...]:
    return ("scontrol", "--oneliner", "show", "assoc_mgr", "flags=users", f"users={user}")


def is_operator(reply: Reply) -> bool:
    return re.search(r" AdminLevel=(Operator|Administrator)", reply.text) is not None


def limit_lines(reply: Reply) -> list[str]:
    if not reply.body.startswith(HEADING.encode()):
        raise SourceError("the output of `scontrol show assoc_mgr` has no heading")
    lines = record_lines(reply, lambda line: ASSOCIATION.match(line) or QOS.match(line))
    return [line for line in lines if not _NOT_A_RECORD.fullmatch(line.strip())]


def parse_limits(reply: Reply) -> Parsed[list[Limit]]:
    records = parse_rows(limit_lines(reply), limits_in)
    return Parsed([item for record in records.value for item in record], records.shortfalls)


def limits_in(line: str) -> list[Limit]:
    """Those of an account's association or of a QOS; none for a user's association."""
    scope: Scope
    if association := ASSOCIATION.match(line):
        if association[2]:
            return []
        scope, owner = "account", association[1]
    elif qos := QOS.match(line):
        scope, owner = "qos", qos[1]
    else:
        raise ValueError("the line is neither an association nor a QOS")
    # A QOS repeats its limits per user and per account for each of them. The fullest one is kept.
    fullest: dict[tuple[str, str], tuple[int, float | None]] = {}
    for name, text in LIMIT.findall(line.partition(" Comment=")[0]):
        # An account's Max limits bind each user, but the usage beside them is that of all together.
        has_usage = name.startswith("Grp") or name.endswith(("PU", "PA"))
        for tres, value, used in _VALUE.findall(text):
            so_far = fullest.get((name, tres), (0, None))[1] or 0.0
            fullest[name, tres] = int(value), max(so_far, float(used)) if used and has_usage else None
    return [limit(scope, owner, name, tres, *amounts) for (name, tres), amounts in fullest.items()]


def parse_user_limits(reply: Reply) -> Parsed[list[UserLimit]]:
    names: dict[str, str] = {}  # by uid. The associations come before the QOS.

    def parse(line: str) -> list[UserLimit]:
        if association := ASSOCIATION.match(line):
            account, user, partition = association.groups()
            if not user:
                return []
            if not (named := USER.fullmatch(user)):
                raise ValueError("the association's user has no uid")
            names[named[2]] = named[1]
            limits = limits_of_one_user("account", account, line)
            return [UserLimit(named[1], partition or None, found) for found in limits]
        if qos := QOS.match(line):
            return list(_users_of_qos(qos[1], line, names))
        raise ValueError("the line is neither an association nor a QOS")

    records = parse_rows(limit_lines(reply), parse)
    return Parsed([item for record in records.value for item in record], records.shortfalls)


def user_blocks(qos_line: str) -> list[tuple[str, str, str]]:
    """The name, the uid and the limits of each user who has jobs in the QOS."""
    blocks = _USER_BLOCK.findall(qos_line.partition(" User Limits=")[2])
    return [block for block in blocks if not _NO_JOBS.search(block[2])]


def _users_of_qos(qos: str, line: str, names: Mapping[str, str]) -> Iterator[UserLimit]:
    for name, uid, text in user_blocks(line):
        user = names.get(uid) or user_name(name, int(uid))
        yield from (UserLimit(user, None, found) for found in limits_of_one_user("qos", qos, text))


def limits_of_one_user(scope: Scope, owner: str, text: str) -> Iterator[Limit]:
    for name, values in LIMIT.findall(text.partition(" Comment=")[0]):
        has_usage = name.startswith("Grp") or name.endswith("PU") or name in _COUNTED_PER_USER
        for tres, value, used in _VALUE.findall(values):
            yield limit(scope, owner, name, tres, int(value), float(used) if used and has_usage else None)
