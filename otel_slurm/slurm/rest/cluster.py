"""Reads slurmrestd's short answers: partitions, reservations, licences, shares and the configuration."""

import math

import msgspec
from msgspec import Struct, field

from otel_slurm.model.accounts import Share
from otel_slurm.model.cluster import License, Partition, Reservation, SlurmSettings
from otel_slurm.model.names import NONE
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats import scheduling
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.slurm.formats.licenses import Layer, join_layers
from otel_slurm.slurm.privacy import private_words
from otel_slurm.slurm.rest import fields
from otel_slurm.slurm.rest.fields import Number, Words, decode_object, decode_rows
from otel_slurm.slurm.rest.replies import Envelope, rows

_FORCED = 0x8000  # a bit beside the count of OverSubscribe
_RESTRICTED = frozenset(("ROOT_ONLY", "REQ_RESV", "RESERVATION_REQUIRED"))


class Defaults(Struct, frozen=True):
    time: Number = None


class Maximums(Struct, frozen=True):
    time: Number = None
    nodes: Number = None
    cpus_per_node: Number = None
    cpus_per_socket: Number = None
    shares: Number = None


class Scheduling(Struct, frozen=True):
    state: Words = None
    exclusive: str | None = None  # from v0.0.45, like the next
    oversubscribe: str | None = None


class Members(Struct, frozen=True):
    configured: str | None = None


class RestPartition(Struct):
    name: str
    nodes: str | Members | None = None
    state: Words = None
    flags: Words = None  # not from v0.0.39 to v0.0.44
    select_type: Words = None
    max_time_limit: Number = None
    default_time_limit: Number = None
    maximum_nodes_per_job: Number = None
    maximum_cpus_per_node: Number = None
    partition: Scheduling = Scheduling()
    maximums: Maximums = Maximums()
    defaults: Defaults = Defaults()


class ReservedCores(Struct):
    node: str
    core: str


class RestReservation(Struct):
    name: str
    node_count: Number = None
    node_list: str | None = None
    start_time: Number = None
    end_time: Number = None
    flags: Words = None
    tres: str | None = None
    licenses: str | None = None
    core_count: Number = None
    core_spec_cnt: Number = None
    core_specializations: list[ReservedCores] | None = None


class RestLicense(Struct, rename="pascal"):
    license_name: str
    total: Number
    used: Number
    free: Number
    reserved: Number = None
    remote: bool = False
    nodes: str | None = None


class FairShare(Struct, frozen=True):
    factor: Number = None
    level: Number = None


class RestShare(Struct):
    name: str
    parent: str | None = None
    partition: str | None = None
    type: Words = None
    shares_normalized: Number = None
    effective_usage: Number = None
    fairshare: FairShare = FairShare()


class Shares(Struct):
    shares: list[msgspec.Raw] | None = None


class Conf(Struct, rename="pascal"):
    max_job_count: Number = None
    min_job_age: Number = None
    private_data: Words = None
    scron_parameters: Words = None
    select_type: str | None = None
    select_type_parameters: Words = None
    tres: Words = field(name="AccountingStorageTRES", default=None)


def parse_partitions(envelope: Envelope) -> Parsed[list[Partition]]:
    return decode_rows(rows(envelope.partitions, "partitions"), RestPartition, _partition)


def _partition(pool: RestPartition) -> Partition:
    state = fields.words(pool.state or pool.partition.state)  # v0.0.39 has neither
    flags = {flag.upper() for flag in fields.words(pool.flags)}
    exclusive, jobs_per_cpu, forced = _sharing(pool)
    most = pool.maximums
    return Partition(
        pool.name,
        state=state[0].lower() if state else None,
        max_time=fields.minutes(pool.max_time_limit or most.time),
        default_time=fields.minutes(pool.default_time_limit or pool.defaults.time),
        restricted=bool(flags & _RESTRICTED),
        exclusive=exclusive or ("user" if "EXCLUSIVE_USER" in flags else ""),
        jobs_per_cpu=jobs_per_cpu,
        forces_sharing=forced,
        max_nodes=fields.integer(most.nodes or pool.maximum_nodes_per_job),
        max_cpus_per_node=fields.integer(most.cpus_per_node or pool.maximum_cpus_per_node),
        max_cpus_per_socket=fields.integer(most.cpus_per_socket),
        counts_memory=scheduling.counts_memory(fields.words(pool.select_type)),
        whole_blocks=pool.partition.exclusive == "TOPO",
        sharing_known=pool.partition.oversubscribe is not None or most.shares is not None,
        node_list=(pool.nodes.configured if isinstance(pool.nodes, Members) else pool.nodes) or "",
    )


