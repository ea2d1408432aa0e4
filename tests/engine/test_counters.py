"""Counters in the series budget: series end and return, and each second counts once."""

import json
import random
import subprocess
from collections import Counter, defaultdict
from itertools import pairwise

import msgspec
import pytest
from msgspec.structs import replace
from opentelemetry.sdk.resources import Resource

from otel_slurm.config import Cluster, Config
from otel_slurm.engine.evaluator import Evaluator
from otel_slurm.engine.family import Family
from otel_slurm.engine.series import OTHER, Q
from otel_slurm.export.sdk import SdkBridge
from otel_slurm.model.accounts import Share
from otel_slurm.model.delivery import AgentStatus
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.file import StateFile
from otel_slurm.state.tables import Tables
from tests.support.readings import NOW, Families, as_page, job

CONSUMPTION = "slurm_queue_resource_time_seconds_total"
DECLARED = Family("test", "")
SECONDS = DECLARED.counter("seconds", "", ("queue", "resource_type"), "")
ENDINGS = DECLARED.counter("endings", "", Q, "")
WAITS = DECLARED.histogram("waits", ("pool",), (10, 60), "")
OF_USERS = DECLARED.counter("slurm.user.seconds", "", ("user",), "")


class Counting:
    """An evaluator of one family, which counts what each call is given. It keeps all that was published."""

    def __init__(self, tables=None, **options):
        self.tables = tables or Tables()
        self.samples = defaultdict(dict)  # by series, and then by reading
        self.time, self.readings = NOW, 0
        self.restart(**options)

    def restart(self, metrics=DECLARED.metrics, repeating=True, max_series=500, **settings):
        family = Family("test", "", metrics=list(metrics))
        family.reads()(self._count)
        config = Config(max_series=max_series, **settings)
        self.evaluator = Evaluator([family], config, Cluster(), repeating, self.tables)

    def _count(self, context):
        for metric, key, amount in self._amounts:
            (context.counters.observe if metric.bounds else context.counters.add)(metric, key, amount)
        return context.counters.offer(*DECLARED.metrics)

    def __call__(self, amounts=(), seconds=60, **options):
        self._amounts = amounts
        self.time += seconds
        self.readings += 1
        self.reading = self.evaluator.evaluate(Snapshot(cluster="test", time=self.time), **options)
        assert not self.reading.shortfalls
        page = as_page(self.reading)
        for name, labels, value in page.samples:
            self.samples[name, tuple(labels.items())][self.readings] = value
        return page

    def settle(self, **options):
        return [self(**options) for _ in range(5)][-1]

    def increase(self, name, missed=()):
        """Summed over all series, by Prometheus's rule: a value that fell has grown from 0."""
        steps = (
            pairwise(value for reading, value in samples.items() if reading not in missed)
            for (its_name, _), samples in self.samples.items()
            if its_name == name
        )
        return sum(new if new < old else new - old for series in steps for old, new in series)

    def stored(self):
        return msgspec.json.encode(self.tables.open("counters", str, object).rows["all"]).decode()


def cpu(amounts):
    return [(SECONDS, (queue, "cpu"), amount) for queue, amount in amounts.items()]


def churn(chance, truth, accounts=400):
    """One reading's amounts, among more accounts and pools than fit, and some of them huge."""
    amounts = []
    for _ in range(chance.randrange(120)):
        queue, pool = f"q{chance.randrange(accounts)}", f"p{chance.randrange(100)}"
        seconds, wait = int(chance.paretovariate(0.7) * 60), chance.randrange(100)
        amounts += [(SECONDS, (queue, "cpu"), seconds), (ENDINGS, (queue, pool, "normal"), 1)]
        amounts += [(WAITS, (pool,), wait)]
        truth.update(seconds_total=seconds, endings_total=1, waits_seconds_count=1, waits_seconds_sum=wait)
        truth["waits_seconds_bucket"] += 1 + (wait <= 60) + (wait <= 10)
    return amounts


