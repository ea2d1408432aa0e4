"""How a backend reaches Slurm: by a command, by HTTP, or from a recording."""

from dataclasses import dataclass
from typing import Protocol

from otel_slurm.slurm.backend import PollContext
from otel_slurm.support.errors import SourceError
from otel_slurm.support.units import MIB


@dataclass(frozen=True)
class Reply:
    request: tuple[str, ...]  # a command's words, or one URL path
    status: int  # of the process, or of HTTP
    body: bytes
    stderr: str = ""

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")


class TimedOut(SourceError):
    remedy = "see whether slurmctld answers `scontrol ping`; if it is only slow, raise timeout"

    def __init__(self, what: str, poll: PollContext) -> None:
        super().__init__(f"{what} gave no answer within the timeout of {poll.timeout:g} s")


class TooLarge(SourceError):
    def __init__(self, what: str, limit: int) -> None:
        super().__init__(f"the reply of {what} is larger than max_reply_mib ({limit // MIB} MiB)")


class Transport(Protocol):
    def ask(self, name: str, request: tuple[str, ...], poll: PollContext) -> Reply:
        """`name` is the stable key under which a recording keeps the reply."""

    def close(self) -> None: ...
