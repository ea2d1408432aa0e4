"""A state file that is deleted, damaged or replaced costs no more than it must."""

import contextlib
import fcntl
import shutil

import pytest

from otel_slurm.export.otlp.logs import LOGS
from otel_slurm.export.otlp.send_queue import SendQueue
from otel_slurm.state.file import StateFile
from otel_slurm.state.lock import StateInUse
from otel_slurm.state.requests import RequestStore
from otel_slurm.state.tables import Tables
from tests.support.daemons import wait_for_file_clock

REQUESTS = [[b"\0\0\0\1" + letter * 20_000] for letter in (b"a", b"b", b"c")]  # each says: one event


def overwrite(path, old, new):
    with path.open("r+b") as file:
        file.seek(file.read().index(old))
        file.write(new)


def zero_a_page_of_the_second_request(path):
    content = path.read_bytes()
    with path.open("r+b") as file:
        file.seek(content.index(b"b" * 4000) // 4096 * 4096 + 4096)
        file.write(bytes(4096))


def waiting(state):
    queue, found = SendQueue("otlp", 10**6, RequestStore(state, "otlp/logs"), LOGS), []
    queue.close()
    while entry := queue.take():
        found.append(list(entry.requests))
    return found


@pytest.mark.parametrize(
    ("harm", "keeps_requests"),
    [
        (lambda path, backup: path.unlink(), True),
        (lambda path, backup: shutil.rmtree(path.parent), True),
        (lambda path, backup: backup.replace(path), True),
        (lambda path, backup: overwrite(path, b"physics", b"physicz"), True),
        (lambda path, backup: shutil.copyfile(backup, path), False),
        (lambda path, backup: path.write_bytes(b""), False),
        (lambda path, backup: overwrite(path, b"SQLite", b"x" * 8192), False),
    ],
    ids=["deleted", "directory deleted", "replaced", "a row", "overwritten", "emptied", "its head"],
)
def test_a_running_agent_writes_the_file_anew_from_memory(tmp_path, harm, keeps_requests):
    directory, backup = tmp_path / "state", tmp_path / "backup"
    with contextlib.closing(StateFile(directory)) as state:
        clusters = [Tables(state, name) for name in ("alpha", "beta")]
        for tables in clusters:
            tables.open("hours", str, int).put("gone", 1)
            tables.save()
        shutil.copyfile(state.path, backup)
        for tables in clusters:
            tables.open("hours", str, int).put("physics", 2)
            tables.open("hours", str, int).pop("gone")
            tables.save()
        queue = RequestStore(state, "otlp/logs")
        ids = [queue.add("alpha", requests) for requests in REQUESTS]

        wait_for_file_clock()
        harm(state.path, backup)
        for tables in clusters:
            tables.open("hours", str, int).put("chem", 3)
            tables.save()
        assert queue.add("alpha", REQUESTS[0]) not in ids
        with pytest.raises(StateInUse):
            StateFile(directory)
    with contextlib.closing(StateFile(directory)) as state:
        for name in ("alpha", "beta"):
            assert Tables(state, name).open("hours", str, int).rows == {"physics": 2, "chem": 3}
        found = waiting(state)
        assert found == [*REQUESTS, REQUESTS[0]] if keeps_requests else found[-1] == REQUESTS[0]


@pytest.mark.parametrize(
    "harm", [lambda path: overwrite(path, b"bbbb", b"bxbb"), zero_a_page_of_the_second_request]
)
def test_a_damaged_request_is_all_that_is_lost(tmp_path, harm):
    with contextlib.closing(StateFile(tmp_path)) as state:
        tables = Tables(state)
        tables.open("hours", str, int).put("physics", 2)
        tables.save()
        for requests in REQUESTS:
            RequestStore(state, "otlp/logs").add("", requests)
    harm(state.path)
    with contextlib.closing(StateFile(tmp_path)) as state:
        assert Tables(state).open("hours", str, int).rows == {"physics": 2}
        assert waiting(state) == [REQUESTS[0], REQUESTS[2]]


def test_the_lock_on_a_file_is_enough_to_refuse_an_agent(tmp_path):
    """Over NFS, that lock is all that one host sees of another's."""
    with (tmp_path / "lock").open("w") as of_another_host:
        fcntl.flock(of_another_host, fcntl.LOCK_EX)
        with pytest.raises(StateInUse):
            StateFile(tmp_path)
