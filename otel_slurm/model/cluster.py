"""What a site has set up: partitions, reservations, licences and Slurm's settings."""

from msgspec import Struct


class Partition(Struct, frozen=True):
    name: str
    state: str | None
    max_time: int | None
    default_time: int | None


class SlurmSettings(Struct, frozen=True, kw_only=True):
    """The little that the agent needs from Slurm's configuration."""

    name: str | None = None
    version: str | None = None
    max_jobs: int | None = None
    min_job_age: int | None = None
    tracks_gpus: bool | None = None
    hidden: frozenset[str] | None = None  # the PrivateData words that apply to the agent's user


class Reservation(Struct, frozen=True):
    name: str
    nodes: int
    start: int | None
    end: int | None


class License(Struct, frozen=True):
    name: str
    total: int
    used: int
    free: int
    reserved: int | None
    remote: bool
