"""What the dashboards and alerts say of a site with departments, bad nodes and a user who polls.

One agent reads a live cluster, and a real Prometheus scrapes it and evaluates the shipped alerts.
"""

import contextlib
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.examples import promql
from tests.support.agent import RunningAgent, get
from tests.support.daemons import wait_until
from tests.support.freezing import freeze
from tests.support.prometheus import Prometheus, scrape_job
from tests.support.slurm import Node, Site, Slurm

PROJECTS = [f"project{n}" for n in range(60)]  # more accounts than a small series budget has room for
SITE = Site(
    nodes=[
        *(Node(name) for name in ("good", "flaky", "hole", "scripted")),
        *(Node(name, gres="gpu:a100:4") for name in ("gpu1", "gpu2")),
    ],
    partitions=["batch Nodes=good,flaky,hole,scripted Default=YES", "gpu Nodes=gpu[1-2]"],
    accounts={
        "ml,science": "",
        "physics,chem": "parent=science",
        "hep": "parent=physics",
        ",".join(PROJECTS): "",
    },
    settings={"AccountingStorageTRES": "gres/gpu,gres/gpu:a100"},
)
CPUS = {"hep": 16, "physics": 8, "chem": 4, "ml": 2}  # of each account's job
CPU_SECONDS = 'slurm_queue_resource_time_seconds_total{resource_type="cpu"}'
CPU_SECONDS_OF_ENDED = 'slurm_job_outcome_time_seconds_total{resource_type="cpu"}'


def wait_for(store, *queries):
    for query in queries:
        store.wait_until(lambda query=query: store.query(query), query)


def run_a_job_of_each_account(slurm, store):
    """Chem's fails, and ml's node fails under it. Gives each one's seconds, once Prometheus has them."""
    endings = {"hep": "COMPLETED", "physics": "COMPLETED", "chem": "FAILED", "ml": "NODE_FAIL"}
    jobs = {"ml": slurm.start(f"-A ml -p gpu -w gpu1 -c {CPUS['ml']} --gres=gpu:3 --no-requeue")}
    for account, status in (("hep", 0), ("physics", 0), ("chem", 1)):
        options = f"-A {account} -w good -c {CPUS[account]} --mem=2G"
        jobs[account] = slurm.submit(options, script=f"sleep 3; exit {status}")
    slurm.wait_for(jobs["hep"], "COMPLETED")
    slurm.run("scontrol update nodename=gpu1 state=down reason=power")
    for account, job in jobs.items():
        wait_until(lambda a=account, j=job: slurm.run(f"sacct -nPX -j {j} -o state") == endings[a], "sacct")
    slurm.run("scontrol update nodename=gpu1 state=resume")
    every_job = ",".join(slurm.run("squeue -ah -t all -o %i").split())
    so_far = sum(map(int, slurm.run(f"sacct -nPX -j {every_job} -o cputimeraw").split()))
    wait_for(store, f"sum({CPU_SECONDS}) >= {so_far}", f"sum({CPU_SECONDS_OF_ENDED}) == {so_far}")
    return {account: int(slurm.run(f"sacct -nPX -j {job} -o elapsedraw")) for account, job in jobs.items()}


def last_scrape(store):
    [row] = store.wait_until(lambda: store.query(f"max(timestamp({CPU_SECONDS}))"), "a scrape")
    return float(row["value"][1])


def flap_between_two_readings(slurm, agent):
    freeze(agent)
    for _ in range(6):
        for change in ("state=down reason=link", "state=resume"):
            slurm.run(f"scontrol update nodename=flaky {change}")
            time.sleep(1.05)  # Slurm keys a node's events by the second
    events = "sacctmgr -nP show event nodes=flaky format=end"
    wait_until(lambda: slurm.run(events).count("T") == 6, "slurmdbd to have the outages")
    agent.signal(signal.SIGCONT)


