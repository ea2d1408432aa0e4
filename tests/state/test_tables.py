"""Tables without a state file."""

import sqlite3
import sys

import pytest

from otel_slurm.state.store import StateError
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


def test_changes_are_saved_again_after_the_transaction_around_them_failed():
    tables = Tables()
    table = tables.open("runs", int, str)
    table.put(1, "ended")
    tables.save()
    table.pop(1)
    table.put(2, "started")
    with pytest.raises(StateError), tables.store.transaction():
        tables.save()
        raise sqlite3.OperationalError("database or disk is full")  # as when events are queued next
    assert tables.as_last_saved().open("runs", int, str).rows == {1: "ended"}
    tables.save()
    assert tables.as_last_saved().open("runs", int, str).rows == {2: "started"}
