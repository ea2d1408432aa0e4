"""Whatever is kept from earlier readings, the result equals one made from scratch."""

import sys
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.cohorts import cohorts_of
from otel_slurm.engine.job_tallies import JobTallies
from otel_slurm.slurm.commands.job_list import JobListParser, parse_jobs
from otel_slurm.slurm.commands.nodes import NodeListParser
from otel_slurm.slurm.formats.jobs import with_gpu_types
from tests.slurm.formats.replies import node_line, reply, squeue_reply
from tests.support.readings import NOW, Families, job

DAY = 86400
times = st.sampled_from(["N/A", NOW - 500, NOW - 20, NOW + 30, NOW + 900, NOW + 181 * DAY, NOW + 365 * DAY])
any_row = st.fixed_dictionaries(
    {
        "State": st.sampled_from(["PENDING", "PENDING", "RUNNING", "RUNNING", "SUSPENDED", "FAILED", "?"]),
        "Account": st.sampled_from(["a", "b", "excluded"]),
        "Partition": st.sampled_from(["p", "q", "p,q"]),
        "Reason": st.sampled_from(["Priority", "AssocGrpCpuLimit", "JobHeldUser", "BeginTime"]),
        "ArrayJobID": st.just(1),
        "ArrayTaskID": st.sampled_from(["N/A", "N/A", "7", "1-50", "1,3,5..."]),
        "tres_alloc": st.sampled_from(
            ["cpu=1,mem=1G,node=1", "cpu=8,node=1,gres/gpu=2", "cpu=8,node=1,gres/gpu=1,gres/gpu:h100=1"]
        ),
        "NodeList": st.sampled_from(["", "n1", "n2"]),
        "SubmitTime": times,
        "EligibleTime": times,
        "StartTime": times,
    }
)
any_reading = st.fixed_dictionaries(
    {
        "changed": st.dictionaries(st.integers(1, 30), st.none() | any_row, max_size=4),
        "seconds": st.sampled_from([1, 60, 2 * DAY]),
        "gpu_type": st.sampled_from(["a100", "a100", "h100"]),
        "piece": st.integers(100, 5000),
        "fails_after": st.sampled_from([None] * 6 + [0.5, 1]),  # this share of the reply
        "repeats_a_row": st.sampled_from([False] * 7 + [True]),
    }
)


def one_command():
    """Makes replies to one and the same command, as the separator lasts from reading to reading."""
    first = squeue_reply()

    def answer(rows):
        made = squeue_reply(*rows)
        old, new = (request[-1].split(",") for request in (made.request, first.request))
        body = made.body
        for column in (-1, 0):
            body = body.replace(*(ends[column].partition(":0")[2].encode() for ends in (old, new)))
        return reply(body, first.request)

    return answer


def through_sieve(parser, whole, now, size):
    sift = parser.sieve(whole.request, now)
    pieces = (whole.body[start : start + size] for start in range(0, len(whole.body), size))
    return reply(b"".join(map(sift, [*pieces, b""])), whole.request)


def as_values(parsed):
    jobs = sorted(parsed.value, key=lambda each: each.id)
    return [asdict(each) | {"spec": asdict(each.spec)} for each in jobs], set(parsed.shortfalls)


def gauges(families):
    """Without zeros, as a series that has vanished is sent once more."""
    return {
        (metric.name, key): value
        for metric, series in families.reading.series.items()
        if metric.family in ("accounts", "jobs", "statistics")
        for key, value in series.items()
        if value or not metric.final_zero
    }


