"""Anonymizes the output of Slurm's commands. A line that cannot be read is masked."""

import re
from collections.abc import Callable, Iterable, Mapping

from otel_slurm.slurm.commands import assoc_mgr, cluster, nodes, outages, sdiag
from otel_slurm.slurm.commands.database import OPERATOR
from otel_slurm.slurm.commands.database_config import DatabaseConfig
from otel_slurm.slurm.commands.records import NOTHING_THERE, key_values, record_lines
from otel_slurm.slurm.commands.squeue import Layout
from otel_slurm.slurm.commands.tables import table_rows
from otel_slurm.slurm.formats.runs import NO_NODES
from otel_slurm.slurm.hidden_records import PROBE_REPLY
from otel_slurm.slurm.recording.pseudonyms import Pseudonyms, Rewrite, masked, verbatim
from otel_slurm.slurm.run_use import STEPS_REPLY
from otel_slurm.slurm.transport import Reply

# Numbers, times and Slurm's own words.
_HARMLESS = """
    JobID JobIDRaw ArrayJobID ArrayTaskID SubmitTime EligibleTime StartTime EndTime TimeUsed TimeLimit State
    RestartCnt NumNodes NumTasks Sockets Start End ElapsedRaw TotalCPU NormShares EffectvUsage FairShare
    LevelFS Arch CoresPerSocket CPUAlloc CPUEfctv CPUTot CPULoad RealMemory AllocMem FreeMem MemSpecLimit
    MaxTime DefaultTime NodeCnt Total Used Free Reserved Remote MaxJobCount MinJobAge PrivateData
    SLURM_VERSION SelectType SelectTypeParameters RootOnly ReqResv OverSubscribe Exclusive ExclusiveUser
    ExclusiveTopo MaxNodes MaxCPUsPerNode MaxCPUsPerSocket Flags Mode
    SLURMDBD_VERSION exit_code CronJob ExitCode Submit Eligible TimelimitRaw Restarts ConsumedEnergyRaw
    NTasks NNodes MinMemory DefMemPerCPU DefMemPerNode ScronParameters
"""
_TRES = """
    tres-alloc tres-per-job tres-per-node tres-per-socket tres-per-task AllocTRES TRESUsageInTot Gres GresUsed
    TRESUsageInMax mem-per-tres AccountingStorageTRES TRES
"""
_SELECTING_FLAGS = ("-A", "-M", "-u")
_SELECTING_KEYS = ("users", "accounts", "qos", "clusters")
# The key of a record's name, which may hold spaces, and the key that follows it.
_FIRST_KEYS = {
    "partitions": ("PartitionName", r"\w+"),
    "reservations": ("ReservationName", "StartTime"),
    "licenses": ("LicenseName", "Total"),
}
_RESERVATION_NAME = re.compile(r"^ReservationName=.*? StartTime=", re.MULTILINE | re.DOTALL)


