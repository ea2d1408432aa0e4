"""A real slurmrestd: bad tokens, renewal, outages, the limit on jobs, and TLS."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading
import time
import zipfile

import pytest
import trustme

from otel_slurm.config import Rest
from otel_slurm.slurm.rest.token import claims
from tests.support.agent import RunningAgent, cli, once
from tests.support.daemons import wait_until
from tests.support.fake_restd import errors, rest_reader
from tests.support.slurm import Node, Site, Slurm, release

BAD_TOKEN = "the token is bad or expired"
EVERY_READING = {"jobs", "nodes", "diag", "ping", "accounting"}


@pytest.fixture(scope="module")
def fresh(needs_slurm):
    """It has accounting, and no job yet."""
    site = Site(
        [Node("n1")], ["batch Nodes=n1 Default=YES"], accounts={"physics": ""}, settings={"MessageTimeout": 3}
    )
    with Slurm(site) as cluster:
        yield cluster, read(cluster.rest_url, write_token(cluster), enable=["efficiency"])


@pytest.fixture(scope="module")
def slurm(fresh):
    cluster, _ = fresh
    cluster.start("-c 1")
    return cluster


@pytest.fixture(scope="module")
def bad_tokens(slurm):
    good, expired = slurm.token(), slurm.token(seconds=1)
    wait_until(lambda: time.time() > claims(expired)["exp"] + 1, "the token to expire")
    return {"forged": good[:-8] + "A" * 8, "expired": expired, "no JWT": "hunter2-hunter2"}


def write_token(slurm, token=None):
    (slurm.folder / "token.new").write_text(token or slurm.token())
    return str((slurm.folder / "token.new").replace(slurm.folder / "token"))


def read(url, token_file, max_jobs=20_000, ca_file=None, **settings):
    rest = Rest(url=url, token_file=token_file, max_jobs=max_jobs, ca_file=ca_file)
    return rest_reader(rest, **settings).read()


def jobs_up(page):
    return page.total("slurm_agent_source_up", source="jobs")


def test_an_empty_cluster_is_no_failure(fresh):
    _, snapshot = fresh
    assert errors(snapshot) == {}
    assert snapshot.accounting.runs == []
    for source in ("jobs", "reservations", "licenses"):
        assert snapshot.has(source)
        assert getattr(snapshot, source) == []


@pytest.mark.parametrize("way", ["rest_url", "rest_socket"])
@pytest.mark.parametrize("kind", ["forged", "expired", "no JWT"])
def test_a_bad_token_is_an_error_that_says_so(slurm, bad_tokens, way, kind):
    url = getattr(slurm, way)
    running = rest_reader(Rest(url=url, token_file=write_token(slurm)), slow_interval=1)
    assert errors(running.read()) == {}
    token_file = write_token(slurm, bad_tokens[kind])
    for snapshot in (running.read(), read(url, token_file)):
        assert errors(snapshot).keys() >= EVERY_READING
        assert all(error.startswith(BAD_TOKEN) for error in errors(snapshot).values()), errors(snapshot)
        assert {source for source in snapshot.status if snapshot.has(source)} <= {"config"}


@pytest.mark.parametrize("kind", ["good", "forged"])
def test_the_token_is_in_no_output(slurm, bad_tokens, tmp_path, kind):
    token = bad_tokens.get(kind) or slurm.token()
    env = {"SLURM_JWT": token, "OTEL_SLURM_REST_URL": slurm.rest_url, "OTEL_SLURM_LOG_LEVEL": "debug"}
    commands = (
        ["once", "--format", "json"],
        ["check", "--listen", "127.0.0.1:0"],
        ["record", tmp_path / "r.zip"],
    )
    outputs = []
    for command in commands:
        done = cli(*command, env=env)
        outputs.append(done.stdout + done.stderr)
        assert (done.returncode, BAD_TOKEN in outputs[-1]) == ((0, False) if kind == "good" else (1, True))
    with zipfile.ZipFile(tmp_path / "r.zip") as archive:
        outputs += [archive.read(name).decode() for name in archive.namelist()]
    assert not [part for part in token.split(".") for output in outputs if part in output]
    if kind == "forged":
        assert BAD_TOKEN in once("--replay", tmp_path / "r.zip", status=1).log


@pytest.mark.parametrize(
    "setting", ['token_file = "{}"', 'token_command = ["cat", "{}"]'], ids=["file", "command"]
)
def test_the_token_is_renewed_without_a_restart(slurm, bad_tokens, tmp_path, setting):
    setting = setting.format(write_token(slurm, bad_tokens["expired"]))
    config = f'interval = 0.5\n[[clusters]]\nrest = {{url = "{slurm.rest_socket}", {setting}}}'
    with RunningAgent(tmp_path, "--log-level", "debug", config=config) as agent:
        page = agent.page(lambda page: jobs_up(page) == 0)
        assert not {"slurm_cluster_job_count", "slurm_controller_up"} & page.names
        write_token(slurm, good := slurm.token())
        page = agent.page(lambda page: jobs_up(page) == 1 and "slurm_controller_up" in page.names)
        assert (
            page.total("slurm_cluster_job_count", state="running") == page.total("slurm_controller_up") == 1
        )
        assert BAD_TOKEN in agent.log
        assert not [token for token in (good, bad_tokens["expired"]) if token.split(".")[2] in agent.log]


def test_a_stopped_controller_fails_and_recovers(slurm):
    # So short a life makes every reading try to renew the token, which needs the controller.
    command = [
        "env",
        *(f"{name}={value}" for name, value in slurm.env.items()),
        "scontrol",
        "token",
        "lifespan=59",
    ]
    reader = rest_reader(Rest(url=slurm.rest_url, token_command=command), sorted(EVERY_READING))
    assert errors(reader.read()) == {}
    slurm.daemons["slurmctld"].terminate()
    try:
        snapshot = reader.read()
    finally:
        slurm.start_controller()
    if release() >= (24, 11):
        # Whether slurmrestd can reach accounting without the controller depends on its release.
        assert errors(snapshot).keys() - {"accounting"} == {"jobs", "nodes", "diag"}
        assert "token" not in errors(snapshot)["jobs"]
        assert [controller.up for controller in snapshot.ping] == [False]
    else:
        assert "a Slurm daemon is down" in errors(snapshot)["jobs"]
        assert not any(map(snapshot.has, ("jobs", "nodes", "diag")))
        assert not any(controller.up for controller in snapshot.ping)
    snapshot = reader.read()
    assert errors(snapshot) == {}
    assert (len(snapshot.jobs), snapshot.ping[0].up) == (1, True)


def test_a_stopped_slurmrestd_fails_and_recovers(slurm):
    readers = [
        rest_reader(Rest(url=url, token_file=write_token(slurm)))
        for url in (slurm.rest_url, slurm.rest_socket)
    ]
    assert [errors(reader.read()) for reader in readers] == [{}, {}]
    slurm.daemons["slurmrestd"].kill()
    try:
        failures = [errors(reader.read()) for reader in readers]
    finally:
        slurm.start_rest()
    for found, url in zip(failures, (slurm.rest_url, slurm.rest_socket), strict=True):
        assert found == dict.fromkeys(EVERY_READING, f"cannot reach slurmrestd at {url}: Connection refused")
    assert [len(reader.read().jobs) for reader in readers] == [1, 1]


@contextlib.contextmanager
def tls_before(port, certificate):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(context)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection(("127.0.0.1", port)) as server,
            ):
                while True:
                    source = select.select([client, server], [], [])[0][0]
                    if not (data := source.recv(65536)):
                        return
                    (server if source is client else client).sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_https_with_a_private_ca(slurm, tmp_path):
    authority, token_file, ca_file = trustme.CA(), write_token(slurm), str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(ca_file)
    with tls_before(slurm.rest_port, authority.issue_cert("127.0.0.1")) as url:
        snapshot = read(url, token_file, ca_file=ca_file)
        assert (errors(snapshot), len(snapshot.jobs)) == ({}, 1)
        error = errors(read(url, token_file))["jobs"]
        assert "certificate verify failed" in error
        assert "set ca_file" in error
    with tls_before(slurm.rest_port, authority.issue_cert("another.example")) as url:
        assert "mismatch" in errors(read(url, token_file, ca_file=ca_file))["jobs"]


def test_max_jobs_refuses_before_asking(lab, tmp_path):
    (tmp_path / "token").write_text(lab.token())
    if release() < (24, 5):
        wait_until(lambda: "Jobs pending:   1005" in lab.run("sdiag"), "the scheduler to count the jobs")
    before = lab.rpc_counts().get("REQUEST_JOB_INFO")
    found = errors(read(lab.rest_url, str(tmp_path / "token"), max_jobs=16))
    assert lab.rpc_counts().get("REQUEST_JOB_INFO") == before
    assert found.keys() == {"jobs"}
    assert "more than rest.max_jobs (16)" in found["jobs"]
    assert "use Slurm's commands" in found["jobs"]

    # 17 records, of which one is a pending array of 1,000 and three are the running tasks of another.
    snapshot = read(lab.rest_url, str(tmp_path / "token"), max_jobs=17)
    if release() >= (24, 5):
        assert (len(snapshot.jobs), sum(job.tasks for job in snapshot.jobs)) == (17, 1016)
    else:
        assert "jobs and array tasks" in errors(snapshot)["jobs"]


def test_a_cancelled_array_and_a_huge_new_one_are_one_record_each(needs_slurm):
    with Slurm(Site([Node("n1")], ["batch Nodes=n1 Default=YES"], accounting=False)) as slurm:
        slurm.run(f"scancel {slurm.submit('--hold --array=1-500')}")
        # Before v0.0.40 the scheduler's count decides, which may still hold the array for 30 s.
        wait_until(lambda: "Jobs pending:   0" in slurm.run("sdiag"), "the scheduler to count the jobs")
        reader = rest_reader(Rest(url=slurm.rest_url, token_file=write_token(slurm), max_jobs=2), ["jobs"])
        snapshot = reader.read()
        assert (errors(snapshot), len(snapshot.jobs)) == ({}, 1)

        slurm.submit("--hold --array=1-100000")
        snapshot = reader.read()
        assert errors(snapshot) == {}
        assert [job.tasks for job in snapshot.jobs if job.spec.state == "pending"] == [100_000]

        slurm.submit("--hold")
        assert "more than rest.max_jobs (2)" in errors(reader.read())["jobs"]
