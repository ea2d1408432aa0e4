"""The series budget: never exceeded, with exact totals and stable membership."""

import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_slurm.engine.budget import Budget, Produced
from otel_slurm.engine.family import Family
from otel_slurm.engine.folding import FamilyFailed
from otel_slurm.engine.series import Foldable
from otel_slurm.model.accounts import Share
from otel_slurm.model.cluster import License
from tests.support.readings import GIB, NOW, Families, job, node

SUMMED = (
    *("slurm_job_count", "slurm_job_pending_count", "slurm_job_resource_amount", "slurm_job_shape_count"),
    *("slurm_queue_job_count", "slurm_queue_resource_amount"),
)


def jobs_of(sizes, **more):
    """One array for each queue."""
    return [
        job(index, account=queue, tasks=tasks, submit=NOW - 10 * tasks, **more)
        for index, (queue, tasks) in enumerate(sizes.items())
    ]


def ladder(count):
    return {f"q{n}": n for n in range(1, count + 1)}


def own_series(page, name="slurm_job_count"):
    return {queue for queue, value in page.by(name, "queue").items() if value} - {"(other)"}


def series_count(page):
    return len(page.series()) + 1  # and target_info


def test_the_smallest_queues_fold_and_totals_stay_exact():
    page = Families(max_series=1000)(jobs=jobs_of(ladder(500)))
    kept = own_series(page, "slurm_queue_job_count")
    assert 900 < series_count(page) <= 1000
    assert not own_series(page)  # no detail while an account is folded
    assert page.total("slurm_queue_job_count") == 500 * 501 // 2
    assert kept == {f"q{n}" for n in range(501 - len(kept), 501)}
    assert page.total("slurm_job_count") == 500 * 501 // 2
    assert page.total("slurm_job_resource_amount", resource_type="memory") == 500 * 501 // 2 * GIB
    assert page.total("slurm_agent_folded_count", family="accounts") == 500 - len(kept)
    assert page.total("slurm_agent_series_count") == len(page.samples)


