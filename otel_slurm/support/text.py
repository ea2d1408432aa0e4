"""Keeps secrets and control characters out of anything the agent prints."""

import hashlib
import re
import threading
from collections import OrderedDict

_HIDDEN = "[hidden]"
# The tail is optional, so that a long word that is no JWT is passed once and not from each eyJ in it.
_JWT = re.compile(r"eyJ[\w-]{4,}(\.[\w-]{4,}\.[\w-]*)?")
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")
_SHORTEST_SECRET = 4  # hiding "1" or "on" everywhere would only garble messages
_SECRETS_KEPT = 256  # tokens are renewed for months

_secrets: OrderedDict[str, None] = OrderedDict()
_lock = threading.Lock()


def keep_secret(secret: str) -> str:
    """Marks a value so that `redact` hides it from now on."""
    with _lock:
        # A server may quote the credential without its scheme, such as "Bearer".
        for form in (secret, secret.rpartition(" ")[2]):
            if len(form) >= _SHORTEST_SECRET:
                _secrets[form] = None
                _secrets.move_to_end(form)
        while len(_secrets) > _SECRETS_KEPT:
            _secrets.popitem(last=False)
    return secret


def redact(text: str) -> str:
    """Hides the known secrets, any JWT, and any password in a URL."""
    with _lock:
        secrets = sorted(_secrets, key=len, reverse=True)
    for secret in secrets:
        text = text.replace(secret, _HIDDEN)
    text = _JWT.sub(lambda match: _HIDDEN if match[1] else match[0], text)
    return _URL_PASSWORD.sub(f"{_HIDDEN}@", text)


def printable(text: str) -> str:
    """Spells out the characters that a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def one_line(text: str | bytes, limit: int = 300) -> str:
    """Foreign text, such as a server's reply, made safe to quote in a message."""
    if isinstance(text, bytes):
        text = text[:65536].decode(errors="replace")
    line = " ".join(redact(text).split())
    return printable(line if len(line) <= limit else f"{line[:limit]}...")


def without_numbers(message: str) -> str:
    """Takes times and counts out of a message, to tell a new error from the last. An HTTP status stays."""
    return re.sub(r"\d{4,}|(?<!HTTP )(?<!answered )\b\d+", "", message)


def pseudonym(name: str, context: str) -> str:
    """A short digest that tells names apart within one context. It is part of the state's format."""
    return hashlib.blake2s(f"{context}/{name}".encode(errors="replace"), digest_size=3).hexdigest()
