"""The short answers: sdiag, partitions, reservations, shares, and the environment that they are asked in."""

import json

import pytest

from otel_slurm.config import Cluster
from otel_slurm.slurm.commands import cluster, nodes, sdiag, sshare
from otel_slurm.slurm.commands.runner import slurm_environment
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.slurm.rest import scheduler
from otel_slurm.slurm.rest.replies import open_reply
from otel_slurm.slurm.transport import Reply
from tests.slurm.formats.replies import only, reply
from tests.support.readings import Families

SDIAG = """\
Data since      Fri Dec 25 12:05:25 2026 (1798200325)
Server thread count:  3

Main schedule statistics (microseconds):
\tLast cycle:   196
\tMax cycle:    3516
\tTotal cycles: 14
\tMean cycle:   796
\tLast queue length: 4

Main scheduler exit:
\tEnd of job queue:14

Backfilling stats (WARNING: data obtained in the middle of backfilling execution.)
\tTotal cycles: 0
\tLast cycle when: N/A
\tLast cycle: 0
\tMax cycle:  0
\tLast queue length: 9

Backfill exit
\tEnd of job queue: 0

Remote Procedure Call statistics by message type
\tREQUEST_JOB_INFO     ( 2003) count:3      ave_time:122    total_time:20000000000
\tREQUEST_PING         ( 1008) count:2      ave_time:5      total_time:10   queued:1 cycle_last:0 dropped:0

Remote Procedure Call statistics by user
\tsvc-a           (    1001) count:5      ave_time:2      total_time:10
\tsvc-b           (    1002) count:7      ave_time:2      total_time:14
\ta-name-of-twenty-two(    1003) count:1      ave_time:2      total_time:2
\tdomain user     (    1004) count:2      ave_time:2      total_time:4

Pending RPC statistics
\tREQUEST_TERMINATE_JOB                   ( 6011) count:1
"""


def test_the_schedulers_keep_their_own_values_under_the_same_words():
    page = Families(repeating=False)(diag=sdiag.parse_diag(reply(SDIAG)).value)
    means = page.by("slurm_scheduler_cycle_duration_seconds", "scheduler", statistic="mean")
    assert means == {"main": pytest.approx(796e-6)}
    assert page.by("slurm_scheduler_queue_length", "scheduler") == {"main": 4, "backfill": 9}
    assert page.by("slurm_scheduler_exits_total", "scheduler") == {"main": 14, "backfill": 0}


def test_rpc_tables_keep_whole_names():
    parsed = sdiag.parse_diag(reply(SDIAG))
    assert not parsed.shortfalls
    calls = {user: total.calls for user, total in parsed.value.user_rpcs.items()}
    assert calls == {"svc-a": 5, "svc-b": 7, "a-name-of-twenty-two": 1, "domain user": 2}
    assert parsed.value.rpcs == {"REQUEST_JOB_INFO": (3, 20_000_000_000), "REQUEST_PING": (2, 10)}


def test_an_unreadable_rpc_row_is_reported():
    parsed = sdiag.parse_diag(reply(SDIAG.replace("count:7", "count:many")))
    assert (len(parsed.value.user_rpcs), list(parsed.shortfalls)) == (3, ["bad_rows"])


def test_an_empty_rpc_table_has_no_bad_row():
    parsed = sdiag.parse_diag(reply(SDIAG.partition("\tREQUEST_JOB_INFO")[0] + "\tNo RPCs recorded yet.\n"))
    assert (parsed.value.rpcs, parsed.shortfalls) == ({}, {})


def test_rpc_time_may_pass_32_bits():
    rpc = {"message_type": "REQUEST_JOB_INFO", "count": 3, "total_time": 20_000_000_000}
    body = json.dumps({"statistics": {"server_thread_count": 3, "rpcs_by_message_type": [rpc]}})
    by_rest = scheduler.parse_diag(open_reply(Reply(("/slurm/v0.0.42/diag",), 200, body.encode())))
    for parsed in (by_rest, sdiag.parse_diag(reply(SDIAG))):
        page = Families(repeating=False)(diag=parsed.value)
        assert page.total("slurm_rpc_time_seconds_total", rpc="REQUEST_JOB_INFO") == 20000