@patch("otel_slurm.slurm.commands.job_list._STRETCH", 2)
@settings(max_examples=40)
@given(
    first=st.lists(any_row, min_size=10, max_size=20), readings=st.lists(any_reading, min_size=4, max_size=7)
)
def test_any_sequence_of_job_lists_gives_what_the_last_alone_gives(first, readings):
    rows = {0: {"StartTime": NOW + 181 * DAY}, **dict(enumerate(first, 1))}  # a placeholder for one more day
    job_parser, node_parser, answer = JobListParser(), NodeListParser(), one_command()
    families, now = Families(exclude_queues=["excluded"]), NOW
    for turn, reading in enumerate(readings):
        now += reading["seconds"]
        rows = {job_id: row for job_id, row in (rows | reading["changed"]).items() if row is not None}
        cells = [row | {"JobID": job_id, "TimeUsed": f"{turn}:00"} for job_id, row in rows.items()]
        listed = answer(cells[:1] * reading["repeats_a_row"] + cells)
        if share := reading["fails_after"]:
            cut = reply(listed.body[: int(len(listed.body) * share)], listed.request)
            through_sieve(job_parser, cut, now, reading["piece"])
            families(now, failed=["jobs"], nodes=[])
            continue
        sifted = through_sieve(job_parser, listed, now, reading["piece"])
        lines = reply(
            node_line(NodeName="n1", Gres=f"gpu:{reading['gpu_type']}:4") + node_line(NodeName="n2")
        )
        kept, anew = job_parser.parse(sifted, now), parse_jobs(listed, now)
        nodes = node_parser.parse(lines).value
        assert as_values(kept) == as_values(anew)

        from_scratch = Families(exclude_queues=["excluded"])
        from_scratch(now, jobs=with_gpu_types(anew.value, nodes), nodes=nodes)
        families(now, jobs=with_gpu_types(kept.value, nodes), nodes=nodes)
        assert gauges(families) == gauges(from_scratch)


SOME_JOBS = [job(n, account="abc"[n % 3], tasks=n % 4 + 1, submit=NOW - n % 5) for n in range(12)]


def submissions(cohort):
    for time, jobs in cohort.times("submit"):
        yield cohort.queue, time % 2, time, jobs


@patch("otel_slurm.engine.job_tallies._SLICE", 3)
@given(st.lists(st.tuples(st.sets(st.sampled_from(SOME_JOBS), max_size=4), st.integers(0, 5)), min_size=4))
def test_tallies_that_are_kept_equal_new_ones(readings):
    cluster, kept, present = ClusterSettings(Config(), Cluster()), JobTallies(), set(SOME_JOBS[:8])

    def tallied(tallies, jobs):
        tallies.move_on(jobs, cluster, NOW)
        return tallies.of(submissions, lambda: cohorts_of(jobs, cluster, NOW))

    for come_or_gone, dice in readings:
        present ^= come_or_gone
        jobs = sorted(present, key=lambda each: each.id)
        if dice == 3:
            jobs.reverse()
        if dice == 4:
            jobs += jobs[:1]
        if dice == 5:
            kept.move_on(jobs, cluster, NOW)  # a reading in which no family asks for them
        else:
            assert tallied(kept, jobs) == tallied(JobTallies(), jobs)


def test_alike_jobs_that_arrive_one_by_one_among_thousands_of_others_share_a_spec():
    parser, answer = JobListParser(), one_command()
    alike = []
    for reading in range(1, 6):
        alike.append({"JobID": reading, "Account": "steady"})
        others = [{"JobID": n, "Account": f"a{n}"} for n in range(reading * 1000, (reading + 1) * 1000)]
        jobs = parser.parse(answer(alike + others), NOW).value
    assert len({id(job.spec) for job in jobs[:5]}) == 1


def test_a_row_that_only_ran_longer_is_the_same_job():
    parser, answer = JobListParser(), one_command()
    before = parser.parse(answer([{"JobID": 1, "TimeUsed": "0:10"}, {"JobID": 2}]), NOW).value
    after = parser.parse(
        answer([{"JobID": 1, "TimeUsed": "1:10"}, {"JobID": 2, "State": "RUNNING"}]), NOW
    ).value
    assert after[0] is before[0]
    assert after[0].elapsed == 70
    assert (before[1].spec.state, after[1].spec.state) == ("pending", "running")


def test_unchanged_stretches_get_their_new_run_times_and_a_bad_one_costs_only_its_row():
    parser, answer = JobListParser(), one_command()

    def read(time_used):
        listed = answer([{"JobID": number, "TimeUsed": time_used(number)} for number in range(200)])
        return parser.parse(through_sieve(parser, listed, NOW, 50_000), NOW)

    before = read(lambda _: "0:10").value
    after = read(lambda number: "soon" if number == 70 else f"{number}:00")
    assert after.value == before[:70] + before[71:]
    assert [each.elapsed for each in after.value] == [60 * number for number in range(200) if number != 70]
    assert "left out 1 of 200 rows" in after.shortfalls["bad_rows"]


