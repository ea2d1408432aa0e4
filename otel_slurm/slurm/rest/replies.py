"""Tells a good reply of slurmrestd from the many forms of a bad one."""

import re

import msgspec
from msgspec import Struct, field

from otel_slurm.slurm.failures import TokenProblem, cause_of
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError
from otel_slurm.support.text import one_line

_AUTH_WORDS = re.compile(r"authenticat|token|jwt|credential", re.IGNORECASE)
_OTHER_CAUSE = re.compile(r"Unable to contact slurm controller|permission denied|Too wide", re.IGNORECASE)
_NOTHING_FOUND = 9003
# slurmrestd answers these with a list even if it is empty, so "no content" is somebody else's answer.
_NEVER_WITHOUT_CONTENT = re.compile(r"/slurm/[^/]+/(jobs|nodes|partitions)")
# Strings are matched too, so that an account "infra" is left alone.
_STRING_OR_NON_FINITE = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*"?)|-?\b(?:inf(?:inity)?|nan)\b', re.IGNORECASE)


class AuthError(TokenProblem):
    def __init__(self, detail: str) -> None:
        super().__init__(f"the token is bad or expired: {detail}")


class TokenOrDaemon(TokenProblem):
    """Before 24.11 the two causes look the same."""

    def __init__(self, detail: str) -> None:
        super().__init__(f"the token is bad or expired, or a Slurm daemon is down: {detail}")


class NoSuchPath(SourceError):
    pass


class GaveUpWaiting(SourceError):
    """A proxy timed out on slurmrestd, or slurmrestd on the controller."""


class Problem(Struct):
    error: str | None = None
    description: str | None = None
    error_number: int | None = None


class Release(Struct):
    release: str | None = None
    cluster: str | None = None


class Meta(Struct):
    slurm: Release | None = None
    old_slurm: Release | None = field(name="Slurm", default=None)


class Envelope(Struct):
    """Every reply, with the lists of records left undecoded until their rows are wanted."""

    meta: Meta | None = None
    errors: list[Problem] | None = None
    jobs: list[msgspec.Raw] | None = None
    nodes: list[msgspec.Raw] | None = None
    partitions: list[msgspec.Raw] | None = None
    reservations: list[msgspec.Raw] | None = None
    licenses: list[msgspec.Raw] | None = None
    pings: list[msgspec.Raw] | None = None
    associations: list[msgspec.Raw] | None = None
    qos: list[msgspec.Raw] | None = None
    old_qos: list[msgspec.Raw] | None = field(name="QOS", default=None)
    clusters: list[msgspec.Raw] | None = None
    users: list[msgspec.Raw] | None = None
    tres: list[msgspec.Raw] | None = field(name="TRES", default=None)
    shares: msgspec.Raw = msgspec.Raw(b"null")
    statistics: msgspec.Raw = msgspec.Raw(b"null")
    slurm_conf: msgspec.Raw = msgspec.Raw(b"null")
    slurmdbd_conf: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def release(self) -> Release:
        return (self.meta and (self.meta.slurm or self.meta.old_slurm)) or Release()


def rows(found: list[msgspec.Raw] | None, what: str) -> list[msgspec.Raw]:
    if found is None:
        raise SourceError(f"the reply of slurmrestd has no list of {what}")
    return found


def without_non_finite(text: str) -> str:
    """Some releases print a bare inf or nan, which is not JSON."""
    return _STRING_OR_NON_FINITE.sub(lambda match: match[1] or "null", text)


def open_reply(reply: Reply) -> Envelope:
    if reply.status == 204 and not _NEVER_WITHOUT_CONTENT.match(reply.request[0]):
        return Envelope(jobs=[], reservations=[], licenses=[], associations=[], qos=[])
    envelope = _decode(reply)
    problems = [p for p in (envelope and envelope.errors) or [] if p.error_number != _NOTHING_FOUND]
    if envelope and reply.status == 200 and not problems:
        return envelope
    raise _failure(
        reply, "; ".join(": ".join(filter(None, (p.description, p.error))) for p in problems), envelope
    )


def _failure(reply: Reply, errors: str, envelope: Envelope | None) -> SourceError:
    status, said = reply.status, one_line(errors or reply.body, 200)
    answer = f"slurmrestd answered {status} to {reply.request[0].partition('?')[0]}"
    if status in (301, 302, 303, 307, 308):
        return SourceError(f"{answer}, a redirect, which is not followed; set the url to where it leads")
    if status == 200 and not envelope:
        return SourceError(f"{answer}, but not with its JSON: {said or 'no content'}")
    answer += f": {said or 'no content'}"
    if status == 404:
        return NoSuchPath(answer)
    if status == 504:
        return GaveUpWaiting(answer)
    if _AUTH_WORDS.search(errors or ("" if envelope else said)):
        return AuthError(answer)
    if _OTHER_CAUSE.search(errors):
        return cause_of(errors)(answer)
    if status in (401, 403, 511):
        return AuthError(answer)
    return TokenOrDaemon(answer) if status == 500 else SourceError(answer)


def is_auth_failure(text: str) -> bool:
    return _AUTH_WORDS.search(text) is not None


def _decode(reply: Reply) -> Envelope | None:
    """Decodes a reply. None if it is not slurmrestd's JSON."""
    text = reply.text
    try:
        return msgspec.json.decode(text, type=Envelope)
    except (msgspec.DecodeError, RecursionError):
        pass  # looking for inf takes longer than decoding, so only a reply that fails is searched
    try:
        return msgspec.json.decode(without_non_finite(text), type=Envelope)
    except (msgspec.DecodeError, RecursionError):
        return None
