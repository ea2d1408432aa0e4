"""What the page at / says, and to whom. The right values are those of tests/support/workload.py."""

import json
import re
import zipfile

import pytest

from otel_slurm.overview.status import Names, Reading, Status
from otel_slurm.overview.trust import Trust
from otel_slurm.runtime.status_page import StatusPage
from tests.support.agent import RECORDINGS, RunningAgent, get, session
from tests.support.daemons import free_port
from tests.support.node_agent import RunningNodeAgent
from tests.support.receiver import OK, Receiver
from tests.support.stand_in import DEMO_RECORDING, StandIn, demo_jobs
from tests.support.status_page import DOWN, FAST, node_with_gpus, status_page, stop_controller

ACCOUNTS = ("physics", "chem", " ml ")


def with_private_jobs(config):
    return re.sub(r"(?m)^(PrivateData *= *).*", r"\1jobs", config)


@pytest.mark.parametrize("recording", ["22.05-commands", "26.05-v0.0.45"])
def test_the_workload(tmp_path, recording):
    with RunningAgent(tmp_path, "--replay", RECORDINGS / f"{recording}.zip") as agent:
        page = status_page(agent)
    assert f"the status page is at {agent.url}/\n" in agent.log
    assert page.row("CPUs allocated") == ["18%", "47 of 264 153 idle"]
    assert page.bars[:2] == ["47 allocated, 153 idle, 64 unavailable", "4 allocated, 4 idle"]
    assert page.row("Jobs running") == ["7", "from 3 accounts"]
    assert page.row("Jobs pending") == ["1,005", "3 for lack of capacity"]
    assert page.row("Nodes out of service") == ["2", "of 7 nodes"]
    assert [page.row(pool)[-1] for pool in ("batch", "debug", "gpu")] == ["1,003", "1", "2"]
    assert (page.row("a100"), page.row("h100")) == (["1 of 4 idle"], ["1 of 2 idle"])
    assert page.row("batch", "") == ["24", "118 GiB"]  # the largest job that fits
    assert page.row("ml") == ["2", "12", "4"]
    assert page.row("chem", "batch", "JobHeldUser")[:3] == ["1,000", "2,000", "0"]
    assert page.row("cpu04")[:2] == ["down", "no power"]


def test_it_works_under_any_path_and_never_causes_a_query(tmp_path):
    slurm, calls = StandIn(tmp_path), tmp_path / "calls"
    slurm.behave("nodes", f"echo >> {calls}; cat {slurm.folder}/nodes.txt")
    with RunningAgent(tmp_path, "--interval", 3600, env=slurm.env) as agent, session() as client:
        page = status_page(agent)
        older = re.compile(r"Read ([2-9]|\d\d) s ago")
        agent.wait_until(lambda: older.search(status_page(agent).text), "it to grow older")
        head = client.head(f"{agent.url}/")
        assert get(f"{agent.url}/?cluster=other").status_code == 404
    assert calls.read_text() == "\n"
    assert set(page.links) == {"metrics"}
    assert '<meta http-equiv="refresh" content="30">' in page.html
    assert (head.status_code, head.content, head.headers["Cache-Control"]) == (200, b"", "no-store")
    assert head.headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_before_the_first_reading_and_when_the_next_is_late(tmp_path):
    slurm, gate = StandIn(tmp_path), tmp_path / "gate"
    slurm.behave("nodes", f"until [ -e {gate} ]; do sleep 0.1; done; cat {slurm.folder}/nodes.txt")
    with RunningAgent(tmp_path, config=FAST, env=slurm.env) as agent:
        try:
            assert not status_page(agent, "Waiting for the first reading").rows
            gate.touch()
            status_page(agent, "Every source answers")
            gate.unlink()
            assert "The reading is old" in status_page(agent, "A reading is due every 1 s").text
        finally:
            gate.touch()


