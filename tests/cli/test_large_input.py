"""Input past a limit is refused at once: the program runs with little memory and little CPU time."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from otel_slurm.slurm.formats.job_ids import count_tasks
from otel_slurm.slurm.recording.credentials import without_credentials
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.slurm.transport import Reply
from tests.support.agent import PROGRAM, RECORDINGS
from tests.support.daemons import SYSTEM_PATH
from tests.support.receiver import Receiver
from tests.support.stand_in import StandIn, demo_jobs


def capped(*arguments, env=None, program=PROGRAM):
    command = ["prlimit", f"--data={400 * 2**20}", "--cpu=15", *program, *map(str, arguments)]
    env = {"PATH": SYSTEM_PATH} | {name: str(value) for name, value in (env or {}).items()}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("recording", "member"), [("26.05-commands", "nodes.txt"), ("26.05-v0.0.45", "nodes.json")]
)
def test_a_replay_fails_a_source_past_max_reply_mib_without_unpacking_it(tmp_path, recording, member):
    with (
        zipfile.ZipFile(RECORDINGS / f"{recording}.zip") as real,
        zipfile.ZipFile(tmp_path / "large.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as large,
    ):
        for name in set(real.namelist()) - {member}:
            large.writestr(name, real.read(name))
        with large.open(member, "w") as stream:
            for _ in range(513):
                stream.write(b"\n" * 2**20)
    done = capped("once", "--format", "prometheus", "--replay", tmp_path / "large.zip")
    assert "is larger than max_reply_mib (512 MiB)" in done.stderr
    up = [line for line in done.stdout.splitlines() if line.startswith("slurm_agent_source_up")]
    assert [line[-3:] for line in up if 'source="nodes"' in line] == ["0.0"]
    assert [line[-3:] for line in up if 'source="jobs"' in line] == ["1.0"]


def test_a_recording_with_a_host_of_members(tmp_path):
    with zipfile.ZipFile(tmp_path / "many.zip", "w") as archive:
        for number in range(25_000):
            archive.writestr(str(number), b"")
    done = capped("once", "--replay", tmp_path / "many.zip")
    assert (done.returncode, "too many members" in done.stderr) == (2, True)


def test_jobs_on_more_hosts_than_the_cluster_has(tmp_path):
    slurm = StandIn(tmp_path)
    running = next(job for job in demo_jobs() if job["State"] == "RUNNING")
    huge = {"NodeList": "n[1-999000]", "tres-alloc": "cpu=1,mem=1G,node=1,gres/gpu=1"}
    slurm.set_jobs([running | huge | {"JobID": str(id), "ArrayJobID": str(id)} for id in range(1, 201)])
    done = capped("inventory", env=slurm.env)
    assert done.returncode == 0, done.stderr
    assert [job["nodes"] for job in json.loads(done.stdout)["jobs"]] == [None] * 200


@pytest.mark.parametrize("kind", ["pipe", "device", "large"])
def test_a_token_file_without_an_end(tmp_path, kind):
    token = tmp_path / "token"
    if kind == "pipe":
        os.mkfifo(token)
    elif kind == "device":
        token.symlink_to("/dev/zero")
    else:
        token.write_text("x" * 70_000)
    (tmp_path / "agent.toml").write_text('[server]\nlisten = "127.0.0.1:0"\ntoken_file = "token"')
    done = capped("run", "--demo", "--config", tmp_path / "agent.toml")
    assert (done.returncode, "regular file of at most 64 KiB" in done.stderr) == (2, True)


def test_a_token_command_without_an_end(tmp_path):
    with Receiver() as receiver:
        config = f'[[clusters]]\nrest = {{url = "{receiver.url}", token_command = ["yes"]}}'
        (tmp_path / "agent.toml").write_text(config)
        done = capped("once", "--config", tmp_path / "agent.toml")
    assert (done.returncode, "printed more than 64 KiB" in done.stderr) == (1, True)


def test_an_array_with_more_tasks_than_slurm_allows():
    with pytest.raises(ValueError, match="more than 4000001 tasks"):
        count_tasks("1," * 4_000_001 + "1")


@pytest.mark.parametrize("depth", [100, 600, 100_000])
def test_deep_json_is_recorded_as_damaged_data(depth):
    body = b'{"nodes": ' + b"[" * depth + b'"hunter"' + b"]" * depth + b"}"
    recording = Recording("rest", 1, 0, {"nodes": Reply(("/slurm/v0.0.45/nodes",), 200, body)}, {})
    assert "hunter" not in without_credentials(recording).replies["nodes"].text


def test_long_text_makes_no_pattern_backtrack(tmp_path):
    (tmp_path / "slurm.conf").write_text("\n" * 1_000_000 + "x\nClusterName=far\n")
    script = f"""
from types import SimpleNamespace
from otel_slurm.model.jobs import Job
from otel_slurm.slurm.commands.backend import Caller, CommandBackend
from otel_slurm.support.text import redact

print(len(redact("eyJ" * 500_000)))
print(Job.first_node.fget(SimpleNamespace(nodes="n" + "[1" * 500_000)))
print(CommandBackend(None, Caller(0, ["{tmp_path}/slurm.conf"]), False, 1).cluster_name())
"""
    done = capped("-c", script, program=[sys.executable])
    assert done.stdout.split() == ["1500000", "n1", "far"], done.stderr
