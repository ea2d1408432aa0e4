"""Every query of every dashboard and alert, on real Prometheus servers fed from a live Slurm cluster.

A redundant pair of agents reads the cluster. One Prometheus scrapes both, and a Collector writes what
both push to another.
"""

import contextlib
import functools
import itertools
import math
import re
import time

import pytest

from tests.examples import promql
from tests.examples.stack import ShippedCollector, write_url
from tests.support.agent import RunningAgent, get
from tests.support.prometheus import Prometheus, scrape_job
from tests.support.slurm import Slurm
from tests.support.workload import standard_site, submit_workload

CLUSTER = "lab"
ON_ABSENCE = ("SlurmMetricsAbsent", "SlurmAgentGone")
# test_live_faults.py causes these.
ON_FAULTS = ("SlurmStateNotSaved", "SlurmHistoryHasGap", "SlurmEventsLost")
PENDING = 1005 + 3  # the standard workload's, one behind a limit, and two requeued ones
LOST_GPU_TIME = 'slurm_job_outcome_time_seconds_total{state="node_fail", resource_type="gpu"}'
COUNTERS_EXIST = (
    'count(slurm_job_endings_total{state="failed"}) == 2',
    "count(slurm_job_requeues_total) == 2",
    f"count({LOST_GPU_TIME}) == 2",
)
SETTLED = (
    f"count(increase({LOST_GPU_TIME}[1h]) > 0) == 2",
    'count(slurm_node_failure_streak{node="spare"} == 2) == 2',
    'count(slurm_cluster_gpu_amount{gpu_type="a100", state="unavailable"} == 0) == 2',
    'count(increase(slurm_job_endings_total{state="failed"}[1h]) > 0) == 2',
    "count(increase(slurm_job_requeues_total[1h]) > 0) == 2",
    "count(count by (instance) (increase(slurm_job_wait_duration_seconds_count[1h]) > 0)) == 2",
    "count(count by (instance) (slurm_queue_fairshare_level)) == 2",
    'count(slurm_job_pending_count{cause="limit"} > 0) == 2',
    'count(slurm_scheduler_queue_length{scheduler="backfill"} > 0) == 2',
    f'count(slurm_cluster_job_count{{state="pending"}} == {PENDING}) == 2',
)


def add_limits(slurm):
    slurm.run("sacctmgr -i modify account physics set GrpTRESMins=cpu=100000000")
    slurm.run("sacctmgr -i modify qos low set MaxJobsPerUser=1")
    slurm.submit("-A ml -q low -p gpu-preempt", "man")


def end_and_requeue_jobs(slurm):
    options = "-A chem -q high -p debug -t 1"
    slurm.start(options, script="exit 1", until="FAILED")
    slurm.run(f"scontrol requeuehold {slurm.start(options)}")


def fail_a_gpu_node(slurm):
    """A node that has no other jobs, and is back afterwards."""
    job = slurm.start("-A ml -p spare --gres=gpu:1 --no-requeue", "games")
    time.sleep(2)  # so that there is work to lose
    slurm.run("scontrol update nodename=spare state=down reason=power")
    slurm.wait_for(job, "NODE_FAIL")
    time.sleep(1)  # Slurm keys a node's events by the second
    slurm.run("scontrol update nodename=spare state=resume")


@pytest.fixture(scope="module")
def stores(tmp_path_factory, needs_slurm, needs_collector, needs_prometheus):
    """Slurm and the agents stop once both are fed."""
    folder = tmp_path_factory.mktemp("live-queries")
    site = standard_site()
    site.settings["PrivateData"] = "reservations"  # the second agent then reports an incomplete source
    site.nodes[-1].gres = "gpu:a100:2"
    site.partitions.append("spare Nodes=spare")
    site.accounts = {"science": ""} | {name: f"{more} parent=science" for name, more in site.accounts.items()}
    with contextlib.ExitStack() as kept:
        pushed = kept.enter_context(Prometheus(folder, rule_files=[promql.ALERTS]))
        with contextlib.ExitStack() as feeding:
            slurm = feeding.enter_context(Slurm(site))
            submit_workload(slurm)
            add_limits(slurm)
            slurm.restart_controller()  # else Slurm works out the fair share only after five minutes
            collector = feeding.enter_context(
                ShippedCollector(folder, "remote-write.yaml", REMOTE_WRITE_URL=write_url(pushed))
            )
            agents = [
                feeding.enter_context(
                    RunningAgent(
                        folder,
                        *("--otlp-endpoint", collector.url),
                        config="interval = 1\nslow_interval = 5\nenable = ['users']\n"
                        "[server]\nignore_private_data = true",
                        env=slurm.env | {"OTEL_RESOURCE_ATTRIBUTES": f"service.instance.id={user}"},
                        user=user,
                    )
                )
                for user in ("root", "daemon")
            ]
            jobs = [scrape_job(f"agent-{agent.port}", agent.port) for agent in agents]
            scraped = kept.enter_context(Prometheus(folder, jobs, [promql.ALERTS]))
            for agent in agents:
                agent.page()  # the baseline, before which no ending counts
            # Twice, because a scrape may miss the 0 with which a counter starts.
            for queries in (COUNTERS_EXIST, SETTLED):
                end_and_requeue_jobs(slurm)
                fail_a_gpu_node(slurm)
                for store, query in itertools.product((pushed, scraped), queries):
                    store.wait_until(functools.partial(store.query, query), query)
            moment = scraped.hold_still()
        yield {"push": Store(pushed, moment), "pull": Store(scraped, moment)}


