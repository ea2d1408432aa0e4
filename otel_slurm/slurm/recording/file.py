"""Slurm's raw replies to one reading, as a zip file. CONTRIBUTING.md describes the format."""

import io
import re
import stat
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from otel_slurm.slurm.recording.upgrade import upgraded
from otel_slurm.slurm.transport import Reply, TooLarge
from otel_slurm.support.errors import AgentError, ConfigError
from otel_slurm.support.text import one_line
from otel_slurm.support.units import MIB

FORMAT_VERSION = 1
MAX_RECORDING_BYTES = 1024 * MIB
_MAX_MANIFEST_BYTES = MIB
_MAX_LISTING_BYTES = MIB
_MANIFEST = "manifest.json"
# What zipfile and msgspec raise for a damaged file.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
    msgspec.DecodeError,
)
# A replay goes by these: the API version in a path, and the delimiters that squeue was given.
_REST_PATH = re.compile(r"/slurm(db)?/v0\.0\.\d+/.+")
_SQUEUE_FORMAT = re.compile(r"[\w-]+:0[^,]+(,[\w-]+:0[^,]+)+")

Kind = Literal["commands", "rest"]


class _Version(Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _Entry(Struct):
    request: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    status: int
    stderr: str = ""


class _Manifest(_Version):
    source: Kind
    time: Annotated[float, msgspec.Meta(gt=0, lt=2**40)]
    uid: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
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
        files = {_MANIFEST: msgspec.json.format(msgspec.json.encode(manifest))}
        files |= {_file_name(name, self.source): self.replies[name].body for name in entries}
        if sum(map(len, files.values())) > MAX_RECORDING_BYTES:
            raise AgentError(f"cannot write {path}: the replies are larger than the limit of 1 GiB")
        try:
            _write_new(path, files)
        except OSError as error:
            raise AgentError(f"cannot write {path}: {error.strerror}") from None

    @classmethod
    def load(cls, path: str | Path, max_reply_bytes: int = MAX_RECORDING_BYTES) -> "Recording":
        """Reads a recording.

        A larger reply is not unpacked: it becomes the failure that it would have been live.
        """
        try:
            if not stat.S_ISREG(Path(path).stat().st_mode):
                raise ConfigError(f"cannot read the recording {path}: it is not a file")
            with _GuardedFile(path) as stream, zipfile.ZipFile(stream) as archive:
                stream.listed = True
                if sum(member.file_size for member in archive.infolist()) > MAX_RECORDING_BYTES:
                    raise ConfigError(f"the recording {path} unpacks to more than the limit of 1 GiB")
                manifest = _read_manifest(archive, path)
                replies = {}
                for name, entry in manifest.replies.items():
                    member = _member(archive, _file_name(name, manifest.source))
                    if member.file_size > max_reply_bytes:
                        manifest.failures[name] = str(TooLarge(entry.request[0], max_reply_bytes))
                    else:
                        replies[name] = Reply(
                            entry.request, entry.status, _read(archive, member), entry.stderr
                        )
        except ConfigError:
            raise
        except OSError as error:
            raise ConfigError(f"cannot read the recording {path}: {error.strerror}") from None
        except _DAMAGE as error:
            why = one_line(str(error)) or "it is cut short"
            raise ConfigError(f"{path} is not a recording made by `otel-slurm record`: {why}") from None
        replies, failures = upgraded(replies, manifest.failures)
        return cls(manifest.source, manifest.time, manifest.uid, replies, failures)


def _write_new(path: Path, files: dict[str, bytes]) -> None:
    stream = path.open("xb")
    try:
        with stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    except BaseException:
        path.unlink(missing_ok=True)
        raise


class _GuardedFile(io.FileIO):
    """zipfile reads the list of members at once, whatever its size, and makes an object of each."""

    listed = False

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.listed and size is not None and size > _MAX_LISTING_BYTES:
            raise ValueError("it has too many members")
        return super().read(size)


def _member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    try:
        return archive.getinfo(name)
    except KeyError:
        raise ValueError(f"it has no {name}") from None


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Unpacks no more than the size that the member declares."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others know no bound
        raise ValueError(f"{member.filename} is compressed by another method than deflate")
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)


def _read_manifest(archive: zipfile.ZipFile, path: str | Path) -> _Manifest:
    member = _member(archive, _MANIFEST)
    if member.file_size > _MAX_MANIFEST_BYTES:
        raise ValueError(f"{_MANIFEST} is too large")
    content = _read(archive, member)
    version = msgspec.json.decode(content, type=_Version).format
    if version > FORMAT_VERSION:
        raise ConfigError(f"the recording {path} has format {version}; upgrade otel-slurm to read it")
    manifest = msgspec.json.decode(content, type=_Manifest)
    for name, entry in manifest.replies.items():
        if manifest.source == "rest":
            sound = bool(_REST_PATH.fullmatch(entry.request[0]))
        else:
            sound = name not in ("jobs", "job_names", "job_details") or bool(
                _SQUEUE_FORMAT.fullmatch(entry.request[-1])
            )
        if not sound:
            raise ValueError(f"the request of {name} is malformed")
    return manifest


def _file_name(name: str, source: Kind) -> str:
    return f"{name}.{'json' if source == 'rest' else 'txt'}"
