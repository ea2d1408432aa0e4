"""Saving, loading and anonymizing recordings."""

import json
import os
import re
import subprocess
import zipfile
from collections import Counter
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import fields

from otel_slurm.slurm.commands.squeue import Layout, jobs_command
from otel_slurm.slurm.recording import file as recording_module
from otel_slurm.slurm.recording.anonymize import anonymized
from otel_slurm.slurm.recording.command_replies import CommandAnonymizer
from otel_slurm.slurm.recording.credentials import without_credentials
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.slurm.recording.pseudonyms import Pseudonyms
from otel_slurm.slurm.recording.rest_replies import RestAnonymizer
from otel_slurm.slurm.rest.accounting import RestRun
from otel_slurm.slurm.rest.jobs import RestJob
from otel_slurm.slurm.rest.nodes import RestNode
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import AgentError, ConfigError
from tests.support.agent import PROGRAM, RECORDINGS, cli, once
from tests.support.fake_restd import FakeRestd, made_up_token
from tests.support.readings import replay

ALL = sorted(path.name for path in RECORDINGS.glob("*.zip"))
COMMANDS, REST = RECORDINGS / "26.05-commands.zip", RECORDINGS / "26.05-v0.0.45.zip"
FAMILIES = ["users", "efficiency"]
NAMES = re.compile(
    r"\b(lab|physics|chem|ml|high|low|(?<!\d\.)batch|debug|gpu-preempt|[cg]pu0\d|cpu\[|spare|matlab|ansys|upgrade|epyc"
    r"|nvlink|ticket|no power|alice|bob|carol|dave|games|vm|tmp)\b"
)
NAMING_LABELS = {
    "cluster",
    "queue",
    "parent",
    "ancestor",
    "pool",
    "priority_class",
    "user",
    "node",
    "license",
    "reservation",
    "host",
    "controller",
}
OF_THE_MOMENT = ("target_info", "slurm_agent_source_duration_seconds", "slurm_agent_source_age_seconds")


def numbers(path):
    """The values of each metric, and how they fall on each name, whatever it is."""
    series, by_name = Counter(), {}
    for metric, labels, value in replay(path, enable=FAMILIES).samples:
        if metric in OF_THE_MOMENT or metric.startswith("process_"):
            continue
        if metric.endswith(("_start_time_seconds", "_end_time_seconds", "_timestamp_seconds")):
            value = 0  # a replay moves them to now
        naming = NAMING_LABELS | ({"reason"} if "fault" in metric else set())
        rest = sorted(
            (key, re.sub("^license/.*", "license", v)) for key, v in labels.items() if key not in naming
        )
        series[point := (metric, *rest, value)] += 1
        for key in naming & labels.keys():
            by_name.setdefault((key, labels[key]), []).append(point)
    return series, Counter((key, frozenset(Counter(points).items())) for (key, _), points in by_name.items())


def assert_same_numbers(path, folder):
    anonymized(without_credentials(Recording.load(path))).save(folder / "copy.zip")
    (series, shapes), (series_after, shapes_after) = numbers(path), numbers(folder / "copy.zip")
    assert len(series) > 100
    assert (series - series_after, series_after - series) == ({}, {})
    assert shapes == shapes_after


def text_of(recording):
    replies = (f"{reply.request} {reply.text} {reply.stderr}" for reply in recording.replies.values())
    return "\n".join([*replies, *recording.failures.values()])


@pytest.mark.parametrize("name", ALL)
def test_anonymized_it_has_the_same_numbers_and_none_of_the_names(tmp_path, name):
    assert_same_numbers(RECORDINGS / name, tmp_path)
    assert len(set(NAMES.findall(text_of(Recording.load(RECORDINGS / name))))) > 15
    values = re.sub(r'"[^"\n]*":', "", text_of(Recording.load(tmp_path / "copy.zip")))
    assert set(NAMES.findall(values)) == set()


def test_the_anonymizer_has_a_rule_for_each_text_that_the_parsers_read():
    """Any other text is dropped, which a field that is empty in all recordings would not show."""
    columns = Layout.of(Reply(jobs_command(user_names=True), 0, b"")).fields
    assert set(columns) - CommandAnonymizer(Pseudonyms())._fields.keys() == set()
    keys = {
        f.encode_name
        for shape in (RestJob, RestNode, RestRun)
        for f in fields(shape)
        if str in get_args(f.type)
    }
    assert keys - RestAnonymizer(Pseudonyms())._fields.keys() == {"operating_system"}


