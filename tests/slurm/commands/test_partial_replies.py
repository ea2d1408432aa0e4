"""Replies that lack rows although the command exited 0, and rows that could pass for a comment."""

from dataclasses import replace

import pytest

from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.commands import cluster, nodes
from otel_slurm.slurm.commands.backend import Caller, CommandBackend
from otel_slurm.slurm.recording.anonymize import anonymized
from otel_slurm.slurm.recording.transports import Replay
from otel_slurm.slurm.transport import TimedOut
from otel_slurm.support.errors import SourceError
from tests.slurm.formats.replies import node_line, reply
from tests.support.stand_in import DEMO_RECORDING

SOURCES = ["jobs", "nodes", "diag", "config", "partitions", "reservations", "licenses", "shares", "limits"]
HARMLESS = """\
squeue: error: _parse_next_key: Parsing error at unrecognized key: Foo
squeue: error: Ignoring obsolete FastSchedule=1 option. Please remove from your configuration.
squeue: error: NodeNames=n1 CPUs=8 match no Sockets, Sockets*CoresPerSocket. Resetting CPUs.
squeue: error: xgetaddrinfo: getaddrinfo(backup:6817) failed: Name or service not known
squeue: warning: an error that is none
slurm_load_partitions: Access/permission denied
"""


@pytest.fixture(params=[lambda recording: recording, anonymized], ids=["live", "anonymized"])
def read(request):
    def read(source, **changes):
        replies = {source: replace(DEMO_RECORDING.replies[source], **changes)}
        transport = Replay(request.param(replace(DEMO_RECORDING, replies=replies)))
        return CommandBackend(transport, Caller(0), True, 0).read(source, PollContext(5))

    return read


@pytest.mark.parametrize("source", [*SOURCES, "accounting"])
def test_errors_beside_rows(read, source):
    for said in ("error: Socket timed out on send/recv operation", "fatal: no memory"):
        with pytest.raises(SourceError, match=r"timed out|fatal"):
            read(source, stderr=f"{HARMLESS}slurm: {said}\n")
    assert repr(read(source, stderr=HARMLESS)) == repr(read(source))  # jobs compare by identity
    assert set(read(source, stderr="slurm: error: new in 2030\n").shortfalls) == {"command_error"}


def test_no_rows_are_no_jobs_only_beside_harmless_errors(read):
    assert read("jobs", body=b"", stderr=HARMLESS).value == []
    for said in ("squeue: fatal: no memory", "squeue: error: new in 2030"):
        with pytest.raises(SourceError):
            read("jobs", body=b"", stderr=said)


@pytest.mark.parametrize("second_key", ["CpuBind=cores", "KeyOfTheFuture=1"])
def test_a_node_after_a_comment_is_a_node_whichever_key_it_starts_with(second_key):
    unusual = node_line(NodeName=f"n2 {second_key}")
    parsed = nodes.parse_nodes(reply(node_line(Comment="rack 4\nmore") + unusual))
    assert ([node.name for node in parsed.value], parsed.shortfalls) == (["n1", "n2"], {})


def test_an_unreadable_record_after_a_comment_is_flagged():
    good = "ReservationName=a StartTime=1 EndTime=2 NodeCnt=1 Comment=x\n"
    parsed = cluster.parse_reservations(
        reply(f"{good}ReservationName=b New=1 EndTime=2 Nodes=n1 NodeCnt=1 Users=x\n")
    )
    assert (len(parsed.value), set(parsed.shortfalls)) == (1, {"bad_rows"})


def test_a_ping_that_times_out_is_down_unless_a_controller_answered_something_else():
    class Frozen:
        def ask(self, name, request, poll):
            raise TimedOut(name, poll)

    backend = CommandBackend(Frozen(), Caller(0), False, 0)
    assert [controller.up for controller in backend.read("ping", PollContext(1)).value] == [False]
    with pytest.raises(TimedOut):
        backend.read("ping", PollContext(1, wait_for=lambda source: []))