def churned(seed, readings, **options):
    chance, counting, truth, limit = random.Random(seed), Counting(**options), Counter(), 500
    for _ in range(readings):
        if chance.random() < 0.15:
            counting.restart(max_series=(limit := chance.choice((500, 600, 1500))))
        page = counting(churn(chance, truth), chance.choice((60, 3600)), withhold=chance.random() < 0.1)
        assert len(page.samples) < limit
    counting.settle()
    return counting, truth


@pytest.mark.parametrize("seed", range(3))
def test_each_second_counts_once_through_churn_restarts_and_other_budgets(seed):
    counting, truth = churned(seed, 30)
    assert {name: counting.increase(name) for name in truth} == truth


def test_prometheus_finds_the_same_increase(tmp_path, needs_prometheus):
    counting, truth = churned(5, 25)
    series = []
    for (name, labels), samples in counting.samples.items():
        if name == "seconds_total":
            values = [str(samples.get(reading, "_")) for reading in range(1, counting.readings + 1)]
            series.append(
                {"series": f'{name}{{queue="{dict(labels)["queue"]}"}}', "values": " ".join(values)}
            )
    assert any("_" in each["values"].strip("_ ") for each in series)  # some have returned
    # increase() extrapolates beyond a series' ends by half the mean distance of its samples.
    query = "abs(sum(increase(seconds_total[1h])) / {seconds_total} - 1) < bool 0.05".format(**truth)
    check = {"expr": query, "eval_time": f"{counting.readings - 1}m", "exp_samples": [{"value": 1}]}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.json").write_text(json.dumps({"tests": [test]}))
    done = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "test.json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("missed", range(1, 6))
def test_a_scraper_may_miss_any_one_reading_of_a_new_series(missed):
    counting, agent = Counting(), AgentStatus(readings={}, events={}, reload_worked=True)
    counting(cpu({"a": 3600}), agent=agent)
    counting.settle(agent=agent)
    assert counting.increase("seconds_total", missed=[missed]) == 3600


def test_a_series_returns_where_it_ended_and_without_what_other_counted():
    counting, crowd = Counting(max_series=1000), {f"q{n}": 10_000 for n in range(600)}
    counting(cpu(crowd | {"a": 5}))
    counting()
    counting.restart(max_series=500)
    for _ in range(3):
        page = counting(cpu(crowd | {"a": 7}))
    assert "a" not in page.by("seconds_total", "queue")
    assert counting(cpu({"a": 10**9})).total("seconds_total", queue="a") == 5
    assert counting().total("seconds_total", queue="a") == 5 + 10**9
    assert counting.reading.start_of(SECONDS, ("a", "cpu")) == counting.reading.stored_since
    counting.settle()
    assert counting.increase("seconds_total") == 5 + 4 * 600 * 10_000 + 3 * 7 + 10**9


def test_members_of_about_one_size_do_not_flap_and_outlast_a_restart():
    counting, chance, kept = Counting(), random.Random(1), []
    for turn in range(20):
        if turn == 10:
            counting.restart()
        page = counting(cpu({f"q{n}": chance.randint(70, 130) for n in range(800)}))
        kept.append(set(page.by("seconds_total", "queue")))
    assert OTHER in kept[0]
    assert all(each == kept[0] for each in kept)


def test_the_longest_idle_give_way_to_a_member_of_their_size():
    counting = Counting()
    for hour in range(12):
        counting(cpu({f"h{hour}-{n}": 100 for n in range(100)}), seconds=3600)
    hours = Counter(queue.partition("-")[0] for queue in counting.settle().by("seconds_total", "queue"))
    assert [hours[f"h{hour}"] for hour in (0, 5, 9, 10, 11)] == [0, 0, 100, 100, 100]


def test_a_folded_account_still_counts_for_its_pool():
    counting = Counting()
    counting([(ENDINGS, (f"q{n}", f"p{n % 2}", "normal"), 1) for n in range(1000)])
    assert counting.settle().by("endings_total", "pool") == {"p0": 500, "p1": 500, OTHER: 0}


def test_a_single_reading_has_its_whole_total_at_once():
    page = Counting(repeating=False)([(ENDINGS, (f"q{n}", "p", "normal"), 1) for n in range(1000)])
    assert page.total("endings_total") == 1000
    assert len(page.samples) < 500