class CommandAnonymizer:
    def __init__(self, names: Pseudonyms) -> None:
        self._names = names
        account = names.one("account")
        self._fields: dict[str, Rewrite] = {
            **dict.fromkeys(_HARMLESS.split(), verbatim),
            **dict.fromkeys(_TRES.split(), names.tres),
            **dict.fromkeys(("Partition", "Partitions", "PartitionName"), names.each("pool")),
            **dict.fromkeys(
                ("Cluster", "ClusterName", "Origin", "SiblingsViable", "SiblingsActive"),
                names.each("cluster"),
            ),
            **dict.fromkeys(("Reservation", "ReservationName"), names.one("reservation")),
            **dict.fromkeys(("Feature", "AvailableFeatures"), names.features),
            **dict.fromkeys(("NodeName", "Nodes", "ReqNodes", "FailedNode"), names.hosts),
            "NodeList": lambda text: text if text == NO_NODES else names.hosts(text),
            **dict.fromkeys(("User", "UserName"), names.one("user")),
            **dict.fromkeys(("UID", "UserID"), names.uid),
            "Account": account,
            "ResumeProgram": lambda text: text if text == "(null)" else masked(text),
            "Owner": names.one("user"),
            "MCS_label": names.one("label"),
            "QOS": names.each("qos"),
            "Licenses": names.licenses,
            "LicenseName": names.one("license"),
            "Reason": names.reason,
            "SlurmUser": lambda text: f"slurm({names.uid(text.rpartition('(')[2].rstrip(')'))})",
        }

    def rewrite(self, name: str, reply: Reply) -> tuple[tuple[str, ...], str]:
        rewriters: dict[str, Callable[[Reply], Iterable[str]]] = {
            **dict.fromkeys(
                ("shares", "accounting", "accounting_jobs", STEPS_REPLY, PROBE_REPLY, "usage", "usage_ended"),
                self._table,
            ),
            **dict.fromkeys(_FIRST_KEYS, lambda reply: self._records(reply, *_FIRST_KEYS[name])),
            "nodes": self._nodes,
            "config": self._config,
            "ping": self._ping,
            "diag": self._diag,
            "limits": self._limits,
            "user_limits": self._user_limits,
            "outages": self._outages,
            "database_config": lambda reply: (
                f"{key} = {self._fields[key](value)}"
                for key, value in DatabaseConfig(reply.text).settings.items()
                if key in ("PrivateData", "SlurmUser", "SLURMDBD_VERSION")
            ),
            "database_admin_level": lambda reply: OPERATOR.findall(reply.text),
            "admin_level": lambda reply: [" AdminLevel=Operator"] * assoc_mgr.is_operator(reply),
        }
        request = _without_names(reply.request)
        if name in ("jobs", "job_details"):
            return request, "".join(self._jobs(reply))
        if NOTHING_THERE.fullmatch(reply.body):
            return request, "No records in the system\n"
        lines = rewriters.get(name.partition(".")[0], lambda reply: [masked(reply.text)])(reply)
        return request, "".join(f"{line}\n" for line in lines)

    def _cells(self, columns: Iterable[str], cells: list[str]) -> list[str]:
        columns = list(columns)
        if len(columns) != len(cells):
            return list(map(masked, cells))
        return [self._fields.get(column, masked)(cell) for column, cell in zip(columns, cells, strict=True)]

    def _pairs(self, fields: Mapping[str, str]) -> str:
        return " ".join(
            f"{key}={self._fields[key](value)}" for key, value in fields.items() if key in self._fields
        )

    def _jobs(self, reply: Reply) -> Iterable[str]:
        layout = Layout.of(reply)
        separator = layout.separator.decode()
        for row in layout.rows(reply):
            cells = self._cells(layout.fields, row.decode(errors="replace").split(separator))
            yield separator.join(cells) + layout.row_end.decode()

    def _table(self, reply: Reply) -> Iterable[str]:
        columns, *rows = table_rows(reply)
        yield "|".join(column if column in self._fields else masked(column) for column in columns)
        for first, *others in rows:
            indent = first[: len(first) - len(first.lstrip(" "))]  # in sshare, the depth
            others = [re.sub(r"^CANCELLED by \d+", "CANCELLED", cell) for cell in others]  # in sacct, a uid
            yield indent + "|".join(self._cells(columns, [first.lstrip(" "), *others]))

    def _nodes(self, reply: Reply) -> Iterable[str]:
        for line in record_lines(reply, nodes.starts_node):
            own, reason, time = nodes.split_free_text(line)
            fields = dict(reversed(key_values(own).items()))
            start = {key: fields.pop(key) for key in ("NodeName", "CoresPerSocket") if key in fields}
            said = f" Reason={self._names.one('reason')(reason)}" if reason or time else ""
            said += f" [root@{time}]" if time else ""
            yield self._pairs(start | fields) + said if nodes.starts_node(line) else masked(line)

    def _records(self, reply: Reply, first: str, second: str) -> Iterable[str]:
        start = re.compile(rf"{first}=(.*?[^ ]) +(?={second}=)")
        text = _RESERVATION_NAME.sub(lambda name: name[0].replace("\n", "\0"), reply.text)
        for line in record_lines(Reply((), 0, text.encode()), start.match):
            if match := start.match(line):
                own = line[match.end() :].partition(" Comment=")[0]
                fields = key_values(own)
                keys = [second, *fields] if second in fields else fields
                kept = [key for key in keys if self._fields.get(key) is verbatim or key in ("Nodes", "TRES")]
                cores = (
                    f" NodeName={self._names.hosts(node)} CoreIDs={ids}"
                    for node, ids in cluster.RESERVED_CORES.findall(own)
                )
                yield self._pairs({first: match[1]} | {key: fields[key] for key in kept}) + "".join(cores)
            else:
                yield masked(line)

    def _outages(self, reply: Reply) -> Iterable[str]:
        for row in outages.rows(reply):
            if match := outages.ROW.fullmatch(row):
                node, start, end, state, user, reason = match.groups()
                user, reason = self._fields["User"](user.partition("(")[0]), " ".join(reason.split())
                yield "|".join(
                    (self._names.hosts(node), start, end, state, user, self._names.one("reason")(reason))
                )
            else:
                yield masked(row)

    def _config(self, reply: Reply) -> Iterable[str]:
        return (f"{key} = {self._fields[key](value)}" for key, value in cluster.SETTING.findall(reply.text))

    def _ping(self, reply: Reply) -> Iterable[str]:
        for mode, host, state in cluster.CONTROLLER.findall(reply.text):
            yield f"Slurmctld({mode}) at {self._names.one('controller')(host)} is {state}"

    def _diag(self, reply: Reply) -> Iterable[str]:
        if "Server thread count" not in reply.text:
            yield masked(reply.text)
            return
        statistics, heading, users = reply.text.partition("Pending RPC")[0].partition(sdiag.USER_HEADING)
        yield statistics + heading
        for row in filter(None, map(sdiag.RPC_ROW.match, users.split("\n"))):
            user, uid = self._names.one("user")(row[1]), self._names.uid(row[2])
            yield f"\t{user} ({uid}) count:{row[3]} total_time:{row[4]}"

    def _limits(self, reply: Reply) -> Iterable[str]:
        if not reply.text.startswith(assoc_mgr.HEADING):
            yield masked(reply.text)
            return
        yield assoc_mgr.HEADING
        for line in assoc_mgr.limit_lines(reply):
            found = assoc_mgr.LIMIT.findall(line.partition(" Comment=")[0])
            limits = " ".join(f"{name}={self._names.tres(value)}" for name, value in found)
            if association := assoc_mgr.ASSOCIATION.match(line):
                if not association[2]:
                    account = self._fields["Account"](association[1])
                    yield f"ClusterName=cluster Account={account} UserName= Partition= {limits}"
            elif qos := assoc_mgr.QOS.match(line):
                yield f"QOS={self._fields['QOS'](qos[1])}(0) {limits}"
            else:
                yield masked(line)

    def _user_limits(self, reply: Reply) -> Iterable[str]:
        def limits(text: str) -> str:
            found = assoc_mgr.LIMIT.findall(text.partition(" Comment=")[0])
            return " ".join(f"{name}={self._names.tres(value)}" for name, value in found)

        def user(name: str, uid: str) -> str:
            return f"{self._fields['User'](name)}({self._names.uid(uid)})" if name else self._names.uid(uid)

        if not reply.text.startswith(assoc_mgr.HEADING):
            yield masked(reply.text)
            return
        yield assoc_mgr.HEADING
        for line in assoc_mgr.limit_lines(reply):
            if found := assoc_mgr.ASSOCIATION.match(line):
                account, pool = self._fields["Account"](found[1]), self._fields["Partition"](found[3])
                named = assoc_mgr.USER.fullmatch(found[2])
                who = user(*named.groups()) if named else masked(found[2])
                yield f"ClusterName=cluster Account={account} UserName={who} Partition={pool} {limits(line)}"
            elif qos := assoc_mgr.QOS.match(line):
                blocks = (f"{user(*who)}={{{limits(text)}}}" for *who, text in assoc_mgr.user_blocks(line))
                yield f"QOS={self._fields['QOS'](qos[1])}(0) User Limits={' '.join(blocks)}"
            else:
                yield masked(line)


def _without_names(request: tuple[str, ...]) -> tuple[str, ...]:
    """A command may select by name."""
    words = []
    for before, word in zip(("", *request), request, strict=False):
        key, equals, value = word.partition("=")
        if before in _SELECTING_FLAGS:
            word = masked(word)
        elif equals and key.lstrip("-") in _SELECTING_KEYS:
            word = f"{key}={masked(value)}"
        words.append(word)
    return tuple(words)