def _sharing(pool: RestPartition) -> tuple[str, int, bool]:
    """What is exclusive, the jobs that a CPU may have, and whether that is forced."""
    if pool.partition.oversubscribe is not None:  # `shares` is then always 0
        exclusive = scheduling.exclusivity(pool.partition.exclusive or "")
        return exclusive, *scheduling.oversubscription(pool.partition.oversubscribe)
    shares = fields.integer(pool.maximums.shares)
    if not shares:
        return "node" if shares == 0 else "", 1, False
    return "", max(1, shares & ~_FORCED), bool(shares & _FORCED)


def parse_reservations(envelope: Envelope) -> Parsed[list[Reservation]]:
    return decode_rows(rows(envelope.reservations, "reservations"), RestReservation, _reservation)


def _reservation(item: RestReservation) -> Reservation:
    parts = tuple((part.node, scheduling.count_cores(part.core)) for part in item.core_specializations or ())
    gpus = scheduling.reserved_gpus(item.tres or "")
    only_sum = not parts and bool(fields.integer(item.core_spec_cnt))  # v0.0.38
    if only_sum:
        hosts = expand_hosts(item.node_list or "")
        cores = fields.required(item.core_count, "core_count")
        parts = tuple((host, math.ceil(cores / len(hosts))) for host in hosts)
    return Reservation(
        item.name,
        nodes=fields.integer(item.node_count) or 0,
        start=fields.timestamp(item.start_time),
        end=fields.timestamp(item.end_time),
        node_list=item.node_list or "",
        parts=parts,
        gpus=gpus,
        uneven=(only_sum or gpus > 0) and len(parts) > 1,
        floating="TIME_FLOAT" in fields.words(item.flags),
        has_licenses=bool(item.licenses),
    )


def parse_licenses(envelope: Envelope) -> Parsed[list[License]]:
    def build(item: RestLicense) -> Layer:
        total, free, reserved = map(fields.integer, (item.total, item.free, item.reserved))
        used = fields.required(item.used, "Used")
        return Layer(
            License(item.license_name, total, used, free, reserved, item.remote), item.nodes or "", None
        )

    return join_layers(decode_rows(rows(envelope.licenses, "licenses"), RestLicense, build))


def parse_shares(envelope: Envelope) -> Parsed[list[Share]]:
    def rounded(given: Number) -> float | None:
        value = fields.number(given)
        return None if value is None else round(value, 6)  # as sshare prints it

    def build(share: RestShare) -> Share:
        is_user = "USER" in fields.words(share.type)
        factor = rounded(share.fairshare.factor)
        return Share(
            account=(share.parent or NONE) if is_user else share.name,
            parent=share.parent or NONE,
            user=share.name if is_user else None,
            partition=share.partition or None,
            share=rounded(share.shares_normalized),
            usage=rounded(share.effective_usage),
            level=rounded(share.fairshare.level) if share.parent else None,
            factor=factor if is_user else factor or None,  # under Fair Tree an account has none, given as 0
        )

    return decode_rows(
        rows(decode_object(envelope.shares, Shares, "shares").shares, "shares"), RestShare, build
    )


def with_conf(site: SlurmSettings, envelope: Envelope) -> SlurmSettings:
    conf = decode_object(envelope.slurm_conf, Conf, "configuration")
    return msgspec.structs.replace(
        site,
        max_jobs=fields.integer(conf.max_job_count),
        min_job_age=fields.integer(conf.min_job_age),
        tracks_gpus=None if conf.tres is None else "gres/gpu" in fields.words(conf.tres),
        has_scrontab=None
        if conf.scron_parameters is None
        else "enable" in ",".join(fields.words(conf.scron_parameters)).lower(),
        private_data=None
        if conf.private_data is None
        else private_words(",".join(fields.words(conf.private_data))),
        whole_nodes=scheduling.gives_whole_nodes(conf.select_type),
        counts_memory=scheduling.counts_memory(fields.words(conf.select_type_parameters)),
    )