def test_rows_are_taken_out_of_the_reply_as_it_arrives():
    parser, listed = JobListParser(), squeue_reply(*({"JobID": number} for number in range(1000)))
    sifted = through_sieve(parser, listed, NOW, 50_000)
    assert len(sifted.body) < len(listed.body) / 500
    assert [each.id for each in parser.parse(sifted, NOW).value] == list(range(1000))


def test_an_unreadable_last_row_does_not_hide_those_that_were_taken_out():
    parser, listed = JobListParser(), squeue_reply({"JobID": 1}, {"JobID": "x"}, {"JobID": 3}, {"JobID": "y"})
    parsed = parser.parse(through_sieve(parser, listed, NOW, 100), NOW)
    assert [each.id for each in parsed.value] == [1, 3]
    assert "left out 2 of 4 rows" in parsed.shortfalls["bad_rows"]


def test_a_row_of_megabytes_is_read_like_any_other():
    parser = JobListParser()
    listed = squeue_reply(*({"JobID": n, "Feature": "f" * 3_000_000 if n == 3 else ""} for n in range(8)))
    parsed = parser.parse(through_sieve(parser, listed, NOW, 65_536), NOW)
    assert as_values(parsed) == as_values(parse_jobs(listed, NOW))


def test_known_rows_are_found_again_after_many_have_gone_or_moved():
    parser, answer = JobListParser(), one_command()
    before = parser.parse(answer([{"JobID": number} for number in range(2000)]), NOW).value
    left = [*range(1500, 2000), *range(500)]
    after = parser.parse(answer([{"JobID": number} for number in left]), NOW).value
    assert [each.id for each in after] == left
    assert len(set(after) - set(before)) < 50


def test_the_separator_changes_once_someone_has_typed_it(monkeypatch):
    parser = JobListParser()
    first = parser.separator
    monkeypatch.setattr("secrets.choice", lambda letters: "_")
    assert not parser.parse(squeue_reply({}), NOW).shortfalls
    assert parser.separator == first
    parsed = parser.parse(squeue_reply({}, {"Feature": "\x1f__"}), NOW)
    assert (len(parsed.value), list(parsed.shortfalls)) == (1, ["bad_rows"])
    assert parser.separator != first


def test_only_what_changed_is_added_up_again_and_a_failure_leaves_nothing_half_done():
    cluster, tallies, seen = ClusterSettings(Config(), Cluster()), JobTallies(), []

    def entries(cohort):
        seen.extend(each.id for each in cohort.jobs)
        yield cohort.queue, "jobs", (), cohort.tasks
        if cohort.queue == "broken":
            raise RuntimeError

    def read(jobs):
        seen.clear()
        tallies.move_on(jobs, cluster, NOW)
        return tallies.of(entries, lambda: cohorts_of(jobs, cluster, NOW))

    jobs = [job(n) for n in range(10)]
    read(jobs)
    jobs[0] = job(10, account="chem")
    assert read(jobs) == {"physics": {"jobs": {(): 9}}, "chem": {"jobs": {(): 1}}}
    assert sorted(seen) == [0, 10]
    with pytest.raises(RuntimeError):
        read([*jobs[1:], job(11, account="broken")])
    assert read(jobs[1:]) == {"physics": {"jobs": {(): 9}}}


def test_a_tally_stays_as_small_as_a_new_one_while_jobs_come_and_go():
    cluster, kept = ClusterSettings(Config(), Cluster()), JobTallies()
    jobs = [job(n, submit=NOW - 2 * n) for n in range(100)]

    def size(tallies, listed):
        tallies.move_on(listed, cluster, NOW)
        [tally] = tallies.of(submissions, lambda: cohorts_of(listed, cluster, NOW))["physics"].values()
        return sys.getsizeof(tally)

    sizes = [size(kept, jobs[first : first + 30]) for first in range(70)]
    assert max(sizes) == size(JobTallies(), jobs[:30])
