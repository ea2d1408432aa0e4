"""Slurm's raw replies to one reading, as a zip file. docs/recordings.md describes the format."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from otel_slurm.errors import AgentError, ConfigError, NotOffered, SourceError
from otel_slurm.slurm.source import MIB, Query, Reply, Transport

FORMAT_VERSION = 1
MAX_RECORDING_BYTES = 1024 * MIB
_MAX_MANIFEST_BYTES = MIB
_MANIFEST = "manifest.json"

Kind = Literal["commands", "rest"]


class _Version(Struct):
    format: int


class _Entry(Struct):
    request: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    status: int
    stderr: str = ""


class _Manifest(_Version):
    source: Kind
    time: Annotated[float, msgspec.Meta(gt=0, lt=2**40)]
    uid: int
    replies: dict[str, _Entry]
    failures: dict[str, str] = {}


@dataclass
class Recording:
    source: Kind
    time: float
    uid: int  # of who ran the commands, which decides what PrivateData hid
    replies: dict[str, Reply]
    failures: dict[str, str]  # requests that got no reply, such as by a timeout

    def save(self, path: Path) -> None:
        entries = {name: _Entry(r.request, r.status, r.stderr) for name, r in sorted(self.replies.items())}
        manifest = _Manifest(FORMAT_VERSION, self.source, self.time, self.uid, entries, self.failures)
        try:
            with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(_MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
                for name in entries:
                    archive.writestr(_file_name(name, self.source), self.replies[name].body)
        except OSError as error:
            raise AgentError(f"cannot write {path}: {error.strerror}") from None

    @classmethod
    def load(cls, path: str | Path) -> "Recording":
        try:
            with zipfile.ZipFile(path) as archive:
                # zipfile stops at the size that a member declares, so the sum is a true bound.
                too_large = sum(member.file_size for member in archive.infolist()) > MAX_RECORDING_BYTES
                if too_large or archive.getinfo(_MANIFEST).file_size > _MAX_MANIFEST_BYTES:
                    raise ConfigError(f"the recording {path} unpacks to more than the limit of 1 GiB")
                manifest = _read_manifest(archive.read(_MANIFEST), path)
                replies = {
                    name: Reply(
                        e.request, e.status, archive.read(_file_name(name, manifest.source)), e.stderr
                    )
                    for name, e in manifest.replies.items()
                }
        except OSError as error:
            raise ConfigError(f"cannot read the recording {path}: {error.strerror}") from None
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            RuntimeError,
            KeyError,
            msgspec.DecodeError,
        ) as error:
            raise ConfigError(f"{path} is not a recording made by `otel-slurm record`: {error}") from None
        return cls(manifest.source, manifest.time, manifest.uid, replies, manifest.failures)


def _read_manifest(content: bytes, path: str | Path) -> _Manifest:
    version = msgspec.json.decode(content, type=_Version).format
    if version != FORMAT_VERSION:
        raise ConfigError(f"the recording {path} has format {version}; upgrade otel-slurm to read it")
    return msgspec.json.decode(content, type=_Manifest)


def _file_name(name: str, source: Kind) -> str:
    return f"{name}.{'json' if source == 'rest' else 'txt'}"


class Recorder:
    """A transport that keeps what passes through another."""

    def __init__(self, transport: Transport, recording: Recording) -> None:
        self._transport = transport
        self._recording = recording

    def ask(self, name: str, request: tuple[str, ...], query: Query) -> Reply:
        try:
            reply = self._transport.ask(name, request, query)
        except SourceError as error:
            self._recording.failures[name] = str(error)
            raise
        self._recording.replies[name] = reply
        return reply

    def close(self) -> None:
        self._transport.close()


class Replay:
    """A transport that answers from a recording."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def ask(self, name: str, request: tuple[str, ...], query: Query) -> Reply:
        reply = self._recording.replies.get(name)
        if reply is None:
            if name in self._recording.failures:
                raise SourceError(self._recording.failures[name])
            raise NotOffered(f"the recording has no {name}")
        # Only the recorded API version answers, so that finding the version is replayed too.
        if self._recording.source == "rest" and reply.request[0].split("/")[:3] != request[0].split("/")[:3]:
            return Reply(request, 404, b"")
        return reply

    def close(self) -> None:
        pass
