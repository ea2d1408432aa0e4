"""The long delimiters of a table are shortened as its output arrives."""

import pytest

from otel_slurm.slurm.commands.tables import shorten_delimiters, table_rows, unguessable_delimiter
from otel_slurm.slurm.transport import Reply

ROWS = [["JobID", "Account", "QOS", "End"], ["1", "a|b\nc|", "", "5"], ["2", "|0123abcd|", "|", ""]]


@pytest.mark.parametrize("size", [1, 3, 7, 10, 11, 1000])
def test_the_cells_are_the_same_wherever_the_pieces_end(size):
    request = ("sacct", unguessable_delimiter())
    output = "".join(request[1].partition("=")[2].join(row) + "\n" for row in ROWS).encode()
    sift = shorten_delimiters(request)
    kept = b"".join(sift(output[start : start + size]) for start in range(0, len(output), size))
    assert list(table_rows(Reply(request, 0, kept))) == ROWS
    assert len(kept) == len("".join("|".join(row) + "\n" for row in ROWS))
