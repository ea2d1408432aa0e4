"""Jobs that are read as the reply arrives, or kept from the last, equal those of the whole reply alone."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from otel_slurm.slurm.commands.job_list import JobListParser, parse_jobs
from otel_slurm.support.errors import SourceError
from tests.slurm.formats.replies import in_pieces, reply, squeue_reply
from tests.support.readings import NOW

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


def as_values(parsed):
    jobs = sorted(parsed.value, key=lambda each: each.id)
    return [asdict(each) | {"spec": asdict(each.spec)} for each in jobs], set(parsed.shortfalls)


@settings(max_examples=40)
@given(
    first=st.lists(any_row, min_size=10, max_size=20), readings=st.lists(any_reading, min_size=4, max_size=7)
)
def test_any_sequence_of_job_lists_gives_what_the_last_alone_gives(first, readings):
    rows = {0: {"StartTime": NOW + 181 * DAY}, **dict(enumerate(first, 1))}  # a placeholder for one more day
    parser, answer, now = JobListParser(), one_command(), NOW
    for turn, reading in enumerate(readings):
        now += reading["seconds"]
        rows = {job_id: row for job_id, row in (rows | reading["changed"]).items() if row is not None}
        cells = [row | {"JobID": job_id, "TimeUsed": f"{turn}:00"} for job_id, row in rows.items()]
        listed = answer(cells[:1] * reading["repeats_a_row"] + cells)
        arriving = in_pieces(listed, reading["piece"], reading["fails_after"])
        if reading["fails_after"]:
            with pytest.raises(SourceError):
                parser.parse(arriving, now)
        else:
            assert as_values(parser.parse(arriving, now)) == as_values(parse_jobs(listed, now))


def test_alike_jobs_that_arrive_one_by_one_among_thousands_of_others_share_a_spec():
    parser, answer = JobListParser(), one_command()
    alike = []
    for reading in range(1, 6):
        alike.append({"JobID": reading, "Account": "steady"})
        others = [{"JobID": n, "Account": f"a{n}"} for n in range(reading * 1000, (reading + 1) * 1000)]
        jobs = parser.parse(answer(alike + others), NOW).value
    assert len({id(job.spec) for job in jobs[:5]}) == 1


def test_an_unchanged_row_is_the_same_job_and_a_later_list_changes_no_earlier_job():
    parser, answer = JobListParser(), one_command()
    before = parser.parse(answer([{"JobID": 1, "TimeUsed": "0:10"}, {"JobID": 2}, {"JobID": 3}]), NOW).value
    later = answer([{"JobID": 1, "TimeUsed": "1:10"}, {"JobID": 2, "State": "RUNNING"}, {"JobID": 3}])
    after = parser.parse(later, NOW).value
    assert (before[0].elapsed, after[0].elapsed) == (10, 70)
    assert after[0].spec is before[0].spec
    assert (before[1].spec.state, after[1].spec.state) == ("pending", "running")
    assert after[2] is before[2]


def test_unchanged_rows_get_their_new_run_times_and_a_bad_one_costs_only_its_row():
    parser, answer = JobListParser(), one_command()

    def read(time_used):
        listed = answer([{"JobID": number, "TimeUsed": time_used(number)} for number in range(200)])
        return parser.parse(in_pieces(listed, 50_000), NOW)

    before = read(lambda _: "0:10").value
    after = read(lambda number: "soon" if number == 70 else f"{number}:00")
    assert [each.id for each in after.value] == [each.id for each in before[:70] + before[71:]]
    assert [each.elapsed for each in after.value] == [60 * number for number in range(200) if number != 70]
    assert "left out 1 of 200 rows" in after.shortfalls["bad_rows"]


def test_the_reply_is_never_in_memory_whole():
    listed = squeue_reply(*({"JobID": number, "Feature": "f" * 20_000} for number in range(500)))
    tracemalloc.start()
    try:
        jobs = parse_jobs(in_pieces(listed, 50_000)).value
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [each.id for each in jobs] == list(range(500))
    assert peak < len(listed.body) / 10


def test_an_unreadable_last_row_does_not_hide_the_others():
    parser, listed = JobListParser(), squeue_reply({"JobID": 1}, {"JobID": "x"}, {"JobID": 3}, {"JobID": "y"})
    parsed = parser.parse(in_pieces(listed, 100), NOW)
    assert [each.id for each in parsed.value] == [1, 3]
    assert "left out 2 of 4 rows" in parsed.shortfalls["bad_rows"]


def test_a_row_of_megabytes_is_read_like_any_other():
    parser = JobListParser()
    listed = squeue_reply(*({"JobID": n, "Feature": "f" * 3_000_000 if n == 3 else ""} for n in range(8)))
    parsed = parser.parse(in_pieces(listed, 65_536), NOW)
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
