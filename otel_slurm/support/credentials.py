"""Reads secrets from where the settings say they are."""

import base64
import os
import re
import stat
from pathlib import Path

from otel_slurm.support.errors import ConfigError
from otel_slurm.support.text import keep_secret

_LONGEST_SECRET = 64 * 1024
_SHORTEST_UNNAMED_SECRET = 16
_SECRET_HEADER = re.compile("auth|key|token|secret|pass|cookie", re.IGNORECASE)
_SCHEME = re.compile(r"(Authorization\s*[:=]\s*)?(Bearer|Basic)(\s|%20)", re.IGNORECASE)
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*")


def read_secret(setting: str, file: str | None, variable: str | None) -> str:
    """Reads the "token" or "password" from `file`, or else from the environment `variable`."""
    checked = checked_token if setting == "token" else checked_secret
    if file:
        try:
            found = Path(file).stat()
            if not stat.S_ISREG(found.st_mode) or found.st_size > _LONGEST_SECRET:  # a pipe may never end
                raise ConfigError(f"{setting}_file {file} must be a regular file of at most 64 KiB")
            with Path(file).open(encoding="utf-8-sig", errors="replace") as stream:
                return checked(stream.read(_LONGEST_SECRET), f"{setting}_file {file}")
        except OSError as error:
            raise ConfigError(f"cannot read {setting}_file {file}: {error.strerror}") from None
    return checked(read_variable(f"{setting}_env", variable or ""), f"the variable {variable}")


def read_variable(setting: str, variable: str) -> str:
    if variable in os.environ:
        return os.environ[variable]
    if _VARIABLE_NAME.fullmatch(variable):
        raise ConfigError(f"a secret is missing: set the variable {variable}, or change {setting}")
    raise ConfigError(f"{setting} must name a variable that is set")  # it may hold the secret itself


def checked_secret(text: str, origin: str) -> str:
    """Strips a secret, hides it from the log, and refuses one that is empty or not one line of ASCII."""
    secret = keep_secret(text.strip())
    if not secret:
        raise ConfigError(f"{origin} is empty")
    # HTTP libraries quote a header that they refuse, so it must never reach them.
    if not (secret.isascii() and secret.isprintable()):
        raise ConfigError(f"{origin} must be one line of ASCII text")
    return secret


def checked_token(text: str, origin: str) -> str:
    """Checks a secret, and also refuses quotes or a scheme, which a password may have but a token never."""
    token = checked_secret(text, origin)
    if is_quoted(token.removeprefix("export ").removeprefix("SLURM_JWT=")):
        raise ConfigError(f"{origin} has quotes around the token; remove them")
    if scheme := _SCHEME.match(token):
        raise ConfigError(f"{origin} has the word {scheme[2].title()} before the token; give only the token")
    return token


def is_quoted(text: str) -> bool:
    return text.startswith(('"', "'"))


def header_value(name: str, value: str, origin: str) -> str:
    """Strips a header's value, and checks and hides it if it may be a secret.

    A short value counts as a secret only by its header's name, since hiding a tenant such as "slurm" would
    garble the log.
    """
    value = value.strip()
    is_plain = value.isascii() and value.isprintable() and len(value) < _SHORTEST_UNNAMED_SECRET
    return value if is_plain and not _SECRET_HEADER.search(name) else checked_secret(value, origin)


def basic_authorization(username: str, password: str) -> str:
    return keep_secret("Basic " + base64.b64encode(f"{username}:{password}".encode()).decode())
