"""A table with long delimiters is split as its output arrives."""

import pytest

from otel_slurm.slurm.commands.tables import table_rows, unguessable_delimiter
from otel_slurm.slurm.transport import Reply
from tests.slurm.formats.replies import in_pieces

ROWS = [["JobID", "Account", "QOS", "End"], ["1", "a|b\nc|", "", "5"], ["2", "|0123abcd|", "|", ""]]


@pytest.mark.parametrize("size", [1, 3, 7, 10, 11, 1000])
def test_the_cells_are_the_same_wherever_the_pieces_end(size):
    request = ("sacct", unguessable_delimiter())
    output = "".join(request[1].partition("=")[2].join(row) + "\n" for row in ROWS).encode()
    assert list(table_rows(in_pieces(Reply(request, 0, output), size))) == ROWS
