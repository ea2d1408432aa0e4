"""The transports that write a recording, and that play one."""

from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.slurm.transport import Reply, Transport
from otel_slurm.support.errors import NotOffered, SourceError
from otel_slurm.support.text import one_line


class Recorder(Transport):
    """A transport that keeps what passes through another."""

    def __init__(self, transport: Transport, recording: Recording) -> None:
        self._transport = transport
        self._recording = recording

    def ask(self, name: str, request: tuple[str, ...], poll: PollContext) -> Reply:
        try:
            reply = self._transport.ask(name, request, poll)
        except SourceError as error:
            self._recording.failures[name] = str(error)
            self._recording.replies.pop(name, None)  # only the last outcome of a name is kept
            raise
        self._recording.failures.pop(name, None)
        self._recording.replies[name] = reply
        return reply

    def close(self) -> None:
        self._transport.close()


class Replay(Transport):
    """A transport that answers from a recording."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def ask(self, name: str, request: tuple[str, ...], poll: PollContext) -> Reply:
        reply = self._recording.replies.get(name)
        if reply is None:
            if name in self._recording.failures:
                raise SourceError(one_line(self._recording.failures[name], 500))
            raise NotOffered(f"the recording has no {name}")
        # Only the recorded API version answers, so that finding the version is replayed too.
        if self._recording.source == "rest" and reply.request[0].split("/")[:3] != request[0].split("/")[:3]:
            return Reply(request, 404, b"")
        return reply

    def close(self) -> None:
        pass