def test_the_larger_family_gives_way_and_the_folded_median_is_true():
    page = Families(max_series=2500)(jobs=jobs_of(ladder(100)))
    assert len(own_series(page)) == 100
    folded = 100 - len(own_series(page, "slurm_job_pending_age_seconds"))
    assert 0 < folded < 100
    ages = sorted(10 * n for n in range(1, folded + 1) for _ in range(n))
    median = (ages[(len(ages) - 1) // 2] + ages[len(ages) // 2]) / 2
    assert page.total("slurm_job_pending_age_seconds", queue="(other)", statistic="median") == median


def test_the_folded_median_stays_true_while_queues_fold_and_unfold():
    families, name, seen = Families(max_series=2500), "slurm_job_pending_age_seconds", set()
    for changed in ({}, {}, {"q3": 400}, {"q100": 1}, {"q3": 400, "q100": 1}, {}):
        jobs = jobs_of(ladder(100) | changed)
        page = families(jobs=jobs)
        kept = frozenset(own_series(page, name))
        folded = (each for each in jobs if each.spec.account not in kept)
        ages = [NOW - each.submit for each in folded for _ in range(each.tasks)]
        assert page.total(name, queue="(other)", statistic="median") == statistics.median(ages)
        seen.add(kept)
    assert len(seen) > 2


def test_a_queue_keeps_its_series_until_it_is_clearly_overtaken():
    families = Families(max_series=1000, disable=["accounts", "statistics"])
    sizes = {f"q{n:03}": 100 for n in range(300)}
    kept = own_series(families(jobs=jobs_of(sizes)))
    outsiders = sorted(sizes.keys() - kept)
    assert own_series(families(jobs=jobs_of(sizes | dict.fromkeys(outsiders, 150)))) == kept
    page = families(jobs=jobs_of(sizes | dict.fromkeys(outsiders[:30], 300)))
    assert own_series(page) >= set(outsiders[:30])
    evicted = kept - own_series(page)
    assert evicted
    assert not evicted & set(page.by("slurm_job_count", "queue"))  # folded is not gone, so no zero


def test_a_vanished_series_is_sent_once_as_zero_but_not_after_a_failure():
    families = Families()
    families(jobs=[job(account="a"), job(2, account="b")])
    assert "slurm_job_count" not in families(failed=["jobs"]).names
    after = families(jobs=[job(1, "running", account="a")])
    assert after.by("slurm_job_count", "queue", "state") == {
        ("a", "running"): 1,
        ("a", "pending"): 0,
        ("b", "pending"): 0,
    }
    assert "slurm_job_pending_age_seconds" not in after.names  # an age of nobody is not 0
    assert families(jobs=[job(1, "running", account="a")]).by("slurm_job_count", "queue") == {"a": 1}


def test_an_account_named_like_the_rest_is_counted():
    page = Families()(jobs=jobs_of({"(other)": 5, "a": 1}))
    assert page.by("slurm_job_count", "queue") == {"(other)": 5, "a": 1}


def shares_of(count):
    return [
        Share(
            account=f"q{n}",
            parent="root",
            user=None,
            partition=None,
            share=n / 1e6,
            usage=0,
            level=1,
            factor=None,
        )
        for n in range(1, count + 1)
    ]


def test_what_cannot_be_summed_has_no_series_for_the_rest():
    page = Families(max_series=500)(shares=shares_of(1000))
    queues = set(page.by("slurm_queue_share_ratio", "queue"))
    assert "q1000" in queues
    assert not queues & {"q1", "(other)"}


def test_only_the_newest_faults_have_series_but_all_are_in_the_pools_statistics():
    nodes = [node(f"n{age}", "down", reason="x" * 500, reason_time=NOW - age) for age in range(1, 51)]
    families = Families(max_faults=3)
    page = families(nodes=nodes)
    assert page.by("slurm_node_fault_age_seconds", "node", reason="x" * 100) == {"n1": 1, "n2": 2, "n3": 3}
    assert page.total("slurm_pool_fault_age_seconds", statistic="max") == 50
    assert families.reading.limited_by["faults"] == "max_faults"


def test_counters_fold_their_increments_and_never_fall():
    families, before = Families(max_series=500), {}
    families(jobs=[])
    for turn in range(20):
        ended = [
            job(100 * turn + n, "failed", account=f"q{turn}-{n}", partitions=(f"p{n % 2}",))
            for n in range(30)
        ]
        page = families(jobs=ended)
        now = page.by("slurm_job_endings_total", "queue", "pool")
        assert all(now[key] >= value for key, value in before.items())
        assert series_count(page) <= 500
        before = now
    assert families(jobs=ended).total("slurm_job_endings_total") == 600


def test_when_even_the_folded_series_do_not_fit_whole_metrics_go():
    families = Families(max_series=500)
    page = families(jobs=[job(n, partitions=(f"p{n}",)) for n in range(100)])
    assert series_count(page) <= 500
    assert page.total("slurm_cluster_job_count") == 100
    assert all(page.total(name) in (None, 100) for name in ("slurm_job_count", "slurm_pool_pending_count"))
    assert families.reading.dropped


any_job = st.builds(
    job,
    state=st.sampled_from(["pending", "running", "completed"]),
    tasks=st.integers(1, 5000),
    account=st.integers(0, 150).map(str),
    user=st.integers(0, 50).map(str),
    partitions=st.sampled_from([("a",), ("b",), ("a", "b")]),
)


@pytest.mark.parametrize("extra", [{}, {"enable": ["users", "job_detail"], "profiles": ["armada", "vpenso"]}])
@settings(max_examples=15)
@given(
    readings=st.lists(st.lists(any_job, min_size=40, max_size=120), max_size=4), limit=st.integers(900, 3000)
)
def test_any_sequence_of_readings_fits_and_keeps_its_sums(extra, readings, limit):
    families = Families(max_series=limit, disable=["outcomes"], **extra)
    for jobs in readings:
        jobs = [replace(each, id=number) for number, each in enumerate(jobs)]
        page, whole = families(jobs=jobs), Families(max_series=10**6, **extra)(jobs=jobs)
        assert series_count(page) <= limit
        assert [page.total(name) or 0 for name in SUMMED] == [whole.total(name) or 0 for name in SUMMED]
        assert page.total("slurm_job_count") == sum(each.tasks for each in jobs)


def spread(queues, pools):
    pairs = [
        (queue, pool)
        for queue in range(queues)
        for pool in range(pools)
        if queues < 10 or pool == queue % pools
    ]
    return [job(n, account=f"q{queue}", partitions=(f"p{pool}",)) for n, (queue, pool) in enumerate(pairs)]


def with_statistics(page):
    return set(page.by("slurm_job_pending_age_seconds", "queue"))


def test_a_queue_that_comes_and_goes_at_the_limit_evicts_nobody():
    families = Families(max_series=3000)
    kept = [with_statistics(families(jobs=spread(queues, 10))) for queues in (84, 85, 84, 85, 84, 85)]
    assert "(other)" in kept[1]
    assert kept[1] == kept[2] == kept[3] == kept[4] == kept[5]


def test_a_failed_source_keeps_its_room():
    families, jobs = Families(max_series=3000), spread(100, 1)
    nodes = [node(f"n{n}", partitions=("p0",), cpus=n + 1) for n in range(300)]
    before = with_statistics(families(jobs=jobs, nodes=nodes))
    meanwhile = with_statistics(families(jobs=jobs, failed=["nodes"]))
    assert with_statistics(families(jobs=jobs, nodes=nodes)) == meanwhile >= before


def test_bulky_folded_statistics_go_before_jobs_fold():
    families = Families(max_series=3000)
    assert own_series(families(jobs=spread(7, 40))) == {f"q{n}" for n in range(7)}
    assert {metric.family for metric in families.reading.dropped} == {"statistics"}


def test_the_final_zeros_of_a_lesser_family_do_not_fold_jobs():
    families = Families(max_series=1400, enable=["job_detail"], disable=["statistics", "outcomes"])
    families(jobs=[job(n, "running") for n in range(300)])
    page = families(jobs=jobs_of(ladder(100)))
    assert len(own_series(page)) == 100
    assert series_count(page) <= 1400


def test_histograms_leave_the_queues_their_counters():
    families = Families()
    families(jobs=[])
    ended = [job(n, "failed", partitions=(f"p{n}",)) for n in range(200)]
    families(jobs=ended)
    page = [families(jobs=[*ended, job(999, "failed", account="late")]) for _ in range(2)][-1]
    assert page.total("slurm_job_endings_total", queue="late") == 1


def busy(accounts):
    """Each account has jobs pending and running in five pools."""
    return [
        job(1000 * n + 10 * pool + (state == "running"), state, account=f"q{n}", partitions=(f"p{pool}",))
        for n in range(1, accounts + 1)
        for pool in range(5)
        for state in ("pending", "running")
    ]


def test_detail_gives_way_before_any_account_does():
    families = Families(max_series=6000)
    page = [families(time=NOW + turn, jobs=busy(200), shares=shares_of(200)) for turn in range(3)][-1]
    everyone = {f"q{n}" for n in range(1, 201)}
    for name in ("job_count", "resource_amount", "wait_age_seconds", "share_ratio"):
        assert own_series(page, f"slurm_queue_{name}") == everyone
    assert set(page.by("slurm_queue_resource_time_seconds_total", "queue")) == everyone
    assert families.reading.limited_by.keys() == {"jobs", "statistics"}
    assert own_series(page)
    assert own_series(page, "slurm_job_pending_age_seconds")
    assert page.total("slurm_job_count") == 2000


def test_small_families_stay_whole_when_even_the_accounts_do_not_fit():
    families = Families(max_series=3000, enable=["users"])
    licenses = [
        License(name=f"tool{n}", total=9, used=n, free=9 - n, reserved=0, remote=False) for n in range(9)
    ]
    page = families(jobs=busy(1000), shares=shares_of(1000), licenses=licenses)
    assert page.by("slurm_license_count", "license", state="used") == {f"tool{n}": n for n in range(9)}
    assert page.by("slurm_user_job_count", "user") == {"ann": 10_000}
    assert page.total("slurm_queue_job_count") == page.total("slurm_job_count") == 10_000
    assert own_series(page, "slurm_queue_job_count")
    assert own_series(page, "slurm_queue_share_ratio")
    assert series_count(page) <= 3000


def test_a_family_that_raises_leaves_the_others_their_final_zeros():
    count = Family("sound", "").amount("count", "", ("queue",), "")

    def output(name, members, points):
        return Produced(name, name, False, [Foldable(dict.fromkeys(members, 1), points)])

    def sound(members):
        return output("sound", members, lambda queue, jobs: [(count, (queue,), jobs)])

    budget = Budget(1000, reserved=0)
    budget.fit([sound("ab")])
    with pytest.raises(FamilyFailed) as raised:
        budget.fit([sound("a"), output("broken", "x", lambda queue, jobs: 1 / 0)])
    assert raised.value.family == "broken"
    assert budget.fit([sound("a")]).series == {(count, ("a",)): 1, (count, ("b",)): 0}
