"""Tells a frozen slurmctld from a frozen slurmrestd. Both let a ping time out."""

from collections.abc import Callable, Sequence

from otel_slurm.model.scheduler import Controller
from otel_slurm.slurm.backend import Parsed, PollContext
from otel_slurm.slurm.silence import all_down, controller_answered
from otel_slurm.slurm.transport import TimedOut, Transport
from otel_slurm.support.errors import SourceError

_NO_SUCH_PATH = "/slurm/is-slurmrestd-there"  # slurmrestd refuses it without asking the controller
_PROBE_TIMEOUT = 2  # comes after the reading's timeout, and fits into the time that the poller adds to that

Ping = Callable[[PollContext], Parsed[list[Controller]]]


class PingWatch:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._controllers: Sequence[Controller] = ()  # of the last answer
        self._frozen = False

    def ping(self, poll: PollContext, ask: Ping) -> Parsed[list[Controller]]:
        was_frozen, self._frozen = self._frozen, False
        try:
            parsed = ask(poll)
        except TimedOut:
            # The requests that wait for a frozen controller use up slurmrestd's threads in time.
            self._frozen = not controller_answered(poll) and (was_frozen or self._slurmrestd_answers())
            if not self._frozen:
                raise
            return Parsed(all_down(self._controllers))
        self._controllers = parsed.value
        return parsed

    def _slurmrestd_answers(self) -> bool:
        try:
            return self._transport.ask("probe", (_NO_SUCH_PATH,), PollContext(_PROBE_TIMEOUT)).status == 404
        except SourceError:
            return False
