"""The node dashboards and rules in a real Prometheus, fed by a cluster's agent and a node's in one guest.

The guest has no network but its own, so a relay hands the two pages to Prometheus. It scrapes each twice, as
when a series is both pushed and scraped.
"""

import functools
import math
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.examples import promql
from tests.support import guest as guests
from tests.support.gpus import Gpu, StandInDriver, uuid
from tests.support.node_agent import RunningNodeAgent
from tests.support.node_tree import MadeUpTree
from tests.support.node_workload import HOLD_100_MIB, MIB, agent_command, wait_for_sleepers
from tests.support.prometheus import Prometheus, scrape_job

PORTS = {"cluster": 9464, "node": 9465}  # on the guest's own network
WINDOW = 10  # seconds, of a rate
WATTS = 300
ENERGY = "slurm_node_job_gpu_energy_joules_total"


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Relay(ThreadingHTTPServer):
    def __init__(self, folder):
        self.folder = folder
        super().__init__(("127.0.0.1", 0), functools.partial(_QuietHandler, directory=folder))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def publish(self, name, page):
        (self.folder / "draft").write_text(page)
        (self.folder / "draft").rename(self.folder / name)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def submit_jobs(guest):
    """Slurm's indexes 0 to 3 are the minor numbers 2, 3, 0 and 1."""
    spin_and_hold = f"nice sh -c 'while :; do :; done' & {HOLD_100_MIB}"
    training = guest.submit("-A ml -p gpu -c 4 --mem=400 --gres=gpu:2", spin_and_hold, "games")
    idle = guest.submit("-A vision -p gpu --mem=100 --gres=gpu:2", user="man")
    wait_for_sleepers(guest, 2)
    guest.submit("-A chem -p gpu --gres=gpu:3")
    return SimpleNamespace(training=training, idle=idle)


@pytest.fixture(scope="module")
def site(tmp_path_factory, needs_prometheus):
    if reason := guests.why_unavailable():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("node-queries")
    with Relay(folder) as relay:
        scrapes = [
            scrape_job(f"{name}-{copy}", relay.server_port, metrics_path=f"/{name}")
            for name in PORTS
            for copy in (1, 2)
        ]
        with Prometheus(folder, scrapes, [promql.NODE_RULE_FILE]) as store:
            with guests.Guest("v2") as guest:
                jobs = feed(guest, relay, store)
            yield SimpleNamespace(store=store, jobs=jobs, moment=jobs.moment)


def feed(guest, relay, store):
    driver, began = StandInDriver(guest.shared), time.monotonic()

    def relay_and_query(query):
        busy = Gpu(uuid(2), 2, percent=90, memory=7 * MIB, joules=int(WATTS * (time.monotonic() - began)))
        driver.report(Gpu(uuid(0), 0), Gpu(uuid(1), 1), busy, Gpu(uuid(3), 3))
        for name, port in PORTS.items():
            relay.publish(name, guest.page_text(port))
        return store.query(query)

    relay_and_query("up")
    for name, command, interval in (("cluster", "run", 10), ("node", "node", 1)):
        flags = ("--interval", interval, "--listen", f"127.0.0.1:{PORTS[name]}")
        guest.run(f"{agent_command(command, *flags, env=driver.env)} >$SHARED/{name}.log 2>&1 &")
    jobs = submit_jobs(guest)
    for query in (
        'slurm_pool_gpu_demand{cause="capacity"} == 3',
        f'slurm_node_queue_usage{{queue="ml", resource_type="memory"}} offset {WINDOW}s >= {100 * MIB}',
        f'slurm_node_queue_gpu_count{{queue="vision"}} offset {WINDOW}s',
        'ALERTS{alertname="SlurmJobGpusIdle"}',
        f"sum(rate({ENERGY}[{WINDOW}s])) > 0",
    ):
        store.wait_until(functools.partial(relay_and_query, query), query, 240)
    jobs.moment = store.hold_still()
    return jobs


def answer(site, query, job=None, **variables):
    """By the values of the labels."""
    steps = {"__rate_interval": f"{WINDOW}s", "__range": "10m", "__interval": "1s", "__interval_ms": "1000"}
    filled = promql.filled(query, "guest", jobid=job or site.jobs.training, **steps, **variables)
    rows = site.store.query(filled, time=site.moment)
    return {" ".join(row["metric"].values()): float(row["value"][1]) for row in rows}


def panel(site, dashboard, title, **variables):
    """The answer of each of its queries."""
    targets = promql.targets(promql.NODE_DASHBOARDS[dashboard])
    return [answer(site, target["expr"], **variables) for panel, target in targets if panel["title"] == title]


@pytest.mark.parametrize("name", promql.NODE_DASHBOARDS)
def test_every_query_returns_numbers(site, name):
    for shown, target in promql.targets(promql.NODE_DASHBOARDS[name]):
        values = answer(site, target["expr"]).values()
        assert values and all(map(math.isfinite, values)), shown["title"]


def test_the_job_dashboard_offers_the_running_jobs(site):
    selector, label = promql.variable_queries(promql.NODE_DASHBOARDS["slurm-job"])["jobid"]
    assert set(answer(site, f"count by ({label}) ({selector})")) == {site.jobs.training, site.jobs.idle}


