from hypothesis import given
from hypothesis import strategies as st

from otel_slurm.model.job_records import JobId
from otel_slurm.slurm.formats.job_ids import has_task, parse_dependencies, parse_job_id

numbers = st.integers(0, 9999)


@given(st.integers(1, 2**32 - 3), st.sampled_from(["task", "component", None]), numbers)
def test_an_id_reads_back(number, part, index):
    job = JobId(number, **({part: index} if part else {}))
    assert parse_job_id(f" {job}\n") == job


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50), st.integers(1, 5)), min_size=1))
def test_the_tasks_of_a_list(ranges):
    text = ",".join(f"{first}-{first + more}:{step}" for first, more, step in ranges) + "%7"
    tasks = {task for first, more, step in ranges for task in range(first, first + more + 1, step)}
    assert {task for task in range(101) if has_task(text, task)} == tasks


def test_dependencies():
    text = "afterok:5(failed),after:7_*+10(unfulfilled),afterany:7_2(unfulfilled),singleton(unfulfilled)"
    assert parse_dependencies(text) == [
        ("afterok", JobId(5), 0, True),
        ("after", JobId(7), 600, False),
        ("afterany", JobId(7, 2), 0, False),
        ("singleton", None, 0, False),
    ]
