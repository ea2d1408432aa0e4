"""One agent on live Slurm, read by every path at once."""

import collections
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agent import RunningAgent, get
from tests.support.collector import Collector
from tests.support.daemons import free_port, wait_until
from tests.support.prometheus import Prometheus, scrape_job
from tests.support.workload import assert_workload_values

PATHS = ("http", "grpc")
ADDED_ON_THE_WAY = ("job", "instance", "exported_job", "exported_instance")
QUERIES = ("JOB_INFO", "NODE_INFO", "PARTITION_INFO", "PING", "BUILD_INFO", "SHARE_INFO", "ASSOC_MGR_INFO")


@pytest.mark.usefixtures("needs_collector", "needs_prometheus")
def test_http_grpc_and_the_scrape_give_the_same_series_and_values(lab, tmp_path):
    inputs, outputs = ({path: free_port() for path in PATHS} for _ in range(2))
    collector_config = {
        "receivers": {f"otlp/{p}": {"protocols": {p: {"endpoint": f"127.0.0.1:{inputs[p]}"}}} for p in PATHS},
        "exporters": {
            f"prometheus/{p}": {"endpoint": f"127.0.0.1:{outputs[p]}", "without_scope_info": True}
            for p in PATHS
        },
        "service": {
            "pipelines": {
                f"metrics/{p}": {"receivers": [f"otlp/{p}"], "exporters": [f"prometheus/{p}"]} for p in PATHS
            }
        },
    }
    agent_config = f"""interval = 3600
        enable = ["users", "nodes", "job_detail", "efficiency", "usage"]
        [[destinations]]\nname = "http"\nendpoint = "http://127.0.0.1:{inputs["http"]}"
        [[destinations]]\nname = "grpc"\nendpoint = "http://127.0.0.1:{inputs["grpc"]}"\nprotocol = "grpc"
    """
    with (
        Collector(tmp_path, collector_config),
        RunningAgent(tmp_path, config=agent_config, env=lab.env) as agent,
    ):
        served = agent.page()
        jobs = [scrape_job(name, port) for name, port in {**outputs, "pull": agent.port}.items()]
        with Prometheus(tmp_path, jobs) as prometheus:

            def stored(path):
                return prometheus.page(f'{{job="{path}", __name__=~"slurm_.+"}}')

            for path in (*PATHS, "pull"):
                wait_until(lambda path=path: len(stored(path).samples) >= len(served.samples) - 1, path)
            prometheus.hold_still()
            expected = {key: value for key, value in served.series().items() if key[0] != "target_info"}
            for path in (*PATHS, "pull"):
                assert_workload_values(stored(path))
                assert stored(path).series(ignoring=ADDED_ON_THE_WAY) == expected


def test_fifty_scrapes_cause_no_query_and_sigterm_ends_the_agent(lab, tmp_path):
    def queries():
        return collections.Counter({name: lab.rpc_counts().get(f"REQUEST_{name}", 0) for name in QUERIES})

    before = queries()
    with RunningAgent(tmp_path, "--interval", 3600, env=lab.env) as agent, ThreadPoolExecutor(10) as scrapers:
        agent.page()
        after_one_reading = queries()
        pages = set(scrapers.map(lambda _: get(f"{agent.url}/metrics").text, range(50)))
        assert queries() == after_one_reading
        assert agent.terminate() == 0
    assert len(pages) == 1
    assert [(after_one_reading - before)[name] for name in ("JOB_INFO", "NODE_INFO")] == [1, 1]


def test_five_readings_take_at_most_forty_rpcs(lab, tmp_path):
    """The slow sources are read once in five readings, as at the default intervals."""
    before = sum(lab.rpc_counts().values())
    with RunningAgent(
        tmp_path, "--log-level", "debug", config="interval = 3\nslow_interval = 3600", env=lab.env
    ) as agent:
        agent.wait_until(lambda: agent.log.count(" series") >= 5, "five readings")
    assert 30 <= sum(lab.rpc_counts().values()) - before - 1 <= 40
