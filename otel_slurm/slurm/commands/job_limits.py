"""Reads, from `scontrol show assoc_mgr`, the limits that bind one job and its own share of their use."""

import re
from collections.abc import Collection

from otel_slurm.model.accounts import Limit
from otel_slurm.model.job_records import BindingLimit, JobRecord
from otel_slurm.slurm.commands import assoc_mgr
from otel_slurm.slurm.commands.records import key_values
from otel_slurm.slurm.formats.binding_limits import Association, association_limits, binding
from otel_slurm.slurm.transport import Reply

_ID_SUFFIX = re.compile(r"\(\d+\)$")
_BLOCK = re.compile(r" (\S+?)=\{([^}]*)\}")


def command(user: str, qos: Collection[str]) -> tuple[str, ...]:
    selection = (f"users={user}", f"qos={','.join(qos)}")
    return ("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos", *selection)


def partition_qos(reply: Reply, partitions: Collection[str]) -> list[str]:
    """`reply` is that of `scontrol show partition`."""
    records = map(key_values, reply.text.split("\n"))
    names = [record.get("QoS", "N/A") for record in records if record.get("PartitionName") in partitions]
    return [name for name in names if name != "N/A"]


def parse_binding_limits(reply: Reply, record: JobRecord, qos: Collection[str]) -> list[BindingLimit]:
    associations = []
    of_qos: list[BindingLimit] = []
    for line in assoc_mgr.limit_lines(reply):
        if match := assoc_mgr.ASSOCIATION.match(line):
            associations.append(_association(match[1], _ID_SUFFIX.sub("", match[2]), line))
        elif (match := assoc_mgr.QOS.match(line)) and match[1] in qos:
            of_qos += (binding("qos", match[1], limit) for limit in _qos_limits(line, record))
    return [*association_limits(record.job.spec, associations), *of_qos]


def _association(account: str, user: str, line: str) -> Association:
    fields = key_values(line.partition(" Comment=")[0])
    # Beside an account's Max limits stands the use of all its users together.
    found = (
        list(assoc_mgr.limits_of_one_user("account", account, line)) if user else assoc_mgr.limits_in(line)
    )
    parent = _ID_SUFFIX.sub("", fields.get("ParentAccount", ""))
    return Association(account, user, fields.get("Partition", ""), parent, found)


def _qos_limits(line: str, record: JobRecord) -> list[Limit]:
    """A QOS repeats some limits in a block for each account and each user, with their use."""
    spec = record.job.spec
    general, _, blocks = line.partition(" Account Limits=")
    of_accounts, _, of_users = blocks.partition(" User Limits=")
    own = [text for name, text in _BLOCK.findall(of_accounts) if name == spec.account]
    own += [text for name, text in _BLOCK.findall(of_users) if _is_user(name, record)]
    return assoc_mgr.limits_in(" ".join([general, *own]))


def _is_user(name: str, record: JobRecord) -> bool:
    """Older releases give the uid, and newer ones NAME(UID)."""
    return name == str(record.uid) or name.endswith(f"({record.uid})")