class Store:
    """One path's Prometheus, at the moment when it had everything."""

    def __init__(self, prometheus, moment):
        self.prometheus, self.moment = prometheus, moment

    def query(self, expression, later=0):
        return self.prometheus.query(expression, time=self.moment + later)

    def numbers(self, expression):
        values = (float(row["value"][1]) for row in self.query(expression))
        return [value for value in values if math.isfinite(value)]

    def panel(self, dashboard, title, **variables):
        """The first query's answer, by the values of its labels."""
        targets = promql.targets(promql.DASHBOARDS[dashboard])
        query = next(target["expr"] for panel, target in targets if panel["title"] == title)
        rows = self.query(promql.filled(query, CLUSTER, **variables))
        return {" ".join(row["metric"].values()): float(row["value"][1]) for row in rows}


@pytest.fixture(params=["push", "pull"])
def store(request, stores):
    return stores[request.param]


@pytest.mark.parametrize("name", promql.DASHBOARDS)
def test_every_query_of_a_dashboard_returns_data(store, name):
    empty = [
        (panel["title"], target["refId"])
        for panel, target in promql.targets(promql.DASHBOARDS[name])
        if not store.numbers(promql.filled(target["expr"], CLUSTER))
    ]
    assert empty == []


def test_variables_offer_the_clusters_pools_and_queues(store):
    offered = {
        name: {row["metric"][label] for row in store.query(promql.filled(selector, CLUSTER))}
        for dashboard in promql.DASHBOARDS.values()
        for name, (selector, label) in promql.variable_queries(dashboard).items()
    }
    assert offered == {
        "cluster": {CLUSTER},
        "pool": {"batch", "debug", "gpu", "gpu-preempt", "spare"},
        "queue": {"physics", "chem", "ml"},
        "ancestor": {"physics", "chem", "ml", "science"},
    }


def test_a_pair_of_agents_is_not_counted_twice(store):
    assert store.panel("slurm-scheduler", "Agents") == {"": 2}
    assert store.panel("slurm-overview", "Pending jobs") == {"": PENDING}
    assert store.panel("slurm-overview", "Controllers up") == {"": 1}
    assert store.panel("slurm-overview", "Clusters") == {CLUSTER: 4 * 32 + 2 * 64 + 8}
    assert store.panel("slurm-gpus", "GPUs") == {"": 10}
    assert store.panel("slurm-gpus", "Allocated") == {"": 0.4}
    assert store.panel("slurm-nodes", "Down") == {"": 1}


def test_variables_narrow_a_panel(store):
    in_use = ("slurm-overview", "CPUs in use, by account")
    assert store.panel(*in_use, queue="(ml|physics)") == {"ml": 12, "physics": 32}
    assert store.panel(*in_use, pool="gpu") == {"ml": 8}


def without_thresholds(rule):
    """The same selectors and joins, with comparisons that every number passes."""
    expression = re.sub(r"\s+unless .*", "", rule["expr"])
    expression = re.sub(r" (?:[<>]=?|==) [\d.]+", " != NaN", expression)
    return re.sub(r" offset \w+", "", expression).replace("< count", "<= count")


def test_every_alert_finds_its_series(store):
    for name, rule in promql.RULES.items():
        store.query(rule["expr"])
        if name in ON_FAULTS:
            continue
        for metric, matchers in promql.selectors(rule["expr"]):
            assert store.query(metric + matchers), f"{name}: {metric}{matchers}"
        if name not in ON_ABSENCE:
            assert store.numbers(without_thresholds(rule)), name


def test_the_alerts_that_hold_are_those_that_the_cluster_deserves(store):
    holding = {name for name, rule in promql.RULES.items() if store.query(rule["expr"])}
    assert holding == {
        "SlurmNodesDown",
        "SlurmPoolNodesLost",
        "SlurmNumbersIncomplete",
    }


@pytest.mark.parametrize("name", ON_ABSENCE)
def test_an_agent_that_has_stopped_is_noticed(store, name):
    assert store.query(promql.RULES[name]["expr"], later=3600)


def test_prometheus_evaluates_every_rule(store):
    groups = get(f"{store.prometheus.url}/api/v1/rules").json()["data"]["groups"]
    rules = [rule for group in groups for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(promql.RULES, "ok")


def test_both_paths_hold_the_same_metrics_and_labels(stores):
    pushed, scraped = (
        {
            (row["metric"]["__name__"], frozenset(row["metric"]))
            for row in store.query('{__name__=~"slurm_.+"}')
        }
        for store in stores.values()
    )
    assert pushed == scraped
