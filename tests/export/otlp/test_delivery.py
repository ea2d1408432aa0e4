"""The real program against the real Collector."""

import itertools
import shutil
import subprocess
import threading

import pytest

from tests.support.agent import RunningAgent, cli
from tests.support.collector import FileCollector, attributes
from tests.support.receiver import OK, Receiver
from tests.support.stand_in import StandIn, demo_jobs
from tests.support.tls import certificates

pytestmark = pytest.mark.usefixtures("needs_collector")
TOKEN = "glc_s3cr3t-of-the-test"


def pushing_to(collector, protocol):
    url = collector.grpc_url if protocol == "grpc" else collector.http_url
    return "--otlp-endpoint", url, "--otlp-protocol", protocol


def reading_times(collector):
    return [
        time
        for labels, _, time in collector.points("slurm.cluster.job.count")
        if labels["state"] == "pending"
    ]


def exports(page, outcome, **labels):
    return page.total("slurm_agent_exports_total", outcome=outcome, **labels) or 0


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_first_reading_is_sent_at_once_and_5000_series_arrive_whole(tmp_path, protocol):
    slurm, running = StandIn(tmp_path), demo_jobs()[4]
    slurm.set_jobs([running | {"JobID": str(n), "Account": f"account-{n}"} for n in range(5000)])
    with FileCollector(tmp_path) as collector:
        flags = ("--no-listen", "--interval", 3600, "--max-series", 50_000, *pushing_to(collector, protocol))
        flags += ("--disable", "accounts,consumption,statistics")
        with RunningAgent(tmp_path, *flags, env=slurm.env) as agent:
            agent.wait_until(lambda: collector.points("slurm.agent.series.count"), "the first reading")
            assert agent.terminate() == 0
        counts = {labels["queue"]: value for labels, value, _ in collector.points("slurm.job.count")}
    assert counts == {f"account-{n}": 1 for n in range(5000)}


def test_the_resource_follows_the_variables_and_survives_a_restart(tmp_path):
    with FileCollector(tmp_path) as collector:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url,
            "OTEL_SERVICE_NAME": "watcher",
            "OTEL_RESOURCE_ATTRIBUTES": "site=north",
        }
        for start in (1, 2):
            with RunningAgent(tmp_path, "--demo", env=env) as agent:
                agent.wait_until(lambda start=start: len(collector.requests()) == start, "a reading")
        first, second = (attributes(request["resource"]) for request in collector.requests())
    assert first == second
    assert (first["service.name"], first["site"], bool(first["service.instance.id"])) == (
        "watcher",
        "north",
        True,
    )


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_every_reading_of_an_outage_arrives_afterwards_in_order(tmp_path, protocol):
    def taken(page):
        return exports(page, "sent") + page.total("slurm_agent_export_backlog")

    with FileCollector(tmp_path) as collector:
        collector.kill()  # before the start, as one that is killed loses what it has not yet written
        with RunningAgent(tmp_path, "--demo", "--interval", 0.5, *pushing_to(collector, protocol)) as agent:
            for _ in range(2):
                agent.page(
                    lambda page: page.total("slurm_agent_export_backlog") >= 10, "ten readings to queue"
                )
                collector.start()
                page = agent.page(
                    lambda page: page.total("slurm_agent_export_backlog") <= 1, "the queue to empty"
                )
                agent.wait_until(
                    lambda page=page: len(reading_times(collector)) >= taken(page), "all readings"
                )
                collector.terminate()
            assert exports(page, "dropped") == exports(page, "rejected") == 0
        # Each reading says how many came before it, so a gap or a repeat would show.
        sent = [
            value
            for labels, value, _ in collector.points("slurm.agent.exports")
            if labels["outcome"] == "sent"
        ]
        backlog = [value for _, value, _ in collector.points("slurm.agent.export.backlog")]
        assert [a + b for a, b in zip(sent, backlog, strict=True)] == list(range(len(sent)))
        assert all(a < b for a, b in itertools.pairwise(reading_times(collector)))


