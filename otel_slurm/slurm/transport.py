"""How a backend reaches Slurm: by a command, by HTTP, or from a recording."""

import io
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from otel_slurm.slurm.backend import PollContext
from otel_slurm.support.errors import SourceError
from otel_slurm.support.units import MIB


class Output(Protocol):
    """What a command prints: a whole Reply, or a Stream that is still arriving."""

    @property
    def request(self) -> tuple[str, ...]: ...

    def chunks(self) -> Iterator[bytes]: ...


@dataclass(frozen=True)
class Reply:
    request: tuple[str, ...]  # a command's words, or one URL path
    status: int  # of the process, or of HTTP
    body: bytes
    stderr: str = ""

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def chunks(self) -> Generator[bytes, None, "Reply"]:
        """The body as a Stream would give it. Pieces of a megabyte keep a parser's copies small."""
        for start in range(0, len(self.body), MIB):
            yield self.body[start : start + MIB]
        return self


@dataclass(frozen=True)
class Stream:
    """A command's output while it arrives. It can be read once.

    `pieces` ends by returning the Reply, whose body may be only the start of the output.
    """

    request: tuple[str, ...]
    pieces: Generator[bytes, None, Reply]

    def chunks(self) -> Iterator[bytes]:
        return self.pieces

    def whole(self) -> Reply:
        body = io.BytesIO()
        while True:
            try:
                body.write(next(self.pieces))
            except StopIteration as end:
                reply: Reply = end.value
                return replace(reply, body=body.getvalue())


class TimedOut(SourceError):
    remedy = "see whether slurmctld answers `scontrol ping`; if it is only slow, raise timeout"

    def __init__(self, what: str, poll: PollContext) -> None:
        super().__init__(f"{what} gave no answer within the timeout of {poll.timeout:g} s")


class TooLarge(SourceError):
    def __init__(self, what: str, limit: int) -> None:
        super().__init__(f"the reply of {what} is larger than max_reply_mib ({limit // MIB} MiB)")


class Transport(Protocol):
    def ask(self, name: str, request: tuple[str, ...], poll: PollContext) -> Reply:
        """Sends a request, and gives the reply.

        `name` is the stable key under which a recording keeps the reply.
        """

    def stream(self, name: str, request: tuple[str, ...], poll: PollContext) -> Stream:
        """Like `ask`, for output that is too large to hold. By default it arrives whole all the same."""
        reply = self.ask(name, request, poll)
        return Stream(reply.request, reply.chunks())

    def close(self) -> None: ...
