"""The thread that empties one queue into one sender, in order, and waits while that takes nothing."""

import logging
import random
import re
import threading
from typing import NamedTuple

from otel_slurm.config import Destination
from otel_slurm.export.otlp.destination import attempt
from otel_slurm.export.otlp.hold import EMPTY_REQUEST, Hold
from otel_slurm.export.otlp.metrics import METRICS
from otel_slurm.export.otlp.send_queue import QueueEntry, Screen, SendQueue
from otel_slurm.export.otlp.sender import (
    Accepted,
    DestinationFault,
    Failure,
    Outcome,
    Rejected,
    Retryable,
    Sender,
    remedy_for,
)
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.model.delivery import DestinationStatus
from otel_slurm.state.requests import RequestStore
from otel_slurm.support.text import redact, without_numbers

log = logging.getLogger(__name__)
_FIRST_PAUSE = 1
_LONGEST_PAUSE = 30
_LONGEST_RETRY_AFTER = 3600
_URL_PATH = re.compile(r"(://[^/\s]*)/\S*[^\s:;,]")


class Backoff:
    """Pauses double, up to the interval between readings. A longer Retry-After is honoured."""

    def __init__(self, interval: float) -> None:
        self._longest = min(_LONGEST_PAUSE, interval)
        self._pause: float = _FIRST_PAUSE

    def next_pause(self, retry_after: float | None) -> float:
        pause = min(self._pause, self._longest)
        self._pause = 2 * pause
        jittered = pause * random.uniform(0.8, 1)
        return max(jittered, min(retry_after or 0, _LONGEST_RETRY_AFTER))

    def reset(self) -> None:
        self._pause = _FIRST_PAUSE


class _Pause(NamedTuple):
    seconds: float
    requested: bool = False  # by the destination


