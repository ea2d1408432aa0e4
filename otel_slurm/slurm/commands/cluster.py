"""Reads scontrol's short answers: partitions, reservations, licences, the configuration and the ping."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from otel_slurm.model.cluster import DefaultMemory, License, Partition, Reservation
from otel_slurm.model.scheduler import Controller
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.commands.records import key_values, parse_records
from otel_slurm.slurm.formats import scheduling, values
from otel_slurm.slurm.formats.licenses import Layer, join_layers
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError

Value = TypeVar("Value")

PARTITIONS = ("scontrol", "--all", "--oneliner", "show", "partition")
RESERVATIONS = ("scontrol", "--oneliner", "show", "reservation")
LICENSES = ("scontrol", "--oneliner", "show", "licenses")
CONFIG = ("scontrol", "show", "config")
PING = ("scontrol", "ping")

CONFIG_KEYS = (
    "AccountingStorageTRES",
    "ClusterName",
    "DefMemPerCPU",
    "DefMemPerNode",
    "MaxJobCount",
    "MinJobAge",
    "PrivateData",
    "ResumeProgram",
    "ScronParameters",
    "SelectType",
    "SelectTypeParameters",
    "SlurmUser",
    "SLURM_VERSION",
)
SETTING = re.compile(rf"^({'|'.join(CONFIG_KEYS)}) *= *((?:.*[^ \n])?)", re.MULTILINE)
CONTROLLER = re.compile(r"^Slurmctld\((\w+)\) at (\S+) is (UP|DOWN)", re.MULTILINE)
RESERVED_CORES = re.compile(r" NodeName=(\S+) CoreIDs=([\d,-]*)")
_RESERVATION = "\nReservationName="
_NEWLINE = "\0"  # stands in for one, as no string of Slurm's can hold it


def _parse(text: str, first: str, second: str, build: Callable[[str, str], Value]) -> Parsed[list[Value]]:
    """A record starts with its name, which may hold spaces, and then the key `second`.

    `build` gets the name, and the rest without the comment.
    """
    start = re.compile(rf"{first}=(.*?[^ ]) +(?={second}=)")

    def parse(line: str) -> Value:
        if not (match := start.match(line)):
            raise ValueError(f"the line does not start with {first}")
        return build(match[1].replace(_NEWLINE, "\n"), line[match.end() :].partition(" Comment=")[0])

    return parse_records(Reply((), 0, text.encode()), start.match, parse)


def parse_partitions(reply: Reply) -> Parsed[list[Partition]]:
    return _parse(reply.text, "PartitionName", r"\w+", _partition)


def _partition(name: str, text: str) -> Partition:
    fields = key_values(text)
    jobs_per_cpu, forced = scheduling.oversubscription(fields.get("OverSubscribe", "NO"))
    return Partition(
        name,
        state=fields["State"].lower(),
        max_time=values.optional_duration(fields["MaxTime"]),
        default_time=values.optional_duration(fields["DefaultTime"]),
        restricted="YES" in (fields.get("RootOnly"), fields.get("ReqResv")),
        exclusive=scheduling.exclusivity(_exclusive(fields)),
        jobs_per_cpu=jobs_per_cpu,
        forces_sharing=forced,
        max_nodes=values.optional_count(fields.get("MaxNodes")),
        max_cpus_per_node=values.optional_count(fields.get("MaxCPUsPerNode")),
        max_cpus_per_socket=values.optional_count(fields.get("MaxCPUsPerSocket")),
        counts_memory=scheduling.counts_memory(values.names(fields.get("SelectTypeParameters"))),
        default_memory=default_memory(fields),
        whole_blocks=fields.get("ExclusiveTopo") == "YES" or fields.get("Exclusive") == "TOPO",
        node_list=values.name(fields.get("Nodes")),
    )


def default_memory(fields: Mapping[str, str]) -> DefaultMemory | None:
    """The default that a partition's record or the configuration sets, if any."""
    for key, per in (("DefMemPerCPU", "cpu"), ("DefMemPerNode", "node")):
        if amount := values.mebibytes(values.optional_count(fields.get(key))):
            return DefaultMemory(amount, per)
    return None


def shows_cloud_nodes(settings: Mapping[str, str]) -> bool:
    """Whether Slurm 22.05 has no powered-down cloud nodes to hide: it is told to show them, or wakes none."""
    return "cloud" in values.names(settings.get("PrivateData")) or not values.name(
        settings.get("ResumeProgram")
    )


def _exclusive(fields: dict[str, str]) -> str:
    """What a job of the partition takes for itself.

    Before 26.05, three keys say what Exclusive says since.
    """
    if fields.get("OverSubscribe") == "EXCLUSIVE" or fields.get("ExclusiveTopo") == "YES":
        return "NODE"
    return "USER" if fields.get("ExclusiveUser") == "YES" else fields.get("Exclusive", "NO")


def parse_reservations(reply: Reply) -> Parsed[list[Reservation]]:
    return _parse(_names_on_one_line(reply.text), "ReservationName", "StartTime", _reservation)


def _reservation(name: str, text: str) -> Reservation:
    fields = key_values(text)
    parts = tuple((node, scheduling.count_cores(ids)) for node, ids in RESERVED_CORES.findall(text))
    gpus = scheduling.reserved_gpus(values.name(fields.get("TRES")))
    return Reservation(
        name,
        nodes=values.optional_count(fields["NodeCnt"]) or 0,
        start=values.timestamp(fields["StartTime"]),
        end=values.timestamp(fields["EndTime"]),
        node_list=values.name(fields.get("Nodes")),
        parts=parts,
        gpus=gpus,
        uneven=gpus > 0 and len(parts) > 1,
        floating="TIME_FLOAT" in values.names(fields.get("Flags")),
        has_licenses=bool(values.name(fields.get("Licenses"))),
    )


def _names_on_one_line(text: str) -> str:
    """Slurm takes any name for a reservation, and prints it raw."""
    before, *records = f"\n{text}".split(_RESERVATION)
    parts = (record.partition(" StartTime=") for record in records)
    joined = (name.replace("\n", _NEWLINE) + key + rest if key else name for name, key, rest in parts)
    return _RESERVATION.join([before, *joined])[1:]


def parse_licenses(reply: Reply) -> Parsed[list[License]]:
    return join_layers(_parse(reply.text, "LicenseName", "Total", _license))


def _license(name: str, text: str) -> Layer:
    fields = key_values(text)
    counts = License(
        name,
        total=values.optional_count(fields["Total"]),
        used=values.count(fields["Used"]),
        free=values.optional_count(fields["Free"]),
        reserved=values.optional_count(fields.get("Reserved")),
        remote=fields.get("Remote") == "yes",
    )
    return Layer(counts, values.name(fields.get("Nodes")), values.optional_count(fields.get("Mode")))


def parse_settings(reply: Reply) -> dict[str, str]:
    settings = dict(reversed(SETTING.findall(reply.text)))
    if "SLURM_VERSION" not in settings:
        raise SourceError("the output of `scontrol show config` has no SLURM_VERSION")
    return settings


def parse_ping(reply: Reply, latency: float) -> list[Controller]:
    found = CONTROLLER.findall(reply.text)
    # The time is that of the whole command, so it says nothing about one of several that waited on another.
    timed = all(state == "UP" for _, _, state in found)
    return [Controller(host, mode, state == "UP", latency if timed else None) for mode, host, state in found]
