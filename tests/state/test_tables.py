"""Tables without a state file."""

import sys

from otel_slurm.state.tables import Tables


def test_a_table_stays_small_while_rows_come_and_go():
    tables = Tables()
    table = tables.open("runs", int, int)
    for key in range(1000):
        table.put(key, key)
        if key >= 30:
            table.pop(key - 30)
        tables.save()
    expected = {key: key for key in range(970, 1000)}
    assert table.rows == expected
    assert sys.getsizeof(table.rows) < 3 * sys.getsizeof(expected)