def fail_jobs(slurm):
    for user in ("daemon", "bin", "games"):
        slurm.submit("-A chem -w hole --array=1-4", user, "exit 1")
    slurm.submit("-A chem -w scripted --array=1-12", "man", "exit 1")


def hammer(slurm, user):
    """Over 10 calls a second, even when spread over the alert's five minutes."""
    calls = b"ping\n" * 3500
    subprocess.run(
        ["scontrol"], input=calls, env=slurm.env, cwd="/", user=user, capture_output=True, check=True
    )


def fill_the_cluster(slurm):
    for account in ("hep", "physics", "chem"):
        slurm.start(f"-A {account} -w good -c {CPUS[account]}")
    slurm.start("-A ml -p gpu -w gpu1 --gres=gpu:a100:1")
    slurm.start("-A ml -p gpu -w gpu2 --gres=gpu:a100:2")
    slurm.submit("-A hep --hold")
    slurm.submit("-A ml --hold")


@contextlib.contextmanager
def scraped(folder, *arguments, env=None):
    with (
        RunningAgent(folder, *arguments, env=env) as agent,
        Prometheus(folder, [scrape_job("agent", agent.port)]) as store,
    ):
        wait_for(store, "slurm_cluster_job_count")
        yield store


def firing(store):
    alerts = get(f"{store.url}/api/v1/alerts").json()["data"]["alerts"]
    return [alert for alert in alerts if alert["state"] == "firing"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, needs_slurm, needs_prometheus):
    """Slurm stops once Prometheus has everything. `folded` has one reading with a small series budget."""
    folder = tmp_path_factory.mktemp("live-site")
    with contextlib.ExitStack() as kept:
        with contextlib.ExitStack() as feeding:
            slurm = feeding.enter_context(Slurm(SITE))
            wait_until(
                lambda: "gres|gpu|" in slurm.run("sacctmgr -nP show tres"), "slurmdbd to learn of GPUs"
            )
            config = 'interval = 1\nslow_interval = 2\ntimeout = 120\nenable = ["users"]'
            agent = feeding.enter_context(RunningAgent(folder, config=config, env=slurm.env))
            store = kept.enter_context(Prometheus(folder, [scrape_job("agent", agent.port)], [promql.ALERTS]))
            agent.page()
            slurm.run("squeue", "lp")
            wait_for(store, 'slurm_user_rpc_calls_total{user="lp"}', "slurm_pool_outages_total")

            run_a_job_of_each_account(slurm, store)  # before the time range, so it must not count
            start = last_scrape(store)
            seconds = run_a_job_of_each_account(slurm, store)
            end = last_scrape(store)

            fail_jobs(slurm)
            with ThreadPoolExecutor() as meanwhile:
                hammering = meanwhile.submit(hammer, slurm, "lp")
                flap_between_two_readings(slurm, agent)
                hammering.result()
            fill_the_cluster(slurm)
            wait_for(
                store,
                'slurm_node_outage_count{node="flaky"}',
                "count(slurm_node_failure_streak == 12) == 2",
                'slurm_cluster_job_count{state="pending"} == 2',
                'sum(slurm_cluster_gpu_amount{state="allocated"}) == 3',
                'slurm_user_rpc_calls_total{user="lp"} >= 3500',
            )
            wait_for(store, f"timestamp(ALERTS) > {time.time()}")
            alerts = store.wait_until(lambda: firing(store), "the alerts")  # a failed scrape ends them
            moment = store.hold_still()

            for account in PROJECTS:
                slurm.submit(f"-A {account} --hold")
            folded = kept.enter_context(
                scraped(folder, "--max-series", 900, "--interval", 3600, env=slurm.env)
            )
            folded.hold_still()
        yield SimpleNamespace(
            store=store, seconds=seconds, start=start, end=end, moment=moment, alerts=alerts, folded=folded
        )