def test_grafana_clouds_three_settings_deliver_and_a_wrong_token_says_so(tmp_path):
    files = certificates(tmp_path)
    gateway = {
        "tls": {"cert_file": files.cert, "key_file": files.key},
        "auth": {"authenticator": "basicauth"},
        "metrics_url_path": "/otlp/v1/metrics",
    }
    with FileCollector(
        tmp_path, gateway, extensions={"basicauth": {"htpasswd": {"inline": f"123:{TOKEN}"}}}
    ) as collector:
        config = f"""[grafana_cloud]
            endpoint = "https://127.0.0.1:{collector.http_port}/otlp"
            instance_id = 123
            token_file = "token"
        """
        env = {"SSL_CERT_FILE": files.ca}  # the system trusts the real gateway
        (tmp_path / "token").write_text("glc_wrong-token\n")
        with RunningAgent(tmp_path, "--demo", "--interval", 0.5, config=config, env=env) as agent:
            agent.page(lambda page: page.total("slurm_agent_export_backlog") >= 4)
            checked = cli(
                "check", "--demo", "--no-listen", "--config", next(tmp_path.glob("agent-*.toml")), env=env
            )
            assert "the token or password is wrong" in checked.stdout
            assert agent.log.count("the token or password is wrong") == 1
            assert not collector.requests()
            (tmp_path / "token").write_text(f"{TOKEN}\n")
            page = agent.page(lambda page: exports(page, "sent") >= 4, "the queued readings")
            assert exports(page, "rejected") == 1
            assert "glc_" not in agent.log + checked.stdout


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_private_ca_with_a_client_certificate(tmp_path, protocol):
    files = certificates(tmp_path)
    tls = {"tls": {"cert_file": files.cert, "key_file": files.key, "client_ca_file": files.ca}}
    with FileCollector(tmp_path, tls, tls) as collector:
        flags = (
            "check",
            "--demo",
            "--no-listen",
            *(w.replace("http:", "https:") for w in pushing_to(collector, protocol)),
        )
        trusting = {"OTEL_EXPORTER_OTLP_CERTIFICATE": files.ca, "REQUESTS_CA_BUNDLE": "/dev/null"}
        identified = {
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": files.cert,
            "OTEL_EXPORTER_OTLP_CLIENT_KEY": files.key,
        }
        assert [cli(*flags, env=env).returncode for env in (identified, trusting, trusting | identified)] == [
            1,
            1,
            0,
        ]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_systems_roots_are_trusted_unless_a_ca_file_replaces_them(tmp_path, protocol):
    roots, stranger = tmp_path / "roots", tmp_path / "stranger"
    roots.mkdir()
    stranger.mkdir()
    files = certificates(tmp_path)
    shutil.copy(files.ca, roots)
    subprocess.run(["openssl", "rehash", roots], check=True, capture_output=True)
    tls = {"tls": {"cert_file": files.cert, "key_file": files.key}}
    with FileCollector(tmp_path, tls, tls) as collector:
        plain = pushing_to(collector, protocol)
        flags = ("check", "--demo", "--no-listen", *(word.replace("http:", "https:") for word in plain))
        environments = (
            {"SSL_CERT_FILE": files.ca},
            {"SSL_CERT_DIR": f"{tmp_path}/missing:{roots}"},
            {},
            {"SSL_CERT_FILE": files.ca, "OTEL_EXPORTER_OTLP_CERTIFICATE": certificates(stranger).ca},
        )
        assert [cli(*flags, env=env).returncode for env in environments] == [0, 0, 1, 1]


def test_plain_http_to_a_tls_port_costs_one_reading(tmp_path):
    files = certificates(tmp_path)
    with (
        FileCollector(tmp_path, {"tls": {"cert_file": files.cert, "key_file": files.key}}) as collector,
        RunningAgent(tmp_path, "--demo", "--interval", 0.5, "--otlp-endpoint", collector.http_url) as agent,
    ):
        page = agent.page(lambda page: page.total("slurm_agent_export_backlog") >= 4)
    assert exports(page, "rejected") <= 1  # none, if the Collector hangs up before its answer is read


def test_destinations_share_no_token_and_one_that_hangs_delays_nothing(tmp_path):
    release = threading.Event()
    with (
        Receiver() as first,
        Receiver() as second,
        Receiver(usual=lambda _: release.wait(600) and OK) as hanging,
    ):
        config = f"""interval = 0.2
            [[destinations]]\nname = "hanging"\nendpoint = "{hanging.url}"\ntimeout = 600
            [[destinations]]\nname = "second"\nendpoint = "{second.url}"\ntoken_env = "SECOND"
        """
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": first.url,
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20for-first,X-Scope-OrgID=a",
            "SECOND": "for-second",
        }
        with RunningAgent(tmp_path, "--demo", config=config, env=env) as agent:
            page = agent.page(
                lambda page: min(exports(page, "sent", destination=d) for d in ("otlp", "second")) > 5
            )
            assert exports(page, "sent", destination="hanging") == 0
            assert agent.terminate() == 0
        release.set()
    given = [
        {(r.headers.get("authorization"), r.headers.get("x-scope-orgid")) for r in d.requests}
        for d in (first, second, hanging)
    ]
    assert given == [{("Bearer for-first", "a")}, {("Bearer for-second", None)}, {(None, None)}]
