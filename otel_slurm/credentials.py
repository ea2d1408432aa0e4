"""Reads secrets from where the settings say they are."""

import base64
import os
from pathlib import Path

from otel_slurm.errors import ConfigError
from otel_slurm.text import keep_secret

_LONGEST_SECRET = 64 * 1024


def read_secret(setting: str, file: str | None, variable: str | None) -> str:
    """The secret in `file`, or else in the environment `variable`. Call it again to renew."""
    if file:
        try:
            with Path(file).open(encoding="utf-8-sig", errors="replace") as stream:
                return checked_secret(stream.read(_LONGEST_SECRET), f"{setting}_file {file}")
        except OSError as error:
            raise ConfigError(f"cannot read {setting}_file {file}: {error.strerror}") from None
    if variable is None or variable not in os.environ:
        raise ConfigError(f"no {setting}: set the variable {variable}, or name a {setting}_file")
    return checked_secret(os.environ[variable], f"the variable {variable}")


def checked_secret(text: str, origin: str) -> str:
    secret = keep_secret(text.strip())
    if not secret:
        raise ConfigError(f"{origin} is empty")
    # HTTP libraries quote a header that they refuse, so it must never reach them.
    if not (secret.isascii() and secret.isprintable()):
        raise ConfigError(f"{origin} must be one line of ASCII text")
    return secret


def basic_authorization(username: str, password: str) -> str:
    return keep_secret("Basic " + base64.b64encode(f"{username}:{password}".encode()).decode())