def columns(store, dashboard, title, cluster="lab", at=None, **variables):
    """Each query's answer, by the values of its labels."""
    targets = promql.targets(promql.DASHBOARDS[dashboard])
    queries = [promql.filled(t["expr"], cluster, **variables) for p, t in targets if p["title"] == title]
    return [
        {" ".join(row["metric"].values()): float(row["value"][1]) for row in store.query(query, time=at)}
        for query in queries
    ]


def at_the_end(site, dashboard, title, **variables):
    return columns(site.store, dashboard, title, at=site.moment, **variables)


def consumed(site, title, **variables):
    """In the time range of the second round of jobs, as seconds and without the zeros."""
    time_range = f"{round(1000 * (site.end - site.start))}ms"
    found = columns(site.store, "slurm-consumption", title, at=site.end, __range=time_range, **variables)
    return [{row: 3600 * hours for row, hours in column.items() if hours} for column in found]


def nearly(expected):
    return pytest.approx(expected, rel=0.02)


def cpu_seconds(site, *accounts):
    return sum(CPUS[account] * site.seconds[account] for account in accounts)


def test_hours_by_account_are_those_of_the_time_range(site):
    cpu, gpu, memory, billing = consumed(site, "Hours by account")
    assert cpu == nearly({account: cpu_seconds(site, account) for account in CPUS})
    assert billing == nearly(cpu)
    assert gpu == nearly({"ml": 3 * site.seconds["ml"]})
    assert memory == nearly({account: 2 * site.seconds[account] for account in CPUS})
    assert consumed(site, "CPU-hours") == [nearly({"": cpu_seconds(site, *CPUS)})]


def test_hours_by_branch_and_partition(site):
    science = cpu_seconds(site, "hep", "physics", "chem")
    physics = cpu_seconds(site, "hep", "physics")
    assert consumed(site, "Hours by branch")[0] == nearly({"science": science, "physics": physics})
    assert consumed(site, "CPU-hours", ancestor="physics") == [nearly({"": physics})]
    assert consumed(site, "Hours by partition")[0] == nearly(
        {"batch": science, "gpu": cpu_seconds(site, "ml")}
    )


def test_hours_lost_by_cause(site):
    cpu, gpu = consumed(site, "Hours lost, by cause")
    assert cpu == nearly({"failed": cpu_seconds(site, "chem"), "node_fail": cpu_seconds(site, "ml")})
    assert gpu == nearly({"node_fail": 3 * site.seconds["ml"]})
    assert consumed(site, "CPU-hours lost", pool="batch") == [nearly({"": cpu_seconds(site, "chem")})]
    assert consumed(site, "Hours lost to each node's failures")[0].keys() == {"gpu1"}


def test_six_outages_between_two_readings_count_as_six(site):
    assert at_the_end(site, "slurm-nodes", "Nodes that flap") == [{"flaky": 6, "gpu1": 2}]
    (history,) = site.store.query('slurm_node_outage_count{node="flaky"}[1h]', time=site.moment)
    assert {count for _, count in history["values"]} == {"6"}
    outages = site.store.query('slurm_pool_outages_total{pool="batch"} == 6', time=site.moment)
    assert len(outages) == 1


def test_the_alerts_fire_and_name_the_node(site):
    assert {alert["labels"]["alertname"]: alert["annotations"]["summary"] for alert in site.alerts} == {
        "SlurmNodeFlapping": "The node flaky of lab went out of service 6 times in 24 hours",
        "SlurmNodeFailsEveryJob": "The last 12 jobs on the node hole of lab failed, for several users",
    }
    assert sorted(alert["labels"]["node"] for alert in site.alerts) == ["flaky", "hole"]


def test_one_users_broken_script_is_told_from_a_bad_node(site):
    users, streak = at_the_end(site, "slurm-nodes", "Nodes on which jobs fail")
    assert (users["hole"], streak["hole"]) == (3, 12)
    assert (users["scripted"], streak["scripted"]) == (1, 12)


