"""The JWT for slurmrestd, renewed without a restart."""

import base64
import json
import logging
import threading
from typing import Any

from otel_slurm.config import Rest
from otel_slurm.config.secret_variables import environment_without_secrets
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.failures import TokenProblem
from otel_slurm.slurm.processes import Processes
from otel_slurm.slurm.transport import TooLarge
from otel_slurm.support.credentials import checked_secret, checked_token, read_secret
from otel_slurm.support.errors import ConfigError, SourceError

log = logging.getLogger(__name__)

_RENEW_EARLY = 60
_LONGEST_OUTPUT = 64 * 1024


class Token:
    def __init__(self, settings: Rest) -> None:
        self._settings = settings
        self._processes = Processes(_LONGEST_OUTPUT)
        self._lock = threading.Lock()
        self._from_command: str | None = None
        self._distrusted = False
        self._ran_for: float | None = None  # the reading
        self._failure: str | None = None
        if not settings.token_command:
            self._stored()  # a missing token is a mistake in the settings: say so at the start

    def get(self, poll: PollContext) -> str:
        if not self._settings.token_command:
            try:
                return self._stored()
            except ConfigError as error:
                raise TokenProblem(str(error)) from None
        with self._lock:
            due = (
                not self._from_command
                or self._distrusted
                or expires_before(self._from_command, poll.now + _RENEW_EARLY)
            )
            if due and self._ran_for != poll.began:
                self._ran_for = poll.began
                self._renew(poll)
            if not self._from_command:
                raise TokenProblem(self._failure)
            return self._from_command

    def distrust(self, token: str) -> None:
        with self._lock:
            self._distrusted |= self._from_command == token

    def close(self) -> None:
        self._processes.close()

    def _stored(self) -> str:
        return _bare(read_secret("token", self._settings.token_file, self._settings.token_env))

    def _renew(self, poll: PollContext) -> None:
        try:
            self._from_command, self._distrusted, self._failure = self._run_command(poll), False, None
        except (ConfigError, SourceError) as error:
            # `scontrol token` fails while the controller is down, which the old token can still show.
            if self._from_command and expires_before(self._from_command, poll.now):
                self._from_command = None
            if self._from_command and not self._failure:
                log.warning("cannot renew the token, so the old one stays in use: %s", error)
            self._failure = str(error)

    def _run_command(self, poll: PollContext) -> str:
        command = tuple(self._settings.token_command)
        try:
            reply = self._processes.run(command[0], command, poll, environment_without_secrets())
        except TooLarge:
            raise TokenProblem(f"the token_command {command[0]} printed more than 64 KiB") from None
        if reply.status != 0:
            # What it printed is not quoted, as that may be the token.
            raise TokenProblem(f"the token_command {command[0]} failed with status {reply.status}")
        return _bare(checked_token(reply.text, "the output of token_command"))


def _bare(token: str) -> str:
    """The token without a variable's name before it. `scontrol token` prints SLURM_JWT=..."""
    return checked_secret(token.removeprefix("export ").removeprefix("SLURM_JWT="), "the token")


def claims(token: str) -> dict[str, Any]:
    try:
        found = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (ValueError, IndexError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def expires_before(token: str, moment: float) -> bool:
    """Whether the token expires before a moment.

    `moment` is on the clock of the controller, which judges the token.
    """
    expiry = claims(token).get("exp")
    return isinstance(expiry, int | float) and expiry < moment
