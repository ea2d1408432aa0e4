"""Reads the controller's live limits, with their usage, from `scontrol show assoc_mgr`."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.model.accounts import Limit
from otel_slurm.model.jobs import JobSpec
from otel_slurm.model.scheduling import Bounds
from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.commands.records import record_lines
from otel_slurm.slurm.formats.job_fields import user_name
from otel_slurm.slurm.formats.limits import Association, Scope, bounds_of_job, limit, limits_of_accounts
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError
from otel_slurm.support.grouping import group_by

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
_ACCOUNT_BLOCK = re.compile(r"(?<![^ ])([^ {}]+)=(\{[^{}]*)\}")
_PARENT = re.compile(r" ParentAccount=(\S*?)(?:\(\d+\))?(?: |$)")
_NO_JOBS = re.compile(r"MaxSubmitJobsPU=\w+\(0\)")
_COUNTED_PER_USER = ("MaxJobs", "MaxJobsAccrue", "MaxSubmitJobs")
# N stands for no limit, and does not match.
_VALUE = re.compile(r"(?:^|,)(?:([^=,]+)=)?(\d{1,20})(?:\((\d{1,20}(?:\.\d+)?)\))?(?=,|$)", re.ASCII)


class _Qos(NamedTuple):
    """A QOS repeats its limits per account and per user in a block for each, with their use."""

    name: str
    limits: list[Limit]
    accounts: dict[str, list[Limit]]
    users: dict[str, list[Limit]]  # by uid


def job_command(user: str, qos: Collection[str]) -> tuple[str, ...]:
    return (*USER_LIMITS, f"users={user}", f"qos={','.join(qos)}")


def user_command(user: str) -> tuple[str, ...]:
    return ("scontrol", "--oneliner", "show", "assoc_mgr", "flags=users", f"users={user}")


def is_operator(reply: Reply) -> bool:
    return re.search(r" AdminLevel=(Operator|Administrator)", reply.text) is not None


def limit_lines(reply: Reply) -> list[str]:
    if not reply.body.startswith(HEADING.encode()):
        raise SourceError("the output of `scontrol show assoc_mgr` has no heading")
    lines = record_lines(reply, lambda line: ASSOCIATION.match(line) or QOS.match(line))
    return [line for line in lines if not _NOT_A_RECORD.fullmatch(line.strip())]


def user_blocks(qos_line: str) -> list[tuple[str, str, str]]:
    """The name, the uid and the limits of each user who has jobs in the QOS."""
    blocks = _USER_BLOCK.findall(qos_line.partition(" User Limits=")[2])
    return [block for block in blocks if not _NO_JOBS.search(block[2])]


def parse_limits(reply: Reply) -> Parsed[list[Limit]]:
    """Those of accounts and QOS. Of a QOS's limit per user or per account, the use is the fullest one's."""
    associations, classes, shortfalls = _parse_records(reply)
    of_classes = (
        limit
        for qos in classes
        for limit in _fullest(qos.limits, *qos.accounts.values(), *qos.users.values())
    )
    return Parsed([*limits_of_accounts(associations), *of_classes], shortfalls)


def parse_user_limits(reply: Reply) -> Parsed[list[Limit]]:
    """Those of users' associations, and those that a QOS sets for each user who has jobs in it."""
    associations, classes, shortfalls = _parse_records(reply)
    found = [
        limit for association in associations if association.user for limit in association.limits_of_user()
    ]
    found += (limit for qos in classes for limits in qos.users.values() for limit in limits if limit.user)
    return Parsed(found, shortfalls)


def parse_job_limits(reply: Reply, spec: JobSpec, uid: int | None, qos_names: Collection[str]) -> Bounds:
    """Those that may bind one job, with the use of its own user or account."""
    associations, classes, _ = _parse_records(reply)
    of_qos = (
        limit
        for qos in classes
        if qos.name in qos_names
        for limit in _fullest(qos.limits, qos.accounts.get(spec.account, ()), qos.users.get(str(uid), ()))
    )
    return bounds_of_job(spec, associations, of_qos)


def _parse_records(reply: Reply) -> tuple[list[Association], list[_Qos], dict[str, str]]:
    """The associations, the QOS, and the shortfalls."""
    associations: list[Association] = []
    classes: list[_Qos] = []
    names: dict[str, str] = {}  # by uid. The associations come before the QOS.

    def parse(line: str) -> None:
        if match := ASSOCIATION.match(line):
            account, user, partition = match.groups()
            if user:
                if not (named := USER.fullmatch(user)):
                    raise ValueError("the association's user has no uid")
                user = names[named[2]] = named[1]
            text = line.partition(" Comment=")[0]
            parent = found[1] if (found := _PARENT.search(text)) else ""
            limits = _limits_in("account", account, text, is_of_user=bool(user))
            associations.append(Association(account, user, partition, parent, limits))
        elif match := QOS.match(line):
            classes.append(_qos(match[1], line, names))
        else:
            raise ValueError("the line is neither an association nor a QOS")

    return associations, classes, parse_rows(limit_lines(reply), parse).shortfalls


def _qos(name: str, line: str, user_names: Mapping[str, str]) -> _Qos:
    rest, _, of_users = line.partition(" User Limits=")
    general, _, of_accounts = rest.partition(" Account Limits=")
    users = {}
    for user, uid, text in _USER_BLOCK.findall(of_users):
        # The block of a user without jobs only tells what the limits are.
        known = "" if _NO_JOBS.search(text) else user_names.get(uid) or user_name(user, int(uid))
        users[uid] = [replace(limit, user=known) for limit in _limits_in("qos", name, text)]
    accounts = {
        account: _limits_in("qos", name, text) for account, text in _ACCOUNT_BLOCK.findall(of_accounts)
    }
    return _Qos(name, _limits_in("qos", name, general.partition(" Comment=")[0]), accounts, users)


def _limits_in(scope: Scope, owner: str, text: str, is_of_user: bool = False) -> list[Limit]:
    found = []
    for name, amounts in LIMIT.findall(text):
        # An account's Max limits bind each user, but the usage beside them is that of all together.
        has_usage = (
            name.startswith("Grp")
            or name.endswith(("PU", "PA"))
            or (is_of_user and name in _COUNTED_PER_USER)
        )
        for tres, value, used in _VALUE.findall(amounts):
            found.append(
                limit(scope, owner, name, tres, int(value), float(used) if used and has_usage else None)
            )
    return found


def _fullest(*blocks: Iterable[Limit]) -> list[Limit]:
    """Each limit once, with its highest use."""
    alike = group_by(chain(*blocks), lambda limit: (limit.name, limit.resource, limit.gpu_type))
    return [replace(max(same, key=lambda limit: limit.used or 0), user="") for same in alike.values()]
