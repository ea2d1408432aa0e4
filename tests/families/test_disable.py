"""Turning off single metrics."""

import pytest

from otel_slurm import Cluster, Config, ConfigError
from otel_slurm.engine.family import Family
from otel_slurm.engine.series import Foldable
from otel_slurm.families.catalogue import FAMILIES, choose_families, sources_of
from otel_slurm.runtime.opening import open_cluster, open_for_one_reading
from tests.support.agent import RECORDINGS, once
from tests.support.readings import Families, job, replay
from tests.support.stand_in import StandIn

RECORDING = RECORDINGS / "26.05-commands.zip"
OPTIONAL = [family.name for family in FAMILIES if family.role == "optional"]


def sources(**settings):
    return set(sources_of(choose_families(Config(**settings))))


@pytest.mark.parametrize(
    ("entry", "gone"),
    [
        ("slurm.job.count", {"slurm_job_count"}),
        (" Slurm_RPC_Time_Seconds_Total", {"slurm_rpc_time_seconds_total"}),
        ("slurm.rpc.*", {"slurm_rpc_calls_total", "slurm_rpc_time_seconds_total"}),
        (
            "slurm_queue_*_ratio,licenses",
            {"slurm_queue_share_ratio", "slurm_queue_usage_ratio", "slurm_license_count"},
        ),
        ("slurm.agent.folded.count", {"slurm_agent_folded_count"}),
        ("slurm.user.job.count", set()),  # its family is off anyway
    ],
)
def test_what_is_named_goes_and_the_rest_stays(entry, gone):
    whole, narrowed = replay(RECORDING), replay(RECORDING, disable=[entry])
    assert whole.names - narrowed.names == gone
    # The agent's own series and the reservations' times change from one replay to the next.
    changing = ("slurm_agent", "slurm_reservation")
    kept = {key: value for key, value in narrowed.series().items() if not key[0].startswith(changing)}
    assert kept.items() <= whole.series().items()


@pytest.mark.parametrize(
    ("disable", "words"),
    [
        (["slurm.job.cont"], "the nearest valid one is 'slurm.job.count'"),
        (["slurm_rpc_call_total"], "the nearest valid one is 'slurm_rpc_calls_total'"),
        (["fault"], "the nearest valid one is 'faults'"),
        (["slurm.jobs.*"], "matches no metric"),
        (["armada"], "is a profile"),
        (["*"], "every family is disabled"),
    ],
)
def test_an_entry_that_matches_nothing_or_everything(disable, words):
    with pytest.raises(ConfigError, match=words):
        choose_families(Config(disable=disable))


@pytest.mark.parametrize(
    ("settings", "disable", "spared"),
    [
        ({"enable": ["scheduler"]}, ["slurm.controller.up"], {"ping"}),
        ({"enable": ["reliability"]}, ["slurm.*outage*"], {"outages"}),
        ({"enable": ["scheduler"]}, ["slurm.scheduler.*", "slurm.rpc.*"], {"diag"}),
        ({"enable": ["shares"]}, ["slurm.queue.*.ratio", "slurm.queue.fairshare.level"], set()),
        ({"enable": ["shares"]}, ["slurm.queue.*"], {"shares"}),
        ({"enable": ["users"]}, ["slurm.user.*limit*"], {"user_limits"}),
        ({"profiles": ["ubccr"]}, ["slurm_license_*"], {"licenses"}),
    ],
)
def test_a_source_is_spared_when_nothing_needs_it(settings, disable, spared):
    before = sources(**settings, disable=["native"])
    assert before - sources(**settings, disable=["native", *disable]) == spared


def test_users_limits_are_not_read_by_default():
    assert "user_limits" not in sources(profiles=["vpenso", "armada"], enable=["job_detail"])