@pytest.mark.parametrize("name", ["zq Total=zq State=zq", "zq\nzq"])
def test_an_awkward_reservation_name_is_replaced_whole(tmp_path, name):
    recording = Recording.load(COMMANDS)
    reply = recording.replies["reservations"]
    recording.replies["reservations"] = replace(reply, body=reply.body.replace(b"upgrade", name.encode()))
    recording.save(tmp_path / "r.zip")
    assert_same_numbers(tmp_path / "r.zip", tmp_path)
    assert "zq" not in Recording.load(tmp_path / "copy.zip").replies["reservations"].text


@pytest.mark.parametrize("name", ALL)
def test_no_recording_of_ours_holds_a_token(name):
    assert not re.search(r"eyJ[\w-]+\.", text_of(Recording.load(RECORDINGS / name)))


@pytest.mark.parametrize("path", [COMMANDS, REST], ids=["commands", "rest"])
@pytest.mark.parametrize("body", [b"zqname", b'{"zqname": "zqname', b"error: zqname=zqname zqname|zqname\n"])
def test_what_cannot_be_read_is_masked(path, body):
    recording = Recording.load(path)
    replies = {name: Reply(r.request, 1, body, "zqname is down") for name, r in recording.replies.items()}
    spoilt = replace(recording, replies=replies, failures={"usage": "cannot reach zqname"})
    assert "zqname" not in text_of(anonymized(without_credentials(spoilt)))


@pytest.mark.parametrize(
    ("source", "name", "body"),
    [
        ("commands", "config", "ClusterName = lab\nProfileInfluxDBPass = swordfish\n"),
        ("commands", "nodes", f"NodeName=lab Reason=see https://ann:swordfish@wiki {made_up_token()}"),
        ("rest", "config", '{"slurm_conf": {"ClusterName": "lab", "JobCompPass": "swordfish"}}'),
        (
            "rest",
            "jobs",
            '{"jobs": [{"cluster": "lab", "comment": "swordfish", "command": "x -p swordfish"}]}',
        ),
        ("rest", "accounting", '{"jobs": [{"cluster": "lab", "steps": [{"submit_line": "swordfish"}]}]}'),
    ],
)
def test_credentials_are_taken_out_of_every_recording(source, name, body):
    cleaned = text_of(
        without_credentials(Recording(source, 1, 0, {name: Reply(("x",), 0, body.encode())}, {}))
    )
    assert "lab" in cleaned
    assert "swordfish" not in cleaned
    assert "eyJ" not in cleaned


def test_damaged_json_is_masked_since_its_credentials_cannot_be_found():
    reply = Reply(("x",), 200, b'{"jobs": [{"command": "x -p swordfish", "cut')
    cleaned = without_credentials(Recording("rest", 1, 0, {"jobs": reply}, {}))
    assert cleaned.replies["jobs"].text == '{"xxxx": [{"xxxxxxx": "x -x xxxxxxxxx", "xxx'


