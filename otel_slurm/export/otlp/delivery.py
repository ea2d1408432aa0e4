"""The thread that empties one queue into one sender, in order, and retries while that is unreachable."""

import logging
import threading

from otel_slurm.config import Destination
from otel_slurm.export.otlp.destination import attempt
from otel_slurm.export.otlp.queue import QueuedReading, SendQueue
from otel_slurm.export.otlp.retry import Backoff
from otel_slurm.export.otlp.sender import Rejected, Retryable, Sender
from otel_slurm.state.requests import RequestStore
from otel_slurm.support.text import without_numbers

log = logging.getLogger(__name__)


class Delivery:
    def __init__(
        self,
        destination: Destination,
        sender: Sender,
        max_bytes: int,
        interval: float,
        store: RequestStore | None = None,
    ) -> None:
        self.destination = destination
        self.queue = SendQueue(destination.name, max_bytes, store)
        self._sender = sender
        self._backoff = Backoff(interval)
        self._closing = threading.Event()
        self._logged_problem: str | None = None
        self._thread = threading.Thread(target=self._run, name=f"otlp-{destination.name}", daemon=True)
        self._thread.start()

    def begin_closing(self) -> None:
        """What is queued gets one more attempt."""
        self._closing.set()
        self.queue.close()

    def finish(self, timeout: float) -> None:
        self._thread.join(max(0, timeout))
        if unsent := self.queue.backlog():
            log.warning("%s: stopping with %d readings unsent", self.destination.name, unsent)

    def _run(self) -> None:
        while reading := self.queue.take():
            is_last_attempt = self._closing.is_set()
            failure = self._send(reading)
            if failure is None:
                self.queue.settle(reading)
                self._backoff.reset()
                self._log_problem(reading.rejection and f"rejected a reading: {reading.rejection}")
                continue
            self.queue.put_back(reading)
            self._log_problem(f"is unreachable, so readings are queued: {failure.reason}")
            if is_last_attempt:
                return
            closed_meanwhile = self._closing.wait(self._backoff.next_pause(failure.retry_after))
            if closed_meanwhile and failure.retry_after:
                return  # the destination asked for a pause, and a last attempt would break it

    def _send(self, reading: QueuedReading) -> Retryable | None:
        """Sends the reading's requests, up to the first that has to be tried again."""
        while reading.requests:
            outcome = attempt(self._sender, reading.requests[0])
            if isinstance(outcome, Retryable):
                return outcome
            if isinstance(outcome, Rejected):
                reading.rejection = outcome.reason
            elif outcome.warning:
                log.info("%s accepted a reading, and said: %s", self.destination.name, outcome.warning)
            reading.requests.popleft()
        return None

    def _log_problem(self, problem: str | None) -> None:
        """Logs a problem when it starts and when it ends; slurm.agent.exports counts every case."""
        kind = problem and without_numbers(problem)
        if kind == self._logged_problem:
            return
        self._logged_problem = kind
        if problem:
            log.error("%s %s", self.destination.name, problem)
        else:
            log.info("%s accepts readings again", self.destination.name)