def test_the_default_partition_has_its_plain_name():
    line = "PartitionName=batch AllowGroups=ALL Default=YES DefaultTime=NONE MaxTime=1-00:00:00 State=UP\n"
    page = Families()(partitions=[only(cluster.parse_partitions(reply(line)))])
    assert page.by("slurm_pool_time_limit_seconds", "pool", "kind") == {("batch", "max"): 86400}
    assert page.by("slurm_pool_status", "pool") == {"batch": 1}


def test_hidden_partitions_and_their_nodes_are_asked_for():
    assert "--all" in cluster.PARTITIONS and "--all" in nodes.COMMAND


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (cluster.parse_reservations, "No reservations in the system\n"),
        (cluster.parse_licenses, "No licenses configured in Slurm.\n"),
        (cluster.parse_partitions, "No partitions in the system\n"),
        (nodes.parse_nodes, "No nodes in the system\n"),
    ],
)
def test_nothing_there_is_a_success_without_a_phantom(parse, text):
    parsed = parse(reply(text))
    assert (parsed.value, parsed.shortfalls) == ([], {})


@pytest.mark.parametrize("name", ["a b", "one\ntwo\n", "x NodeCnt=9", "a\x1fb"])
def test_a_reservation_may_have_any_name(name):
    line = "ReservationName={} StartTime=1832760335 EndTime=1832767535 NodeCnt=2 Comment=a\nb\n"
    parsed = cluster.parse_reservations(reply(line.format(name) + line.format("next")))
    assert not parsed.shortfalls
    assert [(found.name, found.nodes) for found in parsed.value] == [(name, 2), ("next", 2)]


def test_the_share_tree_keeps_nested_accounts_and_each_association_of_a_user():
    table = """\
Account|User|Partition|NormShares|EffectvUsage|FairShare|LevelFS
root|||1.000000|1.000000||
 dept|||0.500000|0.250000||2.000000
  lab|||0.500000|0.250000||
   lab|ann|short|0.100000|0.000000|0.750000|inf
   lab|ann|long|0.200000|0.000000|0.250000|inf
 other|||0.250000|0.000000||inf
"""
    shares = sshare.parse_shares(reply(table, ("sshare",))).value
    assert {(s.account, s.partition): s.factor for s in shares if s.user} == {
        ("lab", "short"): 0.75,
        ("lab", "long"): 0.25,
    }
    page = Families()(shares=shares)
    assert page.by("slurm_queue_share_ratio", "queue", "parent") == {
        ("root", "none"): 1,
        ("dept", "root"): 0.5,
        ("lab", "dept"): 0.5,
        ("other", "root"): 0.25,
    }
    assert page.by("slurm_queue_fairshare_level", "queue") == {"dept": 2}


def test_the_commands_inherit_nothing_that_changes_their_output(monkeypatch):
    filters = ("SQUEUE_FORMAT", "SQUEUE_USERS", "SQUEUE_PARTITION", "SQUEUE_STATES", "SLURM_CLUSTERS")
    for name in (*filters, "SLURM_CONF", "SLURM_TIME_FORMAT", "TZ"):
        monkeypatch.setenv(name, "inherited")
    environment = slurm_environment(Cluster())
    assert not environment.keys() & filters
    assert environment.items() >= {"SLURM_CONF": "inherited", "SLURM_TIME_FORMAT": "%s", "TZ": "UTC0"}.items()


def test_a_host_list_keeps_leading_zeros():
    assert expand_hosts("n[08-10,3],gpu") == ["n08", "n09", "n10", "n3", "gpu"]


@pytest.mark.parametrize(
    "hosts", ["n[1-2", "n1]", "n[2-1]", "n[a]", "n[1-9999]x[1-9999]", "n[1-99999999999]"]
)
def test_a_broken_or_endless_host_list_is_refused(hosts):
    with pytest.raises(ValueError, match=r"is not a|unmatched|more than"):
        expand_hosts(hosts)
