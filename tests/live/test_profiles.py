"""The profiles on the standard workload, scraped from the agent and after the real Collector."""

import statistics
import time

import pytest

from tests.families.profiles.names import series_names
from tests.support.agent import RunningAgent, get, once
from tests.support.collector import Collector
from tests.support.daemons import free_port
from tests.support.page import Page
from tests.support.slurm import release

PROFILES = ("vpenso", "ubccr", "armada")
NOT_IN_V38 = {
    "slurm_ping_latency",
    "slurm_scheduler_backfill_last_depth_cycle",
    "slurm_scheduler_backfill_last_depth_cycle_try_sched",
}


def names_without_a_value(profile, way):
    absent = {"slurm_account_fairshare"}  # Fair Tree gives accounts none
    if way == "rest":
        absent.add("armada_queue_resource_used")
        if release() < (23, 11):
            absent.add("armada_queue_priority")
        if release() < (23, 2):
            absent |= NOT_IN_V38
    return absent & series_names(profile)


def environment(lab, way):
    return lab.env if way == "commands" else {"SLURM_JWT": lab.token(), "OTEL_SLURM_REST_URL": lab.rest_url}


def arguments(profile):
    return (
        "--profile",
        profile,
        "--disable",
        "native,agent",
        *(("--enable", "usage") * (profile == "armada")),
    )


@pytest.mark.parametrize("way", ["commands", "rest"])
@pytest.mark.parametrize("profile", PROFILES)
def test_every_name_that_slurm_has_a_value_for_is_there(lab, profile, way):
    names = once(*arguments(profile), env=environment(lab, way)).names
    names -= {"target_info", "slurm_job_resource_usage"}
    names |= {"slurm_scheduler_cycle_per_minute"} & series_names(profile)  # not in slurmctld's first minute
    assert names == series_names(profile) - names_without_a_value(profile, way)


@pytest.mark.parametrize("profile", PROFILES)
def test_the_collector_changes_no_name_label_or_value(lab, needs_collector, tmp_path, profile):
    otlp, exported = (f"127.0.0.1:{free_port()}" for _ in range(2))
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": otlp}}}},
        "exporters": {"prometheus": {"endpoint": exported}},
        "service": {"pipelines": {"metrics": {"receivers": ["otlp"], "exporters": ["prometheus"]}}},
    }
    added = ("job", "instance", "otel_scope_name", "otel_scope_version", "otel_scope_schema_url")
    wanted = series_names(profile)

    def of_profile(page):
        return {key: value for key, value in page.series(added).items() if key[0] in wanted}

    def scrape():
        return of_profile(Page.parse(get(f"http://{exported}/metrics").content))

    one_reading = ("--interval", 3600, "--otlp-endpoint", f"http://{otlp}")
    with (
        Collector(tmp_path, config) as collector,
        RunningAgent(tmp_path, *arguments(profile), *one_reading, env=lab.env) as agent,
    ):
        served = of_profile(agent.page(of_profile))
        collector.wait_until(scrape, "the push")
        agent.terminate()  # it sends what is left first
        assert scrape() == served
    assert len({name for name, _ in served}) >= len(wanted) - 2


def test_a_profile_makes_no_further_query_for_jobs_or_nodes(lab):
    def calls(*flags):
        before = lab.rpc_counts()
        once(*flags, env=lab.env)
        after = lab.rpc_counts()
        return [after[rpc] - before.get(rpc, 0) for rpc in ("REQUEST_JOB_INFO", "REQUEST_NODE_INFO")]

    assert calls("--profile", "vpenso,armada") == calls("--profile", "ubccr") == calls()


def test_armada_ages_are_those_of_the_jobs(lab):
    def times_of(options):
        return [int(time) for time in lab.run(f"env SLURM_TIME_FORMAT=%s squeue -ahr {options}").split()]

    began = int(time.time())
    page = once(*arguments("armada"), env=lab.env)
    ended = int(time.time())
    for name, times, labels in (
        ("queued", times_of("-A chem -t PD -o %V"), {"queue": "chem", "pool": "batch"}),
        ("run_time", times_of("-A chem -t R -o %S"), {"queue": "chem", "pool": "debug"}),
    ):
        now = page.total(f"armada_job_{name}_seconds_max", **labels) + min(times)
        assert began <= now <= ended
        ages = [now - time for time in times]
        assert page.total(f"armada_job_{name}_seconds_sum", **labels) == sum(ages)
        assert page.total(f"armada_job_{name}_seconds_median", **labels) == statistics.median(ages)
        buckets = page.by(f"armada_job_{name}_seconds_bucket", "le", **labels)
        assert len(buckets) == 10
        assert buckets == {le: sum(age <= float(le) for age in ages) for le in buckets}
