"""Reads scontrol's short answers: partitions, reservations, licences, the configuration and the ping."""

import re
from collections.abc import Callable
from typing import TypeVar

from otel_slurm.model.cluster import License, Partition, Reservation
from otel_slurm.model.scheduler import Controller
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.commands.records import key_values, parse_records
from otel_slurm.slurm.formats import values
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
    "MaxJobCount",
    "MinJobAge",
    "PrivateData",
    "SlurmUser",
    "SLURM_VERSION",
)
SETTING = re.compile(rf"^({'|'.join(CONFIG_KEYS)}) *= *((?:.*[^ \n])?)", re.MULTILINE)
CONTROLLER = re.compile(r"^Slurmctld\((\w+)\) at (\S+) is (UP|DOWN)", re.MULTILINE)
_RESERVATION = "\nReservationName="
_NEWLINE = "\0"  # stands in for one, as no string of Slurm's can hold it


def _parse(
    text: str, first: str, second: str, build: Callable[[str, dict[str, str]], Value]
) -> Parsed[list[Value]]:
    """A record starts with its name, which may hold spaces, and then the key `second`."""
    start = re.compile(rf"{first}=(.*?[^ ]) +(?={second}=)")

    def parse(line: str) -> Value:
        if not (match := start.match(line)):
            raise ValueError(f"the line does not start with {first}")
        return build(match[1].replace(_NEWLINE, "\n"), key_values(line[match.end() :]))

    return parse_records(text, start.match, parse)


def parse_partitions(reply: Reply) -> Parsed[list[Partition]]:
    def build(name: str, fields: dict[str, str]) -> Partition:
        limits = (values.optional_duration(fields[key]) for key in ("MaxTime", "DefaultTime"))
        return Partition(name, fields["State"].lower(), *limits)

    return _parse(reply.text, "PartitionName", r"\w+", build)


def parse_reservations(reply: Reply) -> Parsed[list[Reservation]]:
    def build(name: str, fields: dict[str, str]) -> Reservation:
        times = (values.timestamp(fields[key]) for key in ("StartTime", "EndTime"))
        return Reservation(name, values.optional_count(fields["NodeCnt"]) or 0, *times)

    return _parse(_names_on_one_line(reply.text), "ReservationName", "StartTime", build)


def _names_on_one_line(text: str) -> str:
    """Slurm takes any name for a reservation, and prints it raw."""
    before, *records = f"\n{text}".split(_RESERVATION)
    parts = (record.partition(" StartTime=") for record in records)
    joined = (name.replace("\n", _NEWLINE) + key + rest if key else name for name, key, rest in parts)
    return _RESERVATION.join([before, *joined])[1:]


def parse_licenses(reply: Reply) -> Parsed[list[License]]:
    def build(name: str, fields: dict[str, str]) -> License:
        total, used, free = (values.count(fields[key]) for key in ("Total", "Used", "Free"))
        reserved = values.optional_count(fields.get("Reserved"))
        return License(name, total, used, free, reserved, fields.get("Remote") == "yes")

    return _parse(reply.text, "LicenseName", "Total", build)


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