def test_what_is_taken_back_is_set_against_later_growth():
    counting = Counting()
    pages = [counting(cpu({"a": amount})) for amount in (0, 100, -30, 20, 20)]
    assert [page.total("seconds_total") for page in pages] == [0, 100, 100, 100, 110]


def test_a_lowered_budget_folds_counters_too():
    counting = Counting(max_series=2000)
    counting(cpu({f"q{n}": n for n in range(1, 1001)}))
    assert len(counting().samples) == 1000
    counting.restart(max_series=500)
    page = counting(cpu({"q1": 1}))
    assert len(page.samples) < 500
    assert page.total("seconds_total", queue="q1000") == 1000
    counting.settle()
    assert counting.increase("seconds_total") == 500 * 1001 + 1


def test_stored_totals_stay_bounded_and_one_that_was_forgotten_has_a_new_start():
    counting = Counting()
    for turn in range(30):
        counting(cpu({f"t{turn}-{n}": 100 for n in range(200)}), seconds=3600)
    assert counting.stored().count('"cpu"') < 3 * 500 + 200
    assert counting(cpu({"t0-0": 10**6})).total("seconds_total", queue="t0-0") == 0
    [metric] = SdkBridge([SECONDS], Resource({})).collect(counting.reading).metrics
    starts = {point.attributes["queue"]: point.start_time_unix_nano for point in metric.data.data_points}
    assert starts["t0-0"] > starts[OTHER] == int(counting.reading.stored_since * 1e9)
    counting.settle()
    assert counting.increase("seconds_total") == 30 * 200 * 100 + 10**6


def test_an_idle_series_ends_after_a_week_and_is_forgotten_after_90_days():
    counting = Counting()
    counting(cpu({"ann": 5}))
    assert counting(seconds=365 * 86400).total("seconds_total") == 5  # a jump of the clock is no idleness
    pages = [counting(seconds=3600) for _ in range(90 * 24 - 1)]
    assert sum(bool(page.samples) for page in pages) == 7 * 24 - 1
    assert "ann" in counting.stored()
    counting()
    assert "ann" not in counting.stored()


def test_a_value_on_a_bound_is_in_that_bounds_bucket():
    counting = Counting(repeating=False)
    counting([(WAITS, ("p",), seconds) for seconds in (10, 11, 60, 60, 61)])
    [point] = counting.reading.histograms
    assert (point.counts, point.sum) == ((1, 3, 1), 202)


def test_totals_that_the_first_release_saved_are_read_back(tmp_path):
    totals = {"seconds": [[["a", "cpu"], [7, 5, []]]], "waits": [[["p"], [70, 70, [1, 1, 0]]]]}
    file = StateFile(tmp_path)
    saved = Tables(file)
    saved.open("counters", str, dict).put(
        "all", {"started": 1, "totals": totals, "spent": {"test/queue": 20}}
    )
    saved.save()
    counting = Counting(Tables(file))
    page = counting(cpu({"a": 1}))
    file.close()
    assert (page.total("seconds_total"), page.total("waits_seconds_count")) == (8, 2)
    assert counting.reading.stored_since == 1


def test_a_restored_backup_goes_on_from_what_was_shown_since():
    crowd = cpu({f"q{n}": n for n in range(1, 1001)})
    lost = Counting()
    lost()
    lost.tables.save()
    restored = Counting(lost.tables.as_last_saved())
    lost([*crowd, (WAITS, ("p",), 5)])
    before = lost.settle()
    restored(crowd, withhold=True)
    restored.evaluator.take_up_later(lost.tables)
    assert restored.settle().series() == before.series()


def test_what_was_folded_since_a_backup_counts_once_when_its_member_has_a_series_again():
    counting, crowd = Counting(), cpu({f"q{n}": 100 for n in range(600)})
    counting(crowd)
    counting.tables.save()
    while_folded, later = cpu({"late": 30}), cpu({"late": 5000})
    assert counting(while_folded).total("seconds_total", queue="late") is None
    counting(later)
    before = counting.settle()
    published, counting.tables = counting.tables, counting.tables.as_last_saved()
    counting.restart()
    counting([*while_folded, *later], withhold=True)
    counting.evaluator.take_up_later(published)
    assert counting.settle().series() == before.series()
    assert counting.increase("seconds_total") == 600 * 100 + 5030