def test_a_failed_source_is_no_empty_cluster(tmp_path):
    slurm = StandIn(tmp_path)
    with RunningAgent(tmp_path, config=FAST, env=slurm.env) as agent:
        status_page(agent, "JobHeldUser")
        slurm.behave("jobs", DOWN)
        page = status_page(agent, "Cannot read jobs")
        assert page.row("Jobs running") == ["?", "could not be read"]
        assert (page.row("batch")[0], page.row("batch")[-2:]) == ("37 of 128 idle", ["?", "?"])
        assert "Unable to contact slurm controller (connect failure) Remedy: start slurmctld" in page.text
        assert "No job" not in page.text

        slurm.set_jobs([])
        slurm.behave("nodes", DOWN)
        page = status_page(agent, "Cannot read nodes")
        assert page.row("CPUs allocated") == page.row("Nodes out of service") == ["?", "could not be read"]
        assert not page.bars
        assert "No node" not in page.text
        assert status_page(agent, "No job is running").row("Jobs running") == ["0"]


def test_it_has_the_credentials_and_the_refusal_of_metrics(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.answer("config", with_private_jobs(DEMO_RECORDING.replies["config"].text))
    with RunningAgent(tmp_path, config=FAST, env=slurm.env | {"PASSWORD": "only-for-this-test"}) as agent:
        agent.wait_until(lambda: "serving" in agent.log and get(f"{agent.url}/readyz").ok, "a reading")
        refused = get(f"{agent.url}/")
        assert (refused.status_code, refused.text) == (403, get(f"{agent.url}/metrics").text)

        agent.reload(FAST + "[server]\nusername = 'me'\npassword_env = 'PASSWORD'")
        assert status_page(agent, "physics", auth=("me", "only-for-this-test"))
        for auth in (None, ("me", "wrong")):  # while the page above is still kept
            assert get(f"{agent.url}/", auth=auth).status_code == 401
        assert get(f"{agent.url}/?cluster=other").status_code == 401


def test_nothing_is_named_until_slurm_has_told_whether_it_is_private(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.behave("config", DOWN)
    slurm.behave("shares", "echo 'no share for physics' >&2; exit 1")
    with RunningAgent(tmp_path, config=FAST, env=slurm.env) as agent:
        agent.wait_until(lambda: "no share for physics" in agent.log, "the error")
        page = status_page(agent, "No numbers are shown")
    assert "Remedy: start slurmctld" in page.text
    assert not (page.rows or any(name in page.text for name in (*ACCOUNTS, "batch", "cpu04")))


def test_it_names_only_what_metrics_names_and_follows_a_reload(tmp_path):
    slurm = StandIn(tmp_path)
    with RunningAgent(tmp_path, config=FAST, env=slurm.env) as agent:
        page = status_page(agent, "physics")
        assert not {job["UserName"] for job in demo_jobs()} & set(page.text.split())

        slurm.behave("shares", "echo 'no share for chem' >&2; exit 1")
        agent.reload(FAST + "exclude_queues = ['chem']\nexclude_pools = ['gpu*']\ndisable = ['faults']")
        page = status_page(agent, "The page names no nodes")
        assert page.row("Jobs pending")[0] == "2"
        assert not any(name in page.text for name in ("chem", "gpu", "a100", "cpu04", "no power"))

        agent.reload(FAST + "disable = ['native']\nenable = ['nodes']")
        page = status_page(agent, "The page names no accounts")
        assert page.row("CPUs allocated")[0] == "18%"
        assert page.row("Jobs pending") == ["?", "were not asked for"]
        assert not any(name in page.text for name in (*ACCOUNTS, "batch"))

        agent.reload("interval = 'soon'")
        status_page(agent, "The last reload failed")


def test_jobs_that_are_hidden_from_the_agent_are_unknown_and_the_flag_has_a_remedy(tmp_path):
    with (
        zipfile.ZipFile(RECORDINGS / "26.05-commands.zip") as real,
        zipfile.ZipFile(tmp_path / "private.zip", "w") as private,
    ):
        files = {name: real.read(name).decode() for name in real.namelist()}
        manifest = json.loads(files["manifest.json"]) | {"uid": 4321}
        # Slurm's answer has no record of this user, so it is no operator.
        manifest["replies"]["admin_level"] = manifest["replies"]["limits"]
        files |= {"manifest.json": json.dumps(manifest), "admin_level.txt": files["limits.txt"]}
        files["config.txt"], files["jobs.txt"] = with_private_jobs(files["config.txt"]), ""
        for name, text in files.items():
            private.writestr(name, text)
    config = "[server]\nignore_private_data = true"
    with RunningAgent(tmp_path, "--replay", tmp_path / "private.zip", config=config) as agent:
        page = status_page(agent, "Some numbers are incomplete")
    assert page.row("Jobs running") == ["?", "hidden by PrivateData"]
    assert re.search(r"jobs is incomplete \(private_data\): .*Operator", page.text)
    assert "No job" not in page.text


def test_a_cardinality_limit_is_told_but_raises_no_alarm(tmp_path):
    with RunningAgent(tmp_path, "--demo", "--max-series", 700) as agent:
        page = status_page(agent, "Every source answers")
    assert re.search(r"less detail than this page: .* does not fit .* raise max_series", page.text)
    assert page.row("CPUs allocated") == ["18%", "47 of 264 153 idle"]
    assert "Replayed from a recording" in page.text


def test_a_source_that_has_not_answered_yet(tmp_path):
    slurm, gate = StandIn(tmp_path), tmp_path / "gate"
    slurm.behave("shares", f"until [ -e {gate} ]; do sleep 0.1; done")
    with RunningAgent(tmp_path, config=FAST + "timeout = 600", env=slurm.env) as agent:
        try:
            assert "shares has not answered yet" in status_page(agent, "Waiting for 1 source").text
        finally:
            gate.touch()


def test_readings_that_have_stopped():
    reading = Reading("big", 0, 0, Trust([], [], [], []), Names(True, True, True, False), None)
    stuck = Status("", False, 60, reading, age=600, has_failed=False, is_stuck=True, reload_worked=True)
    html = StatusPage(lambda: [stuck], list).render("").decode()
    assert all(words in html for words in ("Read 10 min ago", "Readings have stopped", "restart the agent"))


def test_a_destination_is_shown_as_it_is_now_and_without_its_secrets(tmp_path):
    with Receiver(usual=(503, {}, b"no room for only-for-this-test")) as receiver:
        closed = f"http://127.0.0.1:{free_port()}"
        config = f"""
            interval = 3600
            [[destinations]]
            name = "busy"
            endpoint = "{receiver.url}"
            token_env = "TOKEN"
            [[destinations]]
            name = "gone"
            endpoint = "{closed}/key-in-the-path"
        """
        with RunningAgent(tmp_path, "--demo", config=config, env={"TOKEN": "only-for-this-test"}) as agent:
            page = status_page(agent, "Pushing to busy, gone fails")
            assert "HTTP 503: no room for [hidden] Remedy: start the receiver" in page.text
            assert f"cannot reach {closed}: " in page.row("gone")[1]
            assert not any(secret in page.html for secret in ("only-for-this-test", "key-in-the-path"))
            assert page.row("busy")[2:] == ["0", "0", "0", "1"]
            receiver.usual = OK  # long before the next reading
            agent.wait_until(
                lambda: status_page(agent, "Pushing to gone fails").row("busy")[2:] == ["1", "0", "0", "0"],
                "the reading to count as sent",
            )


def test_a_receivers_complaint_about_the_data_stays_in_the_log(tmp_path):
    with (
        Receiver(usual=(400, {}, b"bad value for user=alice")) as receiver,
        RunningAgent(tmp_path, "--demo", "--otlp-endpoint", receiver.url) as agent,
    ):
        page = status_page(agent, "it rejected a reading")
        agent.wait_until(lambda: "alice" in agent.log, "the complaint")
    assert "alice" not in page.html


def test_several_clusters_and_one_that_a_reload_removes(tmp_path):
    slurm = StandIn(tmp_path)
    stop_controller(slurm)
    north = f'[[clusters]]\nname = "north"\nreplay = "{RECORDINGS}/26.05-commands.zip"\n'
    down = '[[clusters]]\nname = "a/b?"'
    with RunningAgent(tmp_path, config=north + down, env=slurm.env) as agent:
        status_page(agent, "1,005")
        page = status_page(agent, "sources failed")
        assert page.row("north")[1:-1] == ["153 of 264 idle", "4 of 8 idle", "7", "1,005", "2"]
        assert page.row("a/b?")[1:-1] == ["?"] * 5
        assert "start slurmctld" in status_page(agent, query=page.links[0]).text
        agent.reload(down)
        assert "north" not in status_page(agent, "No numbers are shown").text
        assert get(f"{agent.url}/?cluster=north").status_code == 404


def test_a_node_has_its_jobs_held_against_used(tmp_path):
    tree, env = node_with_gpus(tmp_path)
    with RunningNodeAgent(tmp_path, "--config", tree.config_file, "--interval", 1, env=env) as agent:
        page = status_page(agent, "0.0 of 1 busy")
        user, account, pool, cpus, memory, gpus = page.row(tree.jobs.two_gpus)
        assert (user, account, pool, cpus, gpus) == ("games", "ml", "gpu", "0.0 of 1 busy", "90%, 0% busy")
        assert memory.endswith(" of 40 MiB")
        assert (page.row("Jobs"), page.row("Allocated GPUs in use")[1]) == (["10"], "0.9 of 4 busy")

        tree.configure("exclude_queues = ['ml']")
        agent.reload()
        page = status_page(agent, "Jobs 8")
        assert "games" not in page.text
        assert "more job" in page.text  # those of an unknown account count, but are not named

        tree.configure(node="disable = ['node_jobs']")
        agent.reload()
        assert "games" not in status_page(agent, "The page names no jobs").text

        tree.cgroup.rename(tmp_path / "elsewhere")
        assert status_page(agent, "Cannot read cgroups").row("Jobs") == ["?", "could not be read"]


def test_a_large_cluster_has_a_small_page_that_says_what_it_leaves_out(tmp_path):
    slurm = StandIn(tmp_path)
    lines = DEMO_RECORDING.replies["nodes"].text.splitlines()
    gpu_node, down_node = (next(x for x in lines if f"NodeName={name} " in x) for name in ("gpu01", "cpu04"))
    nodes = [
        re.sub(r"Partitions=\S+", f"Partitions=p{n % 300},all", gpu_node if n % 2 else down_node)
        .replace("gpu01", f"n{n}")
        .replace("cpu04", f"n{n}")
        .replace("a100", f"type{n % 400}")
        for n in range(2000)
    ]
    slurm.answer("nodes", "\n".join(nodes) + "\n")
    slurm.answer("partitions", "No partitions in the system\n")
    models = [next(job for job in demo_jobs() if job["Reason"] == reason) for reason in ("None", "Priority")]
    slurm.set_jobs(
        [
            models[n % 2]
            | {"JobID": str(n), "ArrayJobID": str(n), "Account": f"a{n}", "Partition": "all"}
            | {"State": "PENDING" if n % 2 else "RUNNING"}
            for n in range(1, 401)
        ]
    )
    with RunningAgent(tmp_path, env=slurm.env) as agent:
        page = status_page(agent)
    assert len(page.html.encode()) < 200_000
    assert page.row("Nodes out of service") == ["1,000", "of 2,000 nodes"]
    assert page.row("all")[-2:] == ["200", "200"]  # the largest partitions are those that stay
    for left_out in ("271 more partitions", "185 more types", "185 more rows", "985 more nodes"):
        assert f"and {left_out}" in page.text


@pytest.mark.parametrize(
    ("module", "function", "status", "words"),
    [
        ("runtime.monitor", "cluster_overview", 200, "The last reading cannot be shown"),
        ("runtime.status_page", "trust_in", 200, "The last reading cannot be shown"),
        ("web.rendering", "render", 500, "the status page failed"),
    ],
)
def test_a_bug_in_the_page_costs_no_reading(tmp_path, module, function, status, words):
    (tmp_path / "sitecustomize.py").write_text(
        f"import otel_slurm.{module} as module\nmodule.{function} = lambda *_, **__: 1 / 0"
    )
    with RunningAgent(
        tmp_path, "--demo", "--log-level", "debug", config=FAST, env={"PYTHONPATH": tmp_path}
    ) as agent:
        agent.wait_until(lambda: agent.log.count(" series\n") >= 2, "two readings")
        answers = [get(f"{agent.url}/") for _ in range(2)]
        assert agent.page().total("slurm_cluster_job_count", state="running") == 7
    assert (answers[-1].status_code, words in answers[-1].text) == (status, True)
    assert agent.log.count("ZeroDivisionError") == 1


def test_a_nodes_first_reading_says_that_the_use_of_cpus_is_unknown(tmp_path):
    tree, env = node_with_gpus(tmp_path)
    with RunningNodeAgent(tmp_path, "--config", tree.config_file, "--interval", 3600, env=env) as agent:
        assert status_page(agent).row(tree.jobs.two_gpus)[3] == "1 allocated, use unknown"