def test_the_job_dashboard_has_the_jobs_values(site):
    job = functools.partial(panel, site, "slurm-job")
    assert job("CPUs held") == [{"": 4}]
    assert job("GPUs held") == [{"": 2}]
    assert job("GPU utilization") == [{"": pytest.approx(0.45, abs=0.01)}]
    assert job("GPU utilization", job=site.jobs.idle) == [{"": 0}]
    assert job("OOM kills") == [{"": 0}]
    assert job("Utilization") == [{f"{uuid(2)} n1": 0.9, f"{uuid(3)} n1": 0}]
    assert job("GPU memory") == [{f"{uuid(2)} n1": 7 * MIB, f"{uuid(3)} n1": 0}]
    assert job("Memory efficiency") == [{"": pytest.approx(0.26, abs=0.015)}]

    # A rate is the counter's growth over the window. On a loaded machine the relayed samples come unevenly.
    [used, held], [efficiency], [power] = job("CPUs"), job("CPU efficiency"), job("Power")
    grown = answer(site, f'max(delta(slurm_node_job_cpu_time_seconds_total{{job_id="$jobid"}}[{WINDOW}s]))')
    assert used[""] == pytest.approx(grown[""] / WINDOW, rel=0.15)
    assert 0 < efficiency[""] < 1.2 / 4 and held == {"": 4}  # the guest has one CPU
    joules = answer(site, f"max(increase({ENERGY}[{WINDOW}s]))")
    assert power[f"{uuid(2)} n1"] == pytest.approx(joules[""] / WINDOW)
    assert power[f"{uuid(3)} n1"] == 0


def test_the_waste_dashboard_sets_idle_gpus_beside_the_demand(site):
    waste = functools.partial(panel, site, "slurm-waste")
    assert waste("GPUs held but idle") == waste("GPUs wanted now") == [{"": 3}]
    assert waste("GPUs held but idle", queue="vision") == [{"": 2}]
    assert waste("Held but idle, and wanted, by partition") == [{"gpu": 3}, {"batch": 0, "gpu": 3}]
    assert waste("GPUs used") == [{"": 0.9 / 4}]
    assert waste("Memory used") == [{"": pytest.approx(0.21, abs=0.015)}]
    assert waste("Nodes reporting") == [{"": 1}]
    assert waste("Idle GPUs, by account") == [{"ml": 1, "vision": 2}]
    assert waste("Jobs with idle GPUs") == [
        {f"{site.jobs.training} gpu ml games": 1, f"{site.jobs.idle} gpu vision man": 2}
    ]
    gpus_held, gpus_used, cpus_held, cpus_used, memory_held, _ = waste("Accounts")
    assert (gpus_held, gpus_used) == ({"ml": 2, "vision": 2}, {"ml": 0.9, "vision": 0})
    assert (cpus_held, memory_held) == ({"ml": 4, "vision": 1}, {"ml": 400 * MIB, "vision": 100 * MIB})
    assert cpus_used["vision"] < cpus_used["ml"] < 1.2


def test_what_the_node_holds_is_what_slurm_allocated(site):
    by = "max by (cluster, queue, pool, priority_class, resource_type)"
    allocated = answer(
        site, f'{by} (slurm_job_resource_amount{{state="running", resource_type=~"cpu|memory|gpu"}})'
    )
    assert len(allocated) == 6
    assert answer(site, f"{by} (slurm_node_queue_held)") == allocated


def test_the_rules_see_the_idle_job_and_give_armadas_use(site):
    assert set(answer(site, 'count by (job_id) (ALERTS{alertname="SlurmJobGpusIdle"})')) == {site.jobs.idle}
    used = 'sum by (cluster, queueName, pool, nodeType) (armada_queue_resource_used{resourceType="gpu"})'
    assert answer(site, used) == {"guest default gpu ml": 0.9, "guest default gpu vision": 0}


def test_a_mig_instance_does_not_count_as_an_unused_gpu(tmp_path, needs_prometheus):
    tree, driver = MadeUpTree(tmp_path / "node"), StandInDriver(tmp_path)
    (tree.proc / "driver/nvidia").mkdir(parents=True)
    tree.write_slurm_conf("AutoDetect=nvml", gres="gpu:2")
    driver.report(Gpu(uuid(0), 0, percent=80), Gpu(uuid(1), 1, instances=[Gpu(uuid(7, "MIG"))]))
    for index in (0, 1):
        tree.add_job(index + 1, "ml", SLURM_JOB_GPUS=index)
    with (
        RunningNodeAgent(tmp_path, "--config", tree.config_file, env=driver.env) as agent,
        Prometheus(tmp_path, [scrape_job("node", agent.port)]) as store,
    ):
        held = 'slurm_node_queue_held{resource_type="gpu"} == 2'
        store.wait_until(lambda: store.query(held), held)
        site = SimpleNamespace(store=store, moment=store.hold_still())
        assert panel(site, "slurm-waste", "GPUs used", job="1") == [{"": 0.8}]