def rewritten(path, change=lambda manifest: None, original=COMMANDS, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(path, "w", method) as new:
        manifest = json.loads(old.read("manifest.json"))
        change(manifest)
        new.writestr("manifest.json", json.dumps(manifest))
        for name in set(old.namelist()) - {"manifest.json"}:
            new.writestr(name, old.read(name))


def with_request(request, original=COMMANDS):
    return lambda path: rewritten(path, lambda m: m["replies"]["jobs"].update(request=request), original)


def too_large(path):
    rewritten(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.txt", "x")
        archive.getinfo("more.txt").file_size = 2**30  # as the directory declares it


BAD = {
    "missing": (lambda path: None, "No such file"),
    "a folder": (lambda path: path.mkdir(), "not a file"),
    "a pipe": (os.mkfifo, "not a file"),
    "not a zip": (lambda path: path.write_text("JOBID PARTITION"), "not a recording"),
    "cut": (lambda path: path.write_bytes(COMMANDS.read_bytes()[:5000]), "not a recording"),
    "another zip": (lambda path: zipfile.ZipFile(path, "w").close(), "has no manifest.json"),
    "newer": (lambda path: rewritten(path, lambda m: m.update(format=2, replies=[])), "format 2; upgrade"),
    "too large": (too_large, "limit of 1 GiB"),
    "bzip2": (lambda path: rewritten(path, method=zipfile.ZIP_BZIP2), "another method"),
    "no time": (lambda path: rewritten(path, lambda m: m.pop("time")), "`time`"),
    "no body": (
        lambda path: rewritten(path, lambda m: m.update(replies={"x": m["replies"]["ping"]})),
        "no x.txt",
    ),
    "empty request": (with_request([]), "request"),
    "squeue without a format": (with_request(["squeue"]), "request of jobs is malformed"),
    "path without a version": (with_request(["/jobs"], REST), "request of jobs is malformed"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_recording_gives_one_line_and_status_2(tmp_path, kind):
    make, said = BAD[kind]
    make(tmp_path / "bad.zip")
    done = cli("once", "--replay", tmp_path / "bad.zip")
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert said in line
    assert str(tmp_path / "bad.zip") in line


@given(st.integers(0, COMMANDS.stat().st_size - 1), st.binary(min_size=1, max_size=4), st.booleans())
def test_damage_anywhere_is_refused_or_harmless(tmp_path, place, noise, in_directory):
    content = bytearray(COMMANDS.read_bytes())
    place = len(content) - 1 - place % 800 if in_directory else place
    content[place : place + len(noise)] = noise
    (tmp_path / "damaged.zip").write_bytes(content)
    try:
        assert Recording.load(tmp_path / "damaged.zip") == Recording.load(COMMANDS)
    except ConfigError as error:
        assert "damaged.zip" in str(error)


@pytest.fixture
def restd(tmp_path_factory):
    with FakeRestd(tmp_path_factory.mktemp("restd")) as server:
        server.env = {"SLURM_JWT": made_up_token(), "OTEL_SLURM_REST_URL": server.url}
        yield server


@pytest.mark.parametrize("kind", ["file", "dangling link"])
def test_an_existing_path_is_left_alone(restd, tmp_path, kind):
    path = tmp_path / "r.zip"
    path.write_text("mine") if kind == "file" else path.symlink_to("mine")
    done = cli("record", path, env=restd.env)
    assert (done.returncode, restd.requests) == (1, [])
    assert "exists already" in done.stderr
    with pytest.raises(AgentError, match="File exists"):  # had it appeared during the reading
        Recording.load(REST).save(path)
    assert (path.read_text() if kind == "file" else str(path.readlink())) == "mine"
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_no_file(restd, tmp_path):
    command = ["/bin/sh", "-c", 'ulimit -f 4; exec "$@"', "sh", *PROGRAM, "record", tmp_path / "r.zip"]
    env = (
        restd.env
        | {"PYTHONDONTWRITEBYTECODE": "1"}
        | {k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"}
    )
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        f"otel-slurm: cannot write {tmp_path}/r.zip: File too large\n",
    )
    assert list(tmp_path.iterdir()) == []


def test_a_recording_too_large_to_load_is_not_saved(tmp_path, monkeypatch):
    recording = Recording.load(REST)
    monkeypatch.setattr(recording_module, "MAX_RECORDING_BYTES", 1000)
    with pytest.raises(AgentError, match="larger than the limit"):
        recording.save(tmp_path / "r.zip")
    assert list(tmp_path.iterdir()) == []


def test_a_source_that_failed_before_its_request_replays_as_failed(restd, tmp_path):
    restd.answers["job_states"] = 502, b"Bad Gateway"
    restd.answers["nodes"] = lambda request: None
    (tmp_path / "c.toml").write_text(f'[[clusters]]\nrest = {{url = "{restd.url}", max_jobs = 1}}')
    for name in ("proxy", "max_jobs"):
        done = cli("record", tmp_path / name, "--config", tmp_path / "c.toml", env=restd.env)
        assert done.returncode == 1
        page = once("--replay", tmp_path / name, status=1)
        up = page.by("slurm_agent_source_up", "source")
        assert {source for source in up if not up[source]} == {"jobs", "nodes"}
        assert ("Bad Gateway" if name == "proxy" else "rest.max_jobs (1)") in page.log
        restd.answers["job_states"] = 200, {"jobs": [{"job_id": "1"}, {"job_id": "2"}]}
