"""Splits a command's output into rows as it arrives, so that it is never in memory whole."""

from collections.abc import Callable, Iterator

from otel_slurm.slurm.transport import Output


def split_rows(output: Output, row_end: bytes, if_cut: Callable[[bytes], bytes] = bytes) -> Iterator[bytes]:
    """Each row without its end. A last row that has no end goes through `if_cut`."""
    held = bytearray()
    for chunk in output.chunks():
        searched = max(0, len(held) - len(row_end))
        held += chunk
        if (last := held.rfind(row_end, searched)) >= 0:
            yield from bytes(held[:last]).split(row_end)
            del held[: last + len(row_end)]
    if held.strip():
        yield if_cut(bytes(held))


def split_lines(output: Output) -> Iterator[str]:
    return (line.decode(errors="replace") for line in split_rows(output, b"\n"))
