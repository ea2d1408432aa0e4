"""Asks NVIDIA's driver about each GPU, through nvidia-ml-py in a process of its own.

NVML can hang, crash or leak descriptors, and while it is open no GPU can be reset. Ending a process cures
all of that, which nothing does for a library that is loaded into the agent.
"""

import contextlib
import os
import select
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from otel_slurm.support.errors import SourceError

_WORKER = Path(__file__).with_name("nvml_worker.py")
_SECONDS_TO_SHUT_DOWN = 1
# The process is replaced after so many answers, since a library can also leak while it stays open.
_MOST_ANSWERS = 500


class NoBinding(SourceError):
    remedy = "install otel-slurm again with its dependencies, or set gpus = false in [node]"


class NvmlFailure(SourceError):
    remedy = (
        "try nvidia-smi as the agent's user; the agent needs libnvidia-ml.so.1 and access to /dev/nvidia*"
    )


class NoAnswer(SourceError):
    remedy = "see whether nvidia-smi hangs too, and the kernel's log; run nvidia-persistenced"


class BusyTime(NamedTuple):
    """A GPU's utilization, summed over time since NVML was opened."""

    seconds: float
    until: float  # on the monotonic clock


@dataclass
class Device:
    """A GPU or a MIG instance. What the driver does not tell is None."""

    uuid: str | None = None  # None for a GPU that does not answer
    name: str = ""
    minor: int | None = None
    utilization: float | None = None
    memory: int | None = None
    energy: float | None = None  # joules since the driver was loaded
    processes: dict[int, int | None] | None = None  # the memory of each pid
    instances: "list[Device]" = field(default_factory=list)  # of a GPU in MIG mode
    gpu_instance_id: int | None = None  # these two of a MIG instance
    compute_instance_id: int | None = None
    busy: BusyTime | None = None
    is_persistent: bool | None = None
    error: str | None = None  # the first that is not routine


class _Reply(msgspec.Struct):
    gpus: list[Device] | None = None
    error: str = ""
    no_binding: bool = False


class Nvml:
    """Runs the process that talks to the driver. Only `interrupt` may be called from a second thread."""

    def __init__(self, timeout: float) -> None:
        self.openings = 0  # how often it was opened; busy times begin again each time
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._killed: subprocess.Popen[bytes] | None = None
        self._asked_at: float | None = None  # of the question that has no answer yet
        self._answers = 0

    @property
    def is_open(self) -> bool:
        return self._process is not None

    @property
    def is_asked(self) -> bool:
        """Whether an earlier question still waits for its answer."""
        return self._asked_at is not None

    @property
    def needs_restart(self) -> bool:
        """Whether the process has answered so often that it should be replaced."""
        return self._answers >= _MOST_ANSWERS

    def devices(self, patience: float) -> list[Device]:
        """Asks for the GPUs, in NVML's order. It opens NVML, and leaves it open unless it fails.

        After `patience` seconds it raises NoAnswer, and a later call gets that answer.
        """
        try:
            reply = self._answer(self._process or self._open(), patience)
        except (OSError, msgspec.DecodeError) as error:
            reply = _Reply(error=f"its process did not run or has crashed ({error})")
        if reply.gpus is not None:
            self._answers += 1
            return reply.gpus
        self.close()
        if reply.no_binding:
            raise NoBinding("this node has NVIDIA GPUs, but nvidia-ml-py is not installed")
        raise NvmlFailure(f"NVML failed: {reply.error}")

    def close(self) -> None:
        process, self._process = self._process, None
        is_stuck, self._asked_at = self._asked_at is not None, None
        if process:
            try:
                process.communicate(timeout=0 if is_stuck else _SECONDS_TO_SHUT_DOWN)
            except subprocess.TimeoutExpired:
                process.kill()
                self._killed = process

    def interrupt(self) -> None:
        """Makes a call that waits for an answer fail at once."""
        if process := self._process:
            process.kill()

    def _open(self) -> "subprocess.Popen[bytes]":
        if self._killed:
            try:
                self._killed.communicate(timeout=0.1)
            except subprocess.TimeoutExpired:  # another would only get stuck beside it
                raise NoAnswer("NVML does not answer, and its process cannot be ended") from None
            self._killed = None
        search_path = [str(Path(folder).absolute()) for folder in sys.path]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", _WORKER, *search_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
        self.openings += 1
        self._answers = 0
        return self._process

    def _answer(self, process: "subprocess.Popen[bytes]", patience: float) -> _Reply:
        assert process.stdin and process.stdout
        if self._asked_at is None:
            self._asked_at = time.monotonic()
            with contextlib.suppress(BrokenPipeError):  # its reply says why it has ended
                process.stdin.write(b"?")
        left = self._asked_at + self._timeout - time.monotonic()
        waiting = select.poll()
        waiting.register(process.stdout, select.POLLIN)
        line = b""
        while not line.endswith(b"\n"):
            if not waiting.poll(1000 * (self._timeout if line else max(0, min(patience, left)))):
                if left <= patience or line:
                    self.close()
                raise NoAnswer("NVML does not answer")
            if not (chunk := os.read(process.stdout.fileno(), 65536)):
                return _Reply(error="its process has crashed")
            line += chunk
        self._asked_at = None
        return msgspec.json.decode(line, type=_Reply)
