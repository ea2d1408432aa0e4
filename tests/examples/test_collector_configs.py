"""Each file of collector-config/, run by the real Collector and fed by the real agent."""

import pytest

from tests.examples.stack import ShippedCollector, certificates, write_url
from tests.support.agent import RunningAgent, get
from tests.support.collector import FileCollector
from tests.support.daemons import free_port
from tests.support.page import Page
from tests.support.prometheus import Prometheus, scrape_job

pytestmark = pytest.mark.usefixtures("needs_collector")

DEMO = ("--demo", "--interval", "0.5")
EVERYTHING = '{__name__=~"slurm_.+"}'
INSTANCE_ID, TOKEN = "123456", "glc_only-for-this-test"


def sent(page, destination="otlp"):
    return int(page.total("slurm_agent_exports_total", destination=destination, outcome="sent") or 0)


def identities(page):
    """Fails if a series is there twice, under whatever job or instance."""
    return {key for key in page.series(ignoring=("job", "instance")) if key[0].startswith("slurm_")}


def assert_same_series(agent, read_page):
    own = agent.page(lambda page: sent(page) >= 3, "three readings to be sent")
    arrived = agent.wait_until(lambda: sent(page := read_page()) >= sent(own) and page, "those readings")
    assert identities(arrived) == identities(own)
    assert arrived.by("slurm_job_count", "queue", "state") == own.by("slurm_job_count", "queue", "state")


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_debug_prints_the_points(tmp_path, protocol):
    with ShippedCollector(tmp_path, "debug.yaml") as collector:
        url = f"http://{collector.grpc_address}" if protocol == "grpc" else collector.url
        with RunningAgent(tmp_path, "--demo", "--otlp-endpoint", url, "--otlp-protocol", protocol):
            collector.wait_until(lambda: "Name: slurm.pool.wait.age" in collector.log, "a reading")
        assert "cluster: Str(demo)" in collector.log


def test_remote_write_gives_the_series_of_the_agents_page(tmp_path, needs_prometheus):
    with (
        Prometheus(tmp_path) as store,
        ShippedCollector(tmp_path, "remote-write.yaml", REMOTE_WRITE_URL=write_url(store)) as collector,
        RunningAgent(tmp_path, *DEMO, "--otlp-endpoint", collector.url) as agent,
    ):
        assert_same_series(agent, lambda: store.page(EVERYTHING))


def test_remote_write_keeps_readings_while_prometheus_is_away(tmp_path, needs_prometheus):
    with Prometheus(tmp_path) as store:
        store.terminate()
        with (
            ShippedCollector(tmp_path, "remote-write.yaml", REMOTE_WRITE_URL=write_url(store)) as collector,
            RunningAgent(tmp_path, *DEMO, "--otlp-endpoint", collector.url) as agent,
        ):
            agent.page(lambda page: sent(page) >= 5, "five readings to be accepted")
            agent.terminate()
            store.start()
            stored = "count_over_time(slurm_cluster_info[1h]) >= 5"
            assert collector.wait_until(lambda: store.query(stored), "those readings")


def test_push_and_pull_do_not_count_twice(tmp_path, needs_prometheus):
    port = free_port()
    scrape = [scrape_job("collector", port, honor_labels=True)]
    with (
        Prometheus(tmp_path, scrape) as gets_both,
        ShippedCollector(
            tmp_path,
            "push-and-pull.yaml",
            REMOTE_WRITE_URL=write_url(gets_both),
            PROMETHEUS_LISTEN=f"127.0.0.1:{port}",
        ) as collector,
        RunningAgent(tmp_path, *DEMO, "--otlp-endpoint", collector.url) as agent,
    ):
        assert_same_series(agent, lambda: Page.parse(get(f"http://127.0.0.1:{port}/metrics").content))
        gets_both.wait_until(lambda: gets_both.query("scrape_samples_scraped > 100"), "a scrape")
        assert_same_series(agent, lambda: gets_both.page(EVERYTHING))
        own_metrics = Page.parse(get(f"{gets_both.url}/metrics").content)
        assert own_metrics.total("prometheus_http_requests_total", handler="/api/v1/write", code="204") > 0