class Delivery:
    def __init__(
        self,
        destination: Destination,
        sender: Sender,
        max_bytes: int,
        interval: float,
        store: RequestStore | None = None,
        signal: Signal = METRICS,
        screen: Screen | None = None,
    ) -> None:
        self.destination = destination
        self.signal = signal
        self._name = destination.name if signal is METRICS else f"{destination.name} ({signal.name})"
        self.send_queue = SendQueue(self._name, max_bytes, store, signal, screen)
        self._sender = sender
        self._sender_in_use: Sender | None = None
        self._changing_sender = threading.Lock()
        self._backoff = Backoff(interval)
        self._hold = Hold(interval)
        self._closing = threading.Event()
        self._woken = threading.Event()  # ends a pause
        self._failure: Failure | None = None  # of the last entry that was tried
        self._logged_problem: str | None = None
        self._logged_warning = ""
        self._start_thread()

    def reconfigure(self, destination: Destination, sender: Sender, max_bytes: int, interval: float) -> None:
        """Tries the queue at once with new settings, also after `begin_closing`.

        A request that is under way ends with the old sender.
        """
        with self._changing_sender:
            old, self._sender, self.destination = self._sender, sender, destination
            self._closing.clear()
            self.send_queue.reopen()
            if self._has_ended:
                self._start_thread()
            elif old is not self._sender_in_use:
                old.close()
        self.send_queue.resize(max_bytes)
        self._backoff = Backoff(interval)
        self._hold.interval = interval
        self._woken.set()

    def begin_closing(self) -> None:
        """What is queued gets one more attempt."""
        self._closing.set()
        self._woken.set()
        self.send_queue.close()

    def finish(self, timeout: float) -> None:
        self._thread.join(max(0, timeout))
        if unsent := self.send_queue.backlog():
            log.warning("%s: stopping with %d %s unsent", self._name, unsent, self.signal.counted)

    def status(self) -> DestinationStatus:
        """For the status page. It waits for no lock, and leaves to the log what the page must not show."""
        failure, problem = self._failure, ""
        if isinstance(failure, Rejected):  # the reason may quote the data
            problem = f"it rejected {self.signal.entry}, and the agent's log has its reason"
        elif failure:  # some services have a key in the URL's path
            problem = _URL_PATH.sub(r"\1", redact(failure.reason))
        remedy = remedy_for(failure, self.signal) if failure else ""
        return DestinationStatus(
            self.destination.name, self.signal.counted, self.send_queue.totals(), problem, remedy
        )

    def _start_thread(self) -> None:
        self._has_ended = False
        self._thread = threading.Thread(target=self._run, name=f"otlp-{self.destination.name}", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while True:
            self._empty_queue()
            with self._changing_sender:
                if self._closing.is_set():  # unless a reload has just restored the destination
                    self._sender.close()
                    self._has_ended = True
                    return

    def _empty_queue(self) -> None:
        while entry := self.send_queue.take():
            self._woken.clear()
            is_last_attempt = self._closing.is_set()
            pause = self._deliver(entry)
            if entry.requests:
                self.send_queue.put_back(entry)
            else:
                self.send_queue.settle(entry)
            if pause is None:
                continue
            if is_last_attempt and pause.seconds:
                return
            self._woken.wait(pause.seconds)
            if self._closing.is_set() and pause.requested:
                return  # a last attempt would break the pause

    def _deliver(self, entry: QueueEntry) -> _Pause | None:
        """Sends the entry's requests, up to the first that calls for a pause."""
        if not entry.requests:
            return None
        if self._hold.active and (pause := self._probe()):
            return pause
        while entry.requests:
            outcome = self._send(entry.requests[0])
            if isinstance(outcome, Retryable):
                return self._retry_later(outcome)
            entry.requests.popleft()
            self._backoff.reset()
            if isinstance(outcome, DestinationFault):
                entry.rejected = entry.count
                self._note_fault(outcome)
                return _Pause(self._hold.after_fault(outcome))
            self._hold.release()
            if isinstance(outcome, Rejected):
                entry.rejected = min(entry.count, max(1, outcome.items or entry.count))
                self._note_failure(outcome, f"rejected {self.signal.entry}")
            else:
                self._log_warning(outcome)
        if not entry.rejected:
            self._failure = None
            self._log_problem(None)
        return None

    def _send(self, queued: bytes) -> Outcome:
        try:
            request = self.signal.to_request(queued)
        except Exception as error:
            return Rejected(f"the agent could not encode them ({type(error).__name__}); please report this")
        return self._attempt(request)

    def _attempt(self, request: bytes) -> Outcome:
        with self._changing_sender:
            sender = self._sender_in_use = self._sender
        outcome = attempt(sender, request)
        with self._changing_sender:
            self._sender_in_use = None
            if sender is not self._sender:
                sender.close()
        return outcome

    def _probe(self) -> _Pause | None:
        """None if a request with data is worth trying."""
        outcome = self._attempt(EMPTY_REQUEST)
        if isinstance(outcome, Retryable):
            return self._retry_later(outcome)
        if isinstance(outcome, DestinationFault) and self._hold.is_confirmed_by(outcome):
            self._note_fault(outcome)
            return _Pause(self._backoff.next_pause(None))
        return None

    def _retry_later(self, failure: Retryable) -> _Pause:
        self._note_failure(failure, f"is unreachable, so {self.signal.counted} are queued")
        return _Pause(self._backoff.next_pause(failure.retry_after), requested=bool(failure.retry_after))

    def _note_fault(self, fault: DestinationFault) -> None:
        self._note_failure(fault, f"rejected {self.signal.entry}, so later ones are queued")

    def _note_failure(self, failure: Failure, consequence: str) -> None:
        self._failure = failure
        self._log_problem(f"{consequence}: {failure.reason}")

    def _log_warning(self, outcome: Accepted) -> None:
        kind = without_numbers(outcome.warning)
        if kind and kind != self._logged_warning:
            self._logged_warning = kind
            log.warning("%s accepted %s, and said: %s", self._name, self.signal.entry, outcome.warning)

    def _log_problem(self, problem: str | None) -> None:
        """Logs a problem when it starts and when it ends; the queue counts every case."""
        kind = problem and without_numbers(problem)
        if kind == self._logged_problem:
            return
        self._logged_problem = kind
        if problem:
            log.error("%s %s", self._name, problem)
        else:
            log.info("%s accepts %s again", self._name, self.signal.counted)
