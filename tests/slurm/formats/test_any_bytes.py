"""Whatever a reply holds, a parser gives a value, reports bad rows, or raises SourceError."""

import contextlib
import json
import re
import signal
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.commands import accounting as command_accounting
from otel_slurm.slurm.commands import assoc_mgr, cluster, job_list, nodes, sdiag, sshare, sstat
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.slurm.rest import accounting, limits, scheduler
from otel_slurm.slurm.rest import cluster as rest_cluster
from otel_slurm.slurm.rest import jobs as rest_jobs
from otel_slurm.slurm.rest import nodes as rest_nodes
from otel_slurm.slurm.rest.replies import Envelope, open_reply, rows
from otel_slurm.support.errors import SourceError
from tests.slurm.formats.replies import (
    jobs_by_commands,
    jobs_by_rest,
    node_line,
    nodes_by_commands,
    nodes_by_rest,
    reply,
    squeue_reply,
)
from tests.support.agent import RECORDINGS
from tests.support.readings import NOW

BY_COMMANDS = {
    "jobs": job_list.parse_jobs,
    "nodes": nodes.parse_nodes,
    "diag": sdiag.parse_diag,
    "ping": lambda reply: Parsed(cluster.parse_ping(reply, 0)),
    "config": lambda reply: Parsed(cluster.parse_settings(reply)),
    "partitions": cluster.parse_partitions,
    "reservations": cluster.parse_reservations,
    "licenses": cluster.parse_licenses,
    "shares": sshare.parse_shares,
    "limits": assoc_mgr.parse_limits,
    "accounting": command_accounting.parse_runs,
    "usage": sstat.parse_steps,
}
BY_REST = {
    "jobs": lambda found: rest_jobs.parse_jobs(rows(found.jobs, "jobs"), NOW),
    "nodes": lambda found: rest_nodes.parse_nodes(rows(found.nodes, "nodes")),
    "diag": scheduler.parse_diag,
    "ping": scheduler.parse_ping,
    "partitions": rest_cluster.parse_partitions,
    "reservations": rest_cluster.parse_reservations,
    "licenses": rest_cluster.parse_licenses,
    "shares": rest_cluster.parse_shares,
    "qos": lambda found: limits.parse_limits(Envelope(associations=[]), found),
    "accounting": accounting.parse_runs,
}
PARSERS = {("commands", name): parse for name, parse in BY_COMMANDS.items()} | {
    ("rest", name): lambda reply, parse=parse: parse(open_reply(reply)) for name, parse in BY_REST.items()
}
each_parser = pytest.mark.parametrize(("way", "name"), PARSERS)

ODD_WORDS = (
    *("", " ", "\n", "\0", "\x1f", "|", ",", ":", "=", "-", "(", ")", "[", "]", '"', "\\", "%", "...", "+"),
    *("N/A", "(null)", "nan", "inf", "-1", "0", "1e999", "9" * 20, "9" * 5000, "²", "٣", "no_consume"),
)
odd_bytes = st.binary(max_size=8) | st.sampled_from(ODD_WORDS).map(str.encode)
odd_json = st.sampled_from(
    [
        *ODD_WORDS,
        None,
        True,
        -1,
        0,
        0.5,
        1e308,
        2**64,
        10**400,
        [],
        [""],
        [None],
        [[]],
        {},
        {"set": True},
        "\ud800",
    ]
)


@cache
def recordings():
    names = ("22.05-commands", "26.05-commands", "22.05-v0.0.38", "23.11-v0.0.39", "26.05-v0.0.45")
    return [Recording.load(RECORDINGS / f"{name}.zip") for name in names]


@cache
def real_replies(way, name):
    found = [r.replies[name] for r in recordings() if r.source == way and name in r.replies]
    return [reply for reply in found if reply.status in (0, 200)]


@contextlib.contextmanager
def stopped_if_it_hangs():
    """By CPU time, so that a busy machine does not matter. Linear parsers need a hundredth of it."""

    def stop(*_):
        pytest.fail("the parser hangs")

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, 20)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def assert_answers(parse, *arguments):
    with stopped_if_it_hangs():
        try:
            parsed = parse(*arguments)
        except SourceError as error:
            said = [str(error)]
        else:
            said = parsed.shortfalls.values()
    assert all(message.isprintable() and len(message) < 1000 for message in said)


@each_parser
@settings(max_examples=20)
@given(st.lists(odd_bytes).map(b"".join))
def test_any_bytes(way, name, body):
    assert_answers(PARSERS[way, name], replace(real_replies(way, name)[0], body=body))


