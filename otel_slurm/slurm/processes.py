"""Runs child processes within a deadline and a size limit."""

import contextlib
import fcntl
import os
import resource
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path

from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.transport import Reply, Stream, TimedOut, TooLarge
from otel_slurm.support.errors import SourceError
from otel_slurm.support.units import MIB

_START_KEPT = 16 * 1024
_SMALL_READ = 32 * 1024
_LARGEST_READ = 96 * 1024  # from 128 KiB on, each piece would get fresh pages from the kernel
_MEMORY_CHECK = 0.01  # seconds; sacct can take a gigabyte in one

_starting = threading.Semaphore(8)  # a command takes five more descriptors while it starts
_WANTED_DESCRIPTORS = 8192  # children inherit the limit, and some close every descriptor below it
_DESCRIPTORS_PER_COMMAND = 2  # its stdout and stderr
_KEPT_FREE = 192  # for /metrics, the destinations, files, and commands that are starting

_running = 0
_one_ended = threading.Condition()


class OutOfDescriptors(SourceError):
    remedy = "raise the agent's limit on open files (LimitNOFILE, or `ulimit -n`)"


class TooMuchMemory(SourceError):
    pass


def raise_descriptor_limit() -> None:
    """Raises the process's limit on open files. Only `run` does so: a library must not."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_WANTED_DESCRIPTORS, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextlib.contextmanager
def descriptors_for(command: str, poll: PollContext) -> Iterator[None]:
    """Takes a command's share of the file descriptors. It waits for them until the reading's deadline."""
    global _running
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = max(limit - _KEPT_FREE, limit // 4) // _DESCRIPTORS_PER_COMMAND
    with _one_ended:
        if not _one_ended.wait_for(lambda: limit < 0 or _running < most, poll.remaining()):
            raise OutOfDescriptors(
                f"{command} was not run: other commands take the limit of {limit} open files"
            )
        _running += 1
    try:
        yield
    finally:
        with _one_ended:
            _running -= 1
            _one_ended.notify()


class Processes:
    """Child processes that end, with all they started, at their deadline or on `close`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._closed = False

    def run(self, program: str, request: tuple[str, ...], poll: PollContext, env: Mapping[str, str]) -> Reply:
        return Stream(request, self.output(program, request, poll, env)).whole()

    def output(
        self, program: str, request: tuple[str, ...], poll: PollContext, env: Mapping[str, str]
    ) -> Generator[bytes, None, Reply]:
        """Runs a command and yields what it prints. Closing the generator ends the command."""
        if poll.remaining() <= 0:
            raise TimedOut(request[0], poll)
        with descriptors_for(request[0], poll), self._start(program, request, env) as process:
            try:
                start, stderr = yield from self._drain(process, request[0], poll)
                status = process.wait(max(poll.remaining(), 0.1))
            except subprocess.TimeoutExpired:
                raise TimedOut(request[0], poll) from None
            finally:
                with self._lock:
                    self._running.discard(process)
                    _kill(process)
        return Reply(request, status, start, stderr.decode(errors="replace"))

    def close(self) -> None:
        self._closed = True  # before the lock, so that those who wait for it start nothing
        with self._lock:
            for process in self._running:
                _kill(process)

    def _start(
        self, program: str, request: tuple[str, ...], env: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        with _starting, self._lock:
            if self._closed:
                raise SourceError("the agent is stopping")
            try:
                process = subprocess.Popen(
                    [program, *request[1:]],
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
            except OSError as error:
                raise SourceError(f"cannot run {program}: {error.strerror}") from None
            self._running.add(process)
            return process

    def _drain(
        self, process: subprocess.Popen[bytes], name: str, poll: PollContext
    ) -> Generator[bytes, None, tuple[bytes, bytes]]:
        """Yields the standard output, and returns the starts of that and of the standard error."""
        assert process.stdout and process.stderr
        stdout, stderr = bytearray(), bytearray()
        received = 0
        with contextlib.suppress(OSError, AttributeError):
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, MIB)
        with selectors.PollSelector() as selector:  # epoll would take a descriptor
            selector.register(process.stdout, selectors.EVENT_READ, stdout)
            selector.register(process.stderr, selectors.EVENT_READ, stderr)
            while selector.get_map():
                if poll.remaining() <= 0:
                    raise TimedOut(name, poll)
                # A command has all its rows in memory before it prints the first.
                if poll.most_memory and not received and _memory_of(process) > poll.most_memory:
                    raise TooMuchMemory(f"{name} needs more than {poll.most_memory // MIB} MiB of memory")
                for key, _ in selector.select(_MEMORY_CHECK if poll.most_memory else poll.remaining()):
                    if not (chunk := os.read(key.fd, _LARGEST_READ)):
                        selector.unregister(key.fileobj)
                    if len(key.data) < _START_KEPT:
                        key.data.extend(chunk)
                    if chunk and key.data is stdout:
                        if (received := received + len(chunk)) > self._max_bytes:
                            raise TooLarge(name, self._max_bytes)
                        yield chunk
                        if len(chunk) < _SMALL_READ:
                            time.sleep(0.002)  # squeue writes 4 KiB at a time; waking for each costs more
        return bytes(stdout), bytes(stderr)


def _memory_of(process: subprocess.Popen[bytes]) -> int:
    resident_pages = Path(f"/proc/{process.pid}/statm").read_text().split()[1]
    return int(resident_pages) * resource.getpagesize()


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:  # once it is reaped, its id may be another's
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
