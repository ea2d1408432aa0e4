"""The JWT for slurmrestd, renewed without a restart."""

import base64
import json
import threading
import time
from typing import Any

from otel_slurm.config import Rest
from otel_slurm.credentials import checked_secret, read_secret
from otel_slurm.errors import ConfigError, SourceError
from otel_slurm.slurm.processes import Processes
from otel_slurm.slurm.source import MIB, Query

_RENEW_EARLY = 60


class Token:
    def __init__(self, settings: Rest) -> None:
        self._settings = settings
        self._processes = Processes(MIB)
        self._lock = threading.Lock()
        self._from_command: str | None = None
        if not settings.token_command:
            self._stored()  # a missing token is a mistake in the settings: say so at the start

    def get(self, query: Query) -> str:
        try:
            if not self._settings.token_command:
                return self._stored()
            with self._lock:
                if self._from_command is None or expires_within(self._from_command, _RENEW_EARLY):
                    self._from_command = self._run_command(query)
                return self._from_command
        except ConfigError as error:
            raise SourceError(str(error)) from None

    def distrust(self, token: str) -> None:
        with self._lock:
            if self._from_command == token:
                self._from_command = None

    def close(self) -> None:
        self._processes.close()

    def _stored(self) -> str:
        return _bare(read_secret("token", self._settings.token_file, self._settings.token_env))

    def _run_command(self, query: Query) -> str:
        command = tuple(self._settings.token_command)
        reply = self._processes.run(command[0], command, query, None)
        if reply.status != 0:
            # What it printed is not quoted, as that may be the token.
            raise SourceError(f"the token_command {command[0]} failed with status {reply.status}")
        return _bare(checked_secret(reply.text, "the output of token_command"))


def _bare(token: str) -> str:
    """`scontrol token` prints SLURM_JWT=..."""
    return checked_secret(token.removeprefix("export ").removeprefix("SLURM_JWT="), "the token")


def claims(token: str) -> dict[str, Any]:
    try:
        found = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (ValueError, IndexError):
        return {}
    return found if isinstance(found, dict) else {}


def expires_within(token: str, seconds: float) -> bool:
    expiry = claims(token).get("exp")
    return isinstance(expiry, int | float) and expiry < time.time() + seconds