@each_parser
@settings(max_examples=40)
@given(st.data())
def test_a_real_reply_with_words_replaced_or_cut_off(way, name, data):
    real = data.draw(st.sampled_from(real_replies(way, name)))
    words = re.split(rb"(\w+)", real.body)
    chance = data.draw(st.randoms(use_true_random=True))
    for odd in data.draw(st.lists(odd_bytes, min_size=1, max_size=10)):
        words[chance.randrange(len(words))] = odd
    body = b"".join(words)
    assert_answers(PARSERS[way, name], replace(real, body=body))
    assert_answers(PARSERS[way, name], replace(real, body=body[: chance.randrange(len(body) + 1)]))


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value[:2]):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


@pytest.mark.parametrize("name", BY_REST)
@settings(max_examples=40)
@given(st.data())
def test_a_real_json_reply_with_values_of_other_shapes(name, data):
    real = data.draw(st.sampled_from(real_replies("rest", name)))
    document = json.loads(real.body)
    found = list(places({key: value for key, value in document.items() if key != "meta"}))
    chance = data.draw(st.randoms(use_true_random=True))
    for odd in data.draw(st.lists(odd_json, min_size=1, max_size=10)):
        holder, key = chance.choice(found)
        holder[key] = odd
    assert_answers(PARSERS["rest", name], replace(real, body=json.dumps(document).encode()))


RUNS = (" ", "\n", "\nx", "1", "[", "(", " [a@1", ",", "a=", '\\"', " (1) count:1 ")


@each_parser
def test_long_runs_of_one_thing_do_not_make_a_pattern_backtrack(way, name):
    real = real_replies(way, name)[-1]
    body = real.body[:6000]
    after = (b"=", b"Reason=", b"Comment=", b"ClusterName", b"message type\n", b'"')
    for at in {0, *(body.find(word) + len(word) for word in after if word in body)}:
        for run in RUNS:
            filler = run.encode() * (100_000 // len(run))
            assert_answers(PARSERS[way, name], replace(real, body=body[:at] + filler + b"x\n" + body[at:]))


resource_text = st.lists(
    st.sampled_from(
        [*ODD_WORDS, "gpu", "shard", "mps", "gres/", "a100", "IDX", "1/4", "4", "2K", "cpu", "mem"]
    ),
    max_size=12,
).map("".join)


@settings(max_examples=300)
@given(resource_text, resource_text)
def test_any_resource_strings(one, other):
    assert_answers(nodes_by_rest, {"gres": f"gpu:4,shard:8,{one}", "gres_used": other})
    assert_answers(
        nodes_by_rest, {"gres": one, "gres_used": f"gpu:1,shard:1(IDX:0),{other}", "tres_used": one}
    )
    assert_answers(jobs_by_rest, {"tres_req_str": one, "licenses": other})
    assert_answers(jobs_by_rest, {"tres_per_node": one, "array_task_string": other})
    assert_answers(jobs_by_rest, {"tres_alloc_str": "cpu=1", "gres_detail": [one, other]})


@pytest.mark.parametrize("run", ["[", "[1", "a[1]", "[1-9]", ","])
def test_a_long_host_list_is_expanded_or_refused(run):
    with stopped_if_it_hangs(), contextlib.suppress(ValueError):
        assert len(expand_hosts(run * 100_000)) <= 1


BAD_ROWS = [
    (jobs_by_commands, {"JobID": "x"}),
    (jobs_by_commands, {"State": ""}),
    (jobs_by_commands, {"tres_alloc": "cpu=2,mem=512M,node="}),
    (jobs_by_commands, {"ArrayTaskID": b"\xff"}),
    (jobs_by_commands, {"SubmitTime": "14:00:00"}),
    (jobs_by_rest, {"job_id": None}),
    (jobs_by_rest, {"job_state": []}),
    (jobs_by_rest, {"partition": 7}),
    (nodes_by_commands, {"CPUTot": "many"}),
    (nodes_by_commands, {"Gres": "a:b:c:d"}),
    (nodes_by_commands, {"State": ""}),
    (nodes_by_rest, {"cpus": {"set": False}}),
    (nodes_by_rest, {"state": {}}),
]


@pytest.mark.parametrize(("parse", "bad"), BAD_ROWS)
def test_an_unreadable_row_costs_that_row_and_is_reported(parse, bad):
    parsed = parse({}, bad, {})
    assert len(parsed.value) == 2
    assert "1 of 3 rows" in parsed.shortfalls["bad_rows"]


@pytest.mark.parametrize(("parse", "bad"), BAD_ROWS)
def test_a_reply_without_a_readable_row_is_a_failure(parse, bad):
    with pytest.raises(SourceError, match="none of the reply's 2 rows"):
        parse(bad, bad)


def test_a_stray_line_or_a_cut_last_row_is_reported():
    jobs = squeue_reply({}, {})
    for parsed in (
        job_list.parse_jobs(replace(jobs, body=jobs.body[:-15])),
        nodes.parse_nodes(reply(node_line() + "something else\n")),
        nodes.parse_nodes(reply(node_line() + node_line()[:60])),
    ):
        assert (len(parsed.value), list(parsed.shortfalls)) == (1, ["bad_rows"])