def test_gateway_takes_only_agents_with_the_password(tmp_path, needs_prometheus):
    ca_file, cert_file, key_file = certificates(tmp_path)
    (tmp_path / "htpasswd").write_text("agent:right\n")
    with (
        Prometheus(tmp_path) as store,
        ShippedCollector(
            tmp_path,
            "remote-write.yaml",
            "gateway.yaml",
            REMOTE_WRITE_URL=write_url(store),
            GATEWAY_HTPASSWD_FILE=tmp_path / "htpasswd",
            GATEWAY_CERT_FILE=cert_file,
            GATEWAY_KEY_FILE=key_file,
        ) as gateway,
    ):

        def destination(name, address, protocol, password):
            return (
                f'[[destinations]]\nname = "{name}"\nendpoint = "https://{address}"\n'
                f'protocol = "{protocol}"\nca_file = "{ca_file}"\n'
                f'username = "agent"\npassword_env = "{password}"\n'
            )

        config = (
            destination("known", gateway.http_address, "http/protobuf", "RIGHT")
            + destination("unknown_http", gateway.http_address, "http/protobuf", "WRONG")
            + destination("unknown_grpc", gateway.grpc_address, "grpc", "WRONG")
        )
        with RunningAgent(tmp_path, *DEMO, config=config, env={"RIGHT": "right", "WRONG": "wrong"}) as agent:
            agent.wait_until(lambda: sent(store.page(EVERYTHING), "known") >= 3, "three readings")
            page = agent.page()
    assert sent(page, "unknown_http") == sent(page, "unknown_grpc") == 0


@pytest.fixture
def cloud(tmp_path):
    """A Collector set up as Grafana Cloud's gateway is: TLS, basic auth and the /otlp path."""
    ca_file, cert_file, key_file = certificates(tmp_path)
    http = {
        "tls": {"cert_file": str(cert_file), "key_file": str(key_file)},
        "auth": {"authenticator": "basicauth"},
        "metrics_url_path": "/otlp/v1/metrics",
    }
    passwords = {"basicauth": {"htpasswd": {"inline": f"{INSTANCE_ID}:{TOKEN}"}}}
    with FileCollector(tmp_path, http=http, extensions=passwords) as backend:
        backend.variables = {
            "GRAFANA_CLOUD_ENDPOINT": f"https://127.0.0.1:{backend.http_port}/otlp",
            "GRAFANA_CLOUD_INSTANCE_ID": INSTANCE_ID,
            "GRAFANA_CLOUD_TOKEN": TOKEN,
            "QUEUE_DIRECTORY": tmp_path / "queue",
            "SSL_CERT_FILE": ca_file,
        }
        yield backend


def readings(collector):
    return [time for _, _, time in collector.points("slurm.cluster.info")]


def witnessed_by(witness):
    return f'[[destinations]]\nname = "witness"\nendpoint = "{witness.http_url}"\n'


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_disk_queue_loses_nothing_across_an_outage_and_a_restart(tmp_path, cloud, stop):
    with (
        FileCollector(tmp_path) as witness,
        ShippedCollector(tmp_path, "grafana-cloud.yaml", **cloud.variables) as collector,
        RunningAgent(
            tmp_path, *DEMO, "--otlp-endpoint", collector.url, config=witnessed_by(witness)
        ) as agent,
    ):
        collector.wait_until(lambda: readings(cloud), "a first delivery")
        cloud.terminate()
        before = len(readings(cloud))
        accepted = sent(agent.page(lambda page: sent(page) >= before + 10, "ten readings to be queued"))
        witness.wait_until(lambda: len(readings(witness)) >= accepted, "the witness")
        agent.kill()  # so that only the disk has them

        getattr(collector, stop)()
        retries = collector.log.count("Will retry")
        collector.start()
        collector.wait_until(lambda: collector.log.count("Will retry") > retries, "a failed attempt")
        cloud.start()

        taken = set(readings(witness)[:accepted])
        collector.wait_until(lambda: taken <= set(readings(cloud)), "every accepted reading")
        jobs = witness.points("slurm.job.count")
        arrived = cloud.points("slurm.job.count")
        assert [point for point in jobs if point[2] <= max(taken) and point not in arrived] == []
        assert TOKEN not in collector.log


def test_a_full_disk_queue_hands_readings_back_to_the_agent(tmp_path, cloud):
    cloud.terminate()
    with (
        FileCollector(tmp_path) as witness,
        ShippedCollector(tmp_path, "grafana-cloud.yaml", **cloud.variables, QUEUE_BYTES=300_000) as collector,
        RunningAgent(
            tmp_path, *DEMO, "--otlp-endpoint", collector.url, config=witnessed_by(witness)
        ) as agent,
    ):
        collector.wait_until(lambda: "queue is full" in collector.log, "the queue to fill")
        agent.page(
            lambda page: page.total("slurm_agent_export_backlog", destination="otlp") >= 3, "a backlog"
        )
        taken = readings(witness)
        cloud.start()
        collector.wait_until(lambda: len(readings(cloud)) >= len(taken), "every reading")
        assert readings(cloud)[: len(taken)] == taken


def test_a_wrong_token_shows_in_the_collectors_log(tmp_path, cloud):
    variables = cloud.variables | {"GRAFANA_CLOUD_TOKEN": "glc_wrong"}
    with (
        ShippedCollector(tmp_path, "grafana-cloud.yaml", **variables) as collector,
        RunningAgent(tmp_path, "--demo", "--otlp-endpoint", collector.url),
    ):
        collector.wait_until(lambda: "Dropping data" in collector.log, "a refusal")
    assert "401" in collector.log
    assert "glc_wrong" not in collector.log
    assert readings(cloud) == []
