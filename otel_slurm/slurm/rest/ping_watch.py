"""Tells a frozen slurmctld from a frozen slurmrestd. Both let a ping time out."""

from collections.abc import Callable, Sequence

from otel_slurm.model.scheduler import Controller
from otel_slurm.slurm.backend import Parsed, PollContext
from otel_slurm.slurm.rest.api import Api
from otel_slurm.slurm.silence import all_down, controller_answered
from otel_slurm.slurm.transport import TimedOut, Transport
from otel_slurm.support.errors import SourceError

_NO_SUCH_PATH = "/slurm/is-slurmrestd-there"  # slurmrestd refuses it without asking the controller
_PROBE_TIMEOUT = 2  # comes after the reading's timeout, and fits into the time that the poller adds to that
# Until then slurmrestd has 20 threads. Since, one reading can leave all of them waiting for the controller.
_FEW_THREADS_SINCE = "25.05"
_DOUBT = (
    "the controller counts as down, but slurmrestd is silent too and may be the cause; try `scontrol ping`"
)

Ping = Callable[[PollContext], Parsed[list[Controller]]]


class PingWatch:
    def __init__(self, transport: Transport, api: Api) -> None:
        self._api = api
        self._transport = transport
        self._controllers: Sequence[Controller] = ()  # of the last answer
        self._frozen = False

    def ping(self, poll: PollContext, ask: Ping) -> Parsed[list[Controller]]:
        was_frozen, self._frozen = self._frozen, False
        try:
            parsed = ask(poll)
        except TimedOut:
            if controller_answered(poll):
                raise
            # Once is enough, as the requests that wait use up slurmrestd's threads in time.
            self._frozen = was_frozen or self._slurmrestd_answers()
            if self._frozen:
                return Parsed(all_down(self._controllers))
            if (self._api.release.release or "") >= _FEW_THREADS_SINCE:
                return Parsed(all_down(self._controllers), {"slurmrestd_silent": _DOUBT})
            raise
        self._controllers = parsed.value
        return parsed

    def _slurmrestd_answers(self) -> bool:
        try:
            return self._transport.ask("probe", (_NO_SUCH_PATH,), PollContext(_PROBE_TIMEOUT)).status == 404
        except SourceError:
            return False