def test_the_user_who_hammers_the_controller_is_named(site):
    holding = site.store.query(promql.RULES["SlurmUserHammersController"]["expr"], time=site.moment)
    assert [row["metric"]["user"] for row in holding] == ["lp"]
    (calls,) = at_the_end(site, "slurm-scheduler", "Who calls")
    assert max(calls.keys() - {"root"}, key=calls.get) == "lp"


def test_fragmentation(site):
    assert at_the_end(site, "slurm-gpus", "Largest job that fits") == [{"a100 gpu": 3}, {"a100 gpu": 5}]
    assert at_the_end(site, "slurm-gpus", "Blocks of idle GPUs") == [{"a100 gpu 2": 1, "a100 gpu 3": 1}]


@pytest.mark.parametrize(
    ("variables", "accounts"),
    [
        ({}, ["hep", "physics", "chem", "ml"]),
        ({"ancestor": "science"}, ["hep", "physics", "chem"]),
        ({"ancestor": "physics"}, ["hep", "physics"]),
        ({"ancestor": "(science|physics)"}, ["hep", "physics", "chem"]),  # one inside the other counts once
        ({"ancestor": "(hep|ml)"}, ["hep", "ml"]),
        ({"ancestor": "science", "queue": "(chem|ml)"}, ["chem"]),
        ({"ancestor": "science", "pool": "batch"}, ["hep", "physics", "chem"]),
        ({"ancestor": "science", "pool": "gpu"}, []),
    ],
)
def test_a_branch_has_its_accounts_at_any_depth(site, variables, accounts):
    cpus = {account: CPUS[account] for account in accounts}
    assert at_the_end(site, "slurm-queues", "CPUs in use", **variables)[0] == cpus
    if "pool" not in variables:  # the table is of all partitions
        assert at_the_end(site, "slurm-queues", "Accounts", **variables)[0] == cpus


def test_branches_are_rolled_up(site):
    assert at_the_end(site, "slurm-queues", "Branches")[0] == {"science": 28, "physics": 24}


def test_every_query_that_can_be_narrowed_to_an_account_can_be_to_a_branch(site):
    def answer(query, **variables):
        rows = site.store.query(promql.filled(query, "lab", **variables), time=site.moment)
        return {str(row["metric"]): f"{float(row['value'][1]):.9g}" for row in rows}

    targets = (target for dashboard in promql.DASHBOARDS.values() for _, target in promql.targets(dashboard))
    queries = [t["expr"] for t in targets if "$queue" in t["expr"] and "by (ancestor)" not in t["expr"]]
    of_branch = {query: answer(query, ancestor="physics") for query in queries}
    assert of_branch == {query: answer(query, queue="(physics|hep)") for query in queries}
    assert sum(of_branch[query] != answer(query) for query in queries) > 20


def test_accounts_show_on_a_cluster_without_accounting(tmp_path, lab_without_accounting, needs_prometheus):
    with scraped(tmp_path, "--interval", 1, env=lab_without_accounting.env) as store:
        wait_for(store, f"count(increase({CPU_SECONDS}[1h]) > 0) == 3")
        store.hold_still()
        assert not store.query("slurm_queue_ancestor")
        assert columns(store, "slurm-queues", "Accounts")[0] == {"physics": 32, "ml": 12, "chem": 3}
        assert columns(store, "slurm-consumption", "Hours by account")[0].keys() == {"physics", "ml", "chem"}


def test_folded_accounts_show_under_all_branches(site):
    (pending,) = columns(site.folded, "slurm-waiting", "Who waits for what")
    assert any("(other)" in row for row in pending)
    assert sum(pending.values()) == 2 + len(PROJECTS)
    (of_branch,) = columns(site.folded, "slurm-waiting", "Who waits for what", ancestor="science")
    assert not any("(other)" in row for row in of_branch)
    assert sum(columns(site.folded, "slurm-queues", "Accounts")[4].values()) == 2 + len(PROJECTS)
