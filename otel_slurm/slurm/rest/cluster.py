"""Reads slurmrestd's short answers: partitions, reservations, licences, shares and the configuration."""

import msgspec
from msgspec import Struct, field

from otel_slurm.model.accounts import Share
from otel_slurm.model.cluster import License, Partition, Reservation, SlurmSettings
from otel_slurm.model.names import NONE
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.rest import fields
from otel_slurm.slurm.rest.fields import Number, Words, decode_object, decode_rows
from otel_slurm.slurm.rest.replies import Envelope, rows


class Time(Struct, frozen=True):
    time: Number = None


class State(Struct, frozen=True):
    state: Words = None


class RestPartition(Struct):
    name: str
    state: Words = None
    max_time_limit: Number = None
    default_time_limit: Number = None
    partition: State = State()
    maximums: Time = Time()
    defaults: Time = Time()


class RestReservation(Struct):
    name: str
    node_count: Number = None
    start_time: Number = None
    end_time: Number = None


class RestLicense(Struct, rename="pascal"):
    license_name: str
    total: Number
    used: Number
    free: Number
    reserved: Number = None
    remote: bool = False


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
    tres: Words = field(name="AccountingStorageTRES", default=None)


def parse_partitions(envelope: Envelope) -> Parsed[list[Partition]]:
    def build(pool: RestPartition) -> Partition:
        state = fields.words(pool.state or pool.partition.state)  # v0.0.39 has neither
        return Partition(
            pool.name,
            state[0].lower() if state else None,
            fields.minutes(pool.max_time_limit or pool.maximums.time),
            fields.minutes(pool.default_time_limit or pool.defaults.time),
        )

    return decode_rows(rows(envelope.partitions, "partitions"), RestPartition, build)


def parse_reservations(envelope: Envelope) -> Parsed[list[Reservation]]:
    def build(reservation: RestReservation) -> Reservation:
        times = map(fields.timestamp, (reservation.start_time, reservation.end_time))
        return Reservation(reservation.name, fields.integer(reservation.node_count) or 0, *times)

    return decode_rows(rows(envelope.reservations, "reservations"), RestReservation, build)


def parse_licenses(envelope: Envelope) -> Parsed[list[License]]:
    def build(item: RestLicense) -> License:
        total, used, free = (fields.required(n, "a count") for n in (item.total, item.used, item.free))
        return License(item.license_name, total, used, free, fields.integer(item.reserved), item.remote)

    return decode_rows(rows(envelope.licenses, "licenses"), RestLicense, build)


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
    )