def test_each_meaning_of_queue_has_its_own_totals():
    counting = Counting(repeating=False)
    counting(cpu({"physics": 1}))
    counting.restart(repeating=False, queue="partition")
    assert counting(cpu({"batch": 1})).by("seconds_total", "queue") == {"batch": 1}
    counting.restart(repeating=False)
    assert counting(cpu({"physics": 1})).by("seconds_total", "queue") == {"physics": 2}


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"queue": "user"}, {"ann", "bob"}),
        ({"queue": "user", "exclude_queues": ["ann"]}, {"bob"}),
        ({"queue": "user", "metrics": [SECONDS]}, {"ann"}),
        ({"metrics": [SECONDS]}, set()),
    ],
)
def test_the_names_of_users_are_stored_only_while_they_are_needed(settings, left):
    counting = Counting(queue="user")
    counting([*cpu({"ann": 1}), (OF_USERS, ("bob",), 1)])
    counting.restart(**settings)
    counting()
    assert {user for user in ("ann", "bob") if user in counting.stored()} == left


@pytest.mark.parametrize(
    "resources", [{"cpu": 800, "node": 1}, {"cpu": 1, "gpu": 8, "node": 1}], ids=["cpus", "gpus"]
)
def test_a_large_account_that_comes_late_gets_all_its_series(resources):
    families = Families(max_series=3000, enable=["users"])
    small = [job(n, "running", account=f"q{n}", user=f"u{n}", start=NOW) for n in range(1150)]
    large = job(9999, "running", account="large", resources=resources, start=NOW + 120)
    for turn in range(6):
        now, running = NOW + 60 * turn, small + [large] * (turn >= 2)
        page = families(now, jobs=[replace(each, elapsed=now - each.start) for each in running])
    assert page.total(CONSUMPTION, queue="large", resource_type="cpu") == resources["cpu"] * 180
    assert page.total("slurm_queue_job_count", queue="large") == 1
    assert page.total(CONSUMPTION, queue=OTHER, resource_type="cpu") > 0


def test_an_account_has_its_ancestors_whenever_it_has_any_total():
    families = Families(max_series=2000, account_attributes={"unit": {"*": "a"}})
    # The accounts with the most jobs have the smallest shares.
    shares = [
        Share(
            account=f"q{n}",
            parent="science",
            user=None,
            partition=None,
            share=n / 1e6,
            usage=0,
            level=1,
            factor=None,
        )
        for n in range(500)
    ]
    jobs = [job(n, "running", account=f"q{n}", tasks=500 - n) for n in range(500)]
    for turn in range(3):
        jobs = [replace(each, elapsed=50 + 60 * turn) for each in jobs]
        page = families(NOW + 60 * turn, jobs=jobs, shares=shares)
    with_ancestors = set(page.by("slurm_queue_ancestor", "queue", ancestor="science"))
    assert 50 < len(with_ancestors) < 500
    for name in (CONSUMPTION, "slurm_queue_job_count", "slurm_queue_share_ratio", "slurm_queue_site_info"):
        assert set(page.by(name, "queue")) - {OTHER} == with_ancestors


def test_counters_of_detail_give_way_before_an_account_does():
    accounts = [f"a{number}" for number in range(70)]
    running = [job(number, "running", account=name) for number, name in enumerate(accounts)]
    families = Families(disable=["native"], enable=["accounts", "outcomes"], max_series=500)
    waiting = [job(100 + number, account=name) for number, name in enumerate(accounts[:20])]
    families(NOW, jobs=running + waiting)
    ended = [
        job(1000 + 100 * turn + number, state, account=name, start=NOW + 1, end=NOW + 2)
        for turn, state in enumerate(("completed", "failed", "timeout"))
        for number, name in enumerate(accounts)
    ]
    for time in (NOW + 10, NOW + 20, NOW + 30):
        page = families(time, jobs=running + waiting + ended)
    assert set(page.by("slurm_queue_job_count", "queue")) == set(accounts)
    assert page.total("slurm_job_endings_total") == 210
