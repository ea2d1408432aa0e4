"""Separators, newlines and bytes that are not UTF-8, in everything that people type."""

import json

import pytest

from tests.live.ways import WAYS, environment, nonzero, read, shortfalls
from tests.support.agent import cli
from tests.support.daemons import wait_until
from tests.support.slurm import Node, Site, Slurm

TYPED = {
    "separators": b"a|b c=d;e\x1ff\x1eg",
    "newline": b"one\ntwo\n\nthree",
    "unicode": "größe 试验 🙂".encode(),
    "latin1": b"caf\xe9 \xff\xfex",
    "terminal": b"a\x1b[2Jb\x07cd\xc2\x9be",
    "quotes": b"a\\\"b'{c}[bold]\\nd",
    "keys": b"x State=DOWN RealMemory=1 NodeCnt=9",
}
TEXTS = {key: typed.decode(errors="replace") for key, typed in TYPED.items()}


@pytest.fixture(scope="module")
def cluster(needs_slurm):
    nodes = [Node("busy", more="Features=x,größe"), Node("reserved"), *(Node(key) for key in TYPED)]
    with Slurm(Site(nodes, ["batch Nodes=ALL Default=YES"], accounting=False)) as slurm:
        for key, typed in TYPED.items():
            update = ["scontrol", "update", f"nodename={key}"]
            slurm.run([*update, "state=drain", b"reason=" + typed])
            slurm.run([*update, b"comment=" + typed, b"extra=" + typed])
            options = [b"--job-name=" + typed, b"--comment=" + typed, b"--account=" + typed]
            slurm.start([*options, "-w", "busy", "-c", "2", "--constraint=x|größe"])
            slurm.submit([*options, "--hold", "-c", "3", "--constraint=[x|größe]"])
            reserve = ["scontrol", "create", "reservation", b"reservationname=" + typed, "users=root"]
            start = "now" if key == "newline" else "now+1days"  # an active one is named in its node's record
            slurm.run([*reserve, f"starttime={start}", "duration=60", "nodes=reserved", "flags=overlap"])
        slurm.run(["scontrol", "update", "nodename=busy", b"comment= Reason=no\n" + TYPED["keys"]])
        yield slurm


@pytest.fixture(scope="module", params=WAYS)
def page(cluster, request):
    return read(cluster, request.param)


def test_no_row_is_lost(page):
    assert not shortfalls(page)
    assert set(page.by("slurm_agent_source_up", "source").values()) == {1}
    assert page.log == ""


@pytest.mark.parametrize(("state", "cpus"), [("running", 2), ("pending", 3)])
def test_jobs_keep_their_account_and_size(page, state, cpus):
    found = page.by("slurm_job_resource_amount", "queue", state=state, resource_type="cpu")
    assert found == {text.lower(): cpus for text in TEXTS.values()}


def test_nodes_keep_their_state_and_reason(page):
    states = nonzero(page.by("slurm_cluster_node_count", "state"))
    assert states == {"mixed": 1, "idle": 1, "drained": len(TYPED)}
    assert page.total("slurm_cluster_resource_amount", resource_type="memory") == (len(TYPED) + 2) * 2**37
    reasons = {(key, " ".join(text.split())) for key, text in TEXTS.items()}
    assert set(page.by("slurm_node_fault_age_seconds", "node", "reason")) == reasons


def test_reservations_keep_their_name_and_size(page):
    assert page.by("slurm_reservation_node_count", "reservation") == dict.fromkeys(TEXTS.values(), 1)


def is_harmless(output):
    return all(char.isprintable() or char == "\n" for char in output)


@pytest.mark.parametrize("way", WAYS)
def test_the_inventory_has_the_names_as_typed(cluster, way):
    done = cli("inventory", env=environment(cluster, way))
    assert (done.returncode, done.stderr) == (0, "")
    assert is_harmless(done.stdout)
    names = [job["name"] for job in json.loads(done.stdout)["jobs"]]
    assert names == [text for text in TEXTS.values() for _ in ("running", "pending")]


@pytest.mark.parametrize("way", WAYS)
def test_no_control_character_reaches_the_terminal(cluster, way):
    done = cli("once", env=environment(cluster, way) | {"COLUMNS": 200})
    assert done.returncode == 0, done.stderr
    assert is_harmless(done.stdout + done.stderr)
    assert "größe 试验" in done.stdout and r"a\x1b[2Jb\x07c" in done.stdout and "[bold]" in done.stdout


def test_an_account_may_hold_the_usual_delimiter_of_sacct(needs_slurm):
    account = "a|b"
    site = Site([Node("n1")], ["batch Nodes=n1 Default=YES"], accounts={account: ""})
    with Slurm(site) as slurm:
        slurm.start(["-A", account], script="sleep 1", until="COMPLETED")

        def counted_runs():
            page = read(slurm, "commands", "--enable", "efficiency")
            return page.by("slurm_efficiency_runs_total", "queue")

        assert wait_until(counted_runs, "the record") == {account: 1}
