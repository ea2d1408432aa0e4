"""Runs `otel-slurm job`, and knows the right answer for each job of the standard workload."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import msgspec
from pytest import approx

from otel_slurm.config import Cluster, Config, Rest
from otel_slurm.explain.answer import explain
from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.text import report_lines
from otel_slurm.slurm.formats.job_ids import parse_job_id
from tests.live.ways import environment
from tests.support.agent import cli
from tests.support.slurm import PATH
from tests.support.workload import GIB

DAY = 86400


def text_of(slurm, way, job, *arguments, user="lp"):
    """By default as an ordinary user who owns no job."""
    as_user = user if way == "commands" and user != "root" else None
    return cli("job", job, *arguments, env=environment(slurm, way, user), user=as_user)


def ask(slurm, way, job, user="lp"):
    return report_of(text_of(slurm, way, job, "--format", "json", user=user))


def explained(slurm, way, job):
    """The report as root, with its text under `text`. It starts no Python, for tests that ask many times."""
    token = slurm.folder / "root.token"
    if not token.exists():
        token.write_text(slurm.token())
    if way == "rest":
        cluster = Cluster(rest=Rest(url=slurm.rest_url, token_file=str(token)))
    else:
        commands = Path(shutil.which("squeue", path=PATH)).parent
        cluster = Cluster(bin_dir=str(commands), slurm_conf=str(slurm.conf))
    with closing(Lookup(Config(clusters=[cluster]), cluster)) as lookup:
        report = explain(parse_job_id(str(job)), lookup)
    return msgspec.to_builtins(report) | {"text": "\n".join(report_lines(report))}


def report_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def only_job(report):
    [job] = report["jobs"]
    return job


def assert_workload_reports(report_on):
    _assert_runs(report_on)
    _assert_arrays(report_on)
    _assert_deferred(report_on)
    _assert_short_of_capacity(report_on)


def _assert_runs(report_on):
    # Two tasks of the array take their ids while the two GPU jobs are submitted.
    id_of = {only_job(report_on(number))["user"]: number for number in range(8, 12)}
    for number, user, account, state, nodes, held, ending in (
        (1, "daemon", "physics", "completed", "cpu01", {"cpu": 1, "memory": GIB}, (0, None)),
        (2, "daemon", "physics", "failed", "cpu01", {"cpu": 1, "memory": GIB}, (3, None)),
        (3, "games", "ml", "cancelled", "gpu0", {"cpu": 1}, None),
        (4, "bin", "chem", "suspended", "cpu02", {"cpu": 2, "memory": 2 * GIB}, (None, None)),
        (5, "daemon", "physics", "running", "cpu01", {"cpu": 16, "license/matlab": 4}, (None, None)),
        (6, "daemon", "physics", "running", "cpu[02-03]", {"node": 2, "memory": 16 * GIB}, (None, None)),
        (
            id_of["games"],
            "games",
            "ml",
            "running",
            "gpu01",
            {"gpu:a100": 3, "memory": 100 * GIB},
            (None, None),
        ),
        (id_of["man"], "man", "ml", "running", "gpu02", {"gpu:h100": 1, "cpu": 4}, (None, None)),
    ):
        job = only_job(report_on(number))
        assert (job["id"], job["user"], job["account"], job["state"]) == (str(number), user, account, state)
        assert job["waiting"] is None
        [run] = job["runs"]
        assert run["state"] == state
        assert run["nodes"].startswith(nodes)
        assert run["resources"].items() >= held.items()
        assert ending in (None, (run["exit_code"], run["signal"]))
        assert (run["end"] is None) == (state in ("running", "suspended"))
        assert len(run["advice"]) == (number == 1)  # it needed a second of its day
        if run["end"]:
            assert 0 < run["cpu_time"] < 10


def _assert_arrays(report_on):
    tasks = report_on(7)["jobs"]
    assert [(task["id"], task["state"]) for task in tasks] == [(f"7_{n}", "running") for n in (1, 2, 3)]
    assert only_job(report_on("7_2"))["job_id"] == tasks[1]["job_id"]
    assert only_job(report_on(tasks[0]["job_id"]))["id"] == "7_1"

    held, one = only_job(report_on(13)), only_job(report_on("13_999"))
    assert (held["id"], held["tasks"], one["id"], one["tasks"]) == ("13_[0-999%10]", 1000, "13_999", 1)
    assert "`scontrol release 13`" in held["waiting"]["explanation"]
    assert "`scontrol release 13_999`" in one["waiting"]["explanation"]
    assert (held["waiting"]["ahead"], held["waiting"]["expected_start"], held["runs"]) == ([], None, [])


def _assert_deferred(report_on):
    [awaited] = only_job(report_on(12))["waiting"]["dependencies"]
    assert (awaited["type"], awaited["id"], awaited["states"]) == ("afterok", "5", {"running": 1})
    later = only_job(report_on(14))
    assert (later["name"], later["waiting"]["reason"]) == ("a|b c=d", "BeginTime")
    assert later["waiting"]["earliest_start"] == approx(later["submit"] + 2 * DAY, abs=60)
    assert later["waiting"]["expected_start"] is None


def _assert_short_of_capacity(report_on):
    def ahead(waiting):
        return {item["partition"]: (item["jobs"], item["complete"]) for item in waiting["ahead"]}

    # Of the two usable nodes, cpu02 has more idle: job 6 holds 8 CPUs and 8 GiB, the suspended job 2 GiB.
    wide = only_job(report_on(15))
    waiting = wide["waiting"]
    assert [room["partition"] for room in waiting["room"]] == ["batch", "debug"]
    for room in waiting["room"]:
        assert room["needed_per_node"] == {"cpu": 32, "memory": 10 * GIB}
        assert (room["most_idle"], room["nodes_with_room"]) == ({"cpu": 24, "memory": 118 * GIB}, 0)
    unavailable = [(node["name"], node["state"]) for node in waiting["unavailable_nodes"]]
    assert unavailable == [("cpu03", "draining"), ("cpu04", "down")]
    assert ahead(waiting) == {"batch": (0, True), "debug": (0, True)}
    assert waiting["expected_start"] == approx(wide["submit"] + DAY, abs=600)  # when job 6 runs out

    first = only_job(report_on(16))
    [room] = first["waiting"]["room"]
    assert (room["needed_per_node"]["gpu:a100"], room["most_idle"]["gpu:a100"]) == (2, 1)
    assert (room["nodes_with_room"], ahead(first["waiting"])) == (0, {"gpu": (0, True)})
    assert first["waiting"]["expected_start"] == approx(first["submit"] + 7 * DAY, abs=600)

    second = only_job(report_on(17))["waiting"]
    [room] = second["room"]
    assert (room["needed_per_node"]["gpu"], room["most_idle"]["gpu"], room["nodes_with_room"]) == (4, 3, 0)
    assert ahead(second) == {"gpu": (1, True)}
    assert second["expected_start"] is None  # it waits for a job without a time limit
