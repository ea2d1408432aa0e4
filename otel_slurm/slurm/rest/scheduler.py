"""Reads slurmrestd's diag and ping."""

import msgspec
from msgspec import Struct

from otel_slurm.model.scheduler import Controller, Diag, RpcTotal
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats import diag
from otel_slurm.slurm.formats.job_fields import user_name
from otel_slurm.slurm.rest import fields
from otel_slurm.slurm.rest.fields import Number, decode_object, decode_rows
from otel_slurm.slurm.rest.replies import AuthError, Envelope, is_auth_failure, rows
from otel_slurm.support.errors import SourceError

STATS = (*diag.STATS, "bf_table_size_sum")
_Stats = msgspec.defstruct("_Stats", [(name, Number, None) for name in STATS])


class PingRefused(AuthError):
    pass


class Rpc(Struct):
    count: Number
    total_time: Number
    message_type: str | None = None
    user: str | None = None
    user_id: Number = None


class DiagTables(Struct):
    req_time_start: Number = None
    schedule_exit: dict[str, Number] | None = None
    bf_exit: dict[str, Number] | None = None
    rpcs_by_message_type: list[Rpc] | None = None
    rpcs_by_user: list[Rpc] | None = None


class _Answered(Struct):
    req_time: Number = None


class Ping(Struct):
    hostname: str
    ping: str | None = None
    pinged: str | None = None
    responding: bool | None = None
    mode: str | None = None
    primary: bool | None = None
    latency: Number = None
    status: str | int | None = None


def controller_time(envelope: Envelope) -> int | None:
    """When slurmctld answered the request for its statistics."""
    return fields.timestamp(decode_object(envelope.statistics, _Answered, "statistics").req_time)


def parse_diag(envelope: Envelope) -> Parsed[Diag]:
    given = msgspec.structs.asdict(decode_object(envelope.statistics, _Stats, "statistics"))
    stats = {name: value for name, field in given.items() if (value := fields.integer(field)) is not None}
    if "server_thread_count" not in stats:
        raise SourceError("slurmrestd's diag has no statistics")
    # From v0.0.39 on, this field holds the mean queue length by mistake.
    if "bf_queue_len_sum" in decode_object(envelope.statistics, dict[str, msgspec.Raw], "statistics"):
        stats.pop("bf_table_size_mean", None)
    if (table_sizes := stats.pop("bf_table_size_sum", None)) is not None and stats.get("bf_cycle_counter"):
        stats["bf_table_size_mean"] = table_sizes // stats["bf_cycle_counter"]
    tables = decode_object(envelope.statistics, DiagTables, "statistics")
    exits = {
        (scheduler, reason): count
        for scheduler, table in (("main", tables.schedule_exit), ("backfill", tables.bf_exit))
        for reason, field in (table or {}).items()
        if (count := fields.integer(field)) is not None
    }
    return Parsed(
        Diag(
            since=fields.timestamp(tables.req_time_start),
            stats=diag.without_undefined(stats),
            exits=exits,
            rpcs=_totals(tables.rpcs_by_message_type),
            user_rpcs=_totals(tables.rpcs_by_user),
        )
    )


def _totals(rpcs: list[Rpc] | None) -> dict[str, RpcTotal]:
    table: dict[str, RpcTotal] = {}
    for rpc in rpcs or ():
        calls, microseconds = fields.integer(rpc.count), fields.integer(rpc.total_time)
        if calls is not None and microseconds is not None:
            name = rpc.message_type or user_name(rpc.user, fields.integer(rpc.user_id))
            diag.add_rpc_total(table, name, RpcTotal(calls, microseconds))
    return table


def parse_ping(envelope: Envelope) -> Parsed[list[Controller]]:
    def build(ping: Ping) -> Controller:
        if isinstance(ping.status, str) and is_auth_failure(ping.status):
            raise PingRefused(f"slurmctld refused the ping: {ping.status[:80]!r}")
        if ping.responding is None and not (ping.pinged or ping.ping):
            raise ValueError("a ping has no result")
        up = (ping.pinged or ping.ping) == "UP" if ping.responding is None else ping.responding
        latency = fields.number(ping.latency)
        mode = ping.mode or ("primary" if ping.primary else "backup")
        return Controller(ping.hostname, mode, up, latency / 1e6 if up and latency is not None else None)

    return decode_rows(rows(envelope.pings or None, "controllers"), Ping, build)
