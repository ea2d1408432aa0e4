"""No shipped Collector config loses what it has accepted, when it restarts or its backend answers 429."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.examples.stack import ShippedCollector, write_url
from tests.support.agent import RunningAgent, cli, session
from tests.support.collector import FileCollector
from tests.support.daemons import free_port
from tests.support.prometheus import Prometheus
from tests.support.receiver import OK, Receiver

pytestmark = pytest.mark.usefixtures("needs_collector")

REMOTE_WRITERS = ["remote-write.yaml", "push-and-pull.yaml"]
BACK_OFF = "--feature-gates=exporter.prometheusremotewritexporter.RetryOn429"
TOO_MANY = (429, {}, b"")


def agent_with_witness(folder, collector, witness):
    config = f'[[destinations]]\nname = "witness"\nendpoint = "{witness.http_url}"\n'
    return RunningAgent(folder, "--demo", "--interval", 0.5, "--otlp-endpoint", collector.url, config=config)


def remote_writer(folder, name, url, **variables):
    listen = f"127.0.0.1:{free_port()}"
    return ShippedCollector(folder, name, REMOTE_WRITE_URL=url, PROMETHEUS_LISTEN=listen, **variables)


def milliseconds(collector):
    return [time // 10**6 for _, _, time in collector.points("slurm.cluster.info")]


def stored(store):
    return [round(time * 1000) for row in store.query("slurm_cluster_info[1h]") for time, _ in row["values"]]


def accepted(agent, witness, least):
    """The times of the readings that the Collector has accepted, once they are that many."""

    def sent(page):
        return int(page.total("slurm_agent_exports_total", destination="otlp", outcome="sent") or 0)

    count = sent(agent.page(lambda page: "slurm_agent_exports_total" in page.names and sent(page) >= least))
    witness.wait_until(lambda: len(milliseconds(witness)) >= count, "the witness")
    return milliseconds(witness)[:count]


def assert_all_arrive(collector, times, read):
    collector.wait_until(lambda: max(read(), default=0) >= times[-1], "the last reading")
    assert sorted(set(read()))[: len(times)] == times


@pytest.mark.parametrize(("name", "stop"), list(zip(REMOTE_WRITERS, ["kill", "terminate"], strict=True)))
def test_remote_write_loses_nothing_in_a_restart(tmp_path, needs_prometheus, name, stop):
    with Prometheus(tmp_path) as store, FileCollector(tmp_path) as witness:
        store.terminate()
        with remote_writer(tmp_path, name, write_url(store)) as collector:
            with agent_with_witness(tmp_path, collector, witness) as agent:
                times = accepted(agent, witness, 6)
            getattr(collector, stop)()
            store.start()
            collector.start()
            assert_all_arrive(collector, times, lambda: stored(store))


@contextlib.contextmanager
def rate_limiter(url, refuses):
    """Passes writes on to `url`, but answers 429 to those whose number `refuses` picks."""
    statuses = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if refuses(len(statuses)):
                statuses.append(429)
            else:
                with session() as plain:
                    statuses.append(plain.post(url, body, headers=dict(self.headers), timeout=30).status_code)
            self.send_response(statuses[-1])
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", statuses
        server.shutdown()


@pytest.mark.parametrize(("name", "flags"), list(zip(REMOTE_WRITERS, [[], [BACK_OFF]], strict=True)))
def test_remote_write_loses_nothing_to_429(tmp_path, needs_prometheus, name, flags):
    with (
        Prometheus(tmp_path) as store,
        FileCollector(tmp_path) as witness,
        rate_limiter(write_url(store), lambda number: number % 3 != 2) as (url, statuses),
        remote_writer(tmp_path, name, url) as collector,
    ):
        if flags:
            collector.terminate()
            collector.command += flags
            collector.start()
        with agent_with_witness(tmp_path, collector, witness) as agent:
            times = accepted(agent, witness, 6)
        assert_all_arrive(collector, times, lambda: stored(store))
    assert set(statuses) == {204, 429}


@pytest.mark.parametrize("name", REMOTE_WRITERS)
def test_events_stay_with_the_agent_until_the_backend_has_them(tmp_path, name):
    with (
        Receiver(TOO_MANY, usual=OK) as backend,
        remote_writer(tmp_path, name, backend.url, LOGS_URL=f"{backend.url}/v1/logs") as collector,
    ):
        check = ("check", "--demo", "--no-listen", "--otlp-endpoint", collector.url, "--signals", "logs")
        assert "429" in cli(*check).stdout  # on which an agent tries again
        assert "accepted a test event" in cli(*check).stdout
        assert len(backend.requests) == 2


def test_the_node_gateway_loses_nothing_in_an_outage_and_a_restart(tmp_path):
    with FileCollector(tmp_path) as backend, FileCollector(tmp_path) as witness:
        backend.terminate()
        with (
            ShippedCollector(
                tmp_path, "node-gateway.yaml", BACKEND_OTLP_ENDPOINT=backend.http_url
            ) as gateway,
            agent_with_witness(tmp_path, gateway, witness) as agent,
        ):
            agent.wait_until(lambda: len(milliseconds(witness)) >= 6, "six readings")
            times = milliseconds(witness)
            gateway.kill()
            backend.start()
            gateway.start()
            assert_all_arrive(gateway, times, lambda: milliseconds(backend))