def test_the_command_is_not_run(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.behave("ping", f"touch {tmp_path}/asked")
    page = once("--disable", "slurm_controller_up", env=slurm.env)
    assert "slurm_scheduler_thread_count" in page.names
    assert not (tmp_path / "asked").exists()


def test_what_is_off_leaves_its_room_to_the_rest():
    jobs = [job(n, account=f"a{n}") for n in range(200)]
    only_jobs = {"disable": ["native"], "enable": ["jobs"], "max_series": 500}
    assert "(other)" in Families(**only_jobs)(jobs=jobs).by("slurm_job_count", "queue")
    only_jobs["disable"] += ["slurm.job.*.*", "slurm.queue.*"]
    page = Families(**only_jobs)(jobs=jobs)
    assert len(page.by("slurm_job_count", "queue")) == 200
    assert page.total("slurm_agent_folded_count") == 0


def test_a_counter_that_is_off_leaves_its_room_to_the_rest():
    def accounts_counted(*off):
        families = Families(disable=["native", *off], enable=["outcomes"], max_series=500)
        families(jobs=[job(n, "running", account=f"a{n}") for n in range(300)])
        families(jobs=[job(n, "running", account=f"a{n}", restarts=1) for n in range(300)])
        page = families(jobs=[job(n, "completed", account=f"a{n}", restarts=1) for n in range(300)])
        return len(page.by("slurm_job_endings_total", "queue"))

    assert accounts_counted() < accounts_counted("slurm.job.requeues") == 300


def test_another_catalogue():
    own = Family("own", "Of another mode.")
    kept, _ = own.gauge("own.kept", "", (), "Kept."), own.gauge("own.off", "", ("slot",), "Off.")
    [chosen] = choose_families(Config(disable=["own_off"]), [own])
    assert chosen.metrics == [kept]
    with pytest.raises(ConfigError, match="unknown family or metric 'jobs'"):
        choose_families(Config(disable=["jobs"]), [own])
    with pytest.raises(ConfigError, match="clashes"):
        choose_families(Config(attributes={"slot": "a"}), [own])


def metrics_in(items):
    for item in items:
        if isinstance(item, Foldable):
            for name, member in item.members.items():
                yield from metrics_in(item.points(name, member))
        else:
            yield item[0]


@pytest.mark.parametrize("profile", ["vpenso", "ubccr"])
def test_each_function_gives_only_what_it_is_known_to_give(profile):
    """Or its metric would vanish when other ones are turned off."""
    tables = {"account_attributes": {"unit": {"*": "a"}}, "node_attributes": {"rack": {"*": "a"}}}
    cluster = Cluster(replay=str(RECORDING), **tables)
    config = Config(clusters=[cluster], enable=OPTIONAL, profiles=[profile, "armada"])
    monitor = open_for_one_reading(config, cluster)
    context = monitor.evaluator.context(monitor.poller.read())
    for family in choose_families(config):
        for producer in family.producers:
            unlisted = set(metrics_in(producer.function(context))) - family.metrics_of(producer)
            assert not unlisted, f"add them to `gives` of {family.name}.{producer.function.__name__}"


@pytest.mark.parametrize("name", [family.name for family in FAMILIES if family.name not in ("agent", "site")])
def test_a_functions_numbers_stay_when_all_other_metrics_are_off(name):
    """So it names every source that it uses. Zeros may go: they stand for what another source listed."""
    [family] = [family for family in FAMILIES if family.name == name]
    chosen = {"profiles": [name], "enable": OPTIONAL} if family.role == "profile" else {"enable": OPTIONAL}
    cluster = Cluster(replay=str(RECORDING))

    def numbers(metrics, disable=()):
        monitor = open_cluster(Config(**chosen, disable=disable), cluster)
        snapshot = monitor.poller.read()
        snapshot.replay_shift = 0
        series = monitor.evaluate(snapshot).series
        found = (
            (metric.name, key, value) for metric in metrics for key, value in series.get(metric, {}).items()
        )
        return {point for point in found if point[2] and point[0] != "slurm_ping_latency"}

    for producer in filter(lambda producer: producer.turns_on, family.producers):
        own = family.metrics_of(producer)
        names = {metric.prometheus_name for metric in own}
        others = [m.name for other in FAMILIES for m in other.metrics if m.prometheus_name not in names]
        assert numbers(own, others) == numbers(own), producer.function.__name__
