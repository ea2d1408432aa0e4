"""Finding the API version, and what a reading then costs."""

import pytest

from tests.support.fake_restd import errors


def version_read(restd, reader):
    restd.requests = []
    snapshot = reader.read()
    assert errors(snapshot) == {}
    assert len(snapshot.nodes) == 7
    return [version for name, version, _ in restd.requests if name == "nodes"][-1]


def test_the_newest_known_version_is_chosen(restd):
    restd.install("25.11-v0.0.44", versions={41, 42, 43, 44, 46})
    assert version_read(restd, restd.reader()) == 44


@pytest.mark.parametrize(
    ("before", "after"), [("22.05-v0.0.38", "24.11-v0.0.42"), ("26.05-v0.0.45", "25.11-v0.0.44")]
)
def test_a_version_that_goes_away_is_replaced_within_the_reading(restd, before, after):
    restd.install(before)
    reader = restd.reader(slow_interval=1)
    assert version_read(restd, reader) == int(before[-2:])
    restd.install(after)
    assert version_read(restd, reader) == int(after[-2:])
    assert reader.read().config.version.startswith(after[:5])


def test_an_upgrade_that_keeps_the_old_version_moves_to_the_new_one(restd):
    restd.install("24.11-v0.0.42")
    reader = restd.reader()
    assert version_read(restd, reader) == 42
    restd.install("26.05-v0.0.45", versions={42, 43, 44, 45})
    version_read(restd, reader)
    assert version_read(restd, reader) == 45


def test_a_version_newer_than_any_known_is_tried_with_one_warning(restd, caplog):
    restd.versions = {46, 47}
    reader = restd.reader()
    assert [version_read(restd, reader), version_read(restd, reader)] == [46, 46]
    assert caplog.text.count("v0.0.46, newer than any known") == 1


def test_a_server_without_any_version_is_searched_once_a_reading(restd):
    restd.versions = set()
    reader = restd.reader()
    snapshot = reader.read()
    assert errors(snapshot).keys() == set(reader.sources) - {"outages"}  # slurmrestd has no route for them
    assert set(errors(snapshot).values()) == {
        "slurmrestd serves no API from v0.0.38 to v0.0.55; check the URL"
    }
    assert restd.asked() == ["ping"] * 18
    restd.versions = {45}
    assert version_read(restd, reader) == 45


@pytest.mark.parametrize("recording", ["22.05-v0.0.38", "24.11-v0.0.42", "26.05-v0.0.45"])
def test_a_later_reading_makes_five_requests(restd, recording):
    restd.install(recording)
    reader = restd.reader()
    reader.read()
    restd.asked()
    assert errors(reader.read()) == {}
    # The oldest API lists requeued runs only by the ids of the jobs that ended.
    by_id = ["accounting"] * recording.endswith("v0.0.38")
    assert restd.asked() == [*by_id, "accounting", "diag", "jobs", "nodes", "ping"]


def test_a_first_reading_asks_for_nothing_twice_even_where_paths_are_missing(restd):
    missing = ["job_states", "config", "qos"]
    restd.versions = {44, 45}
    restd.answers = dict.fromkeys(missing, (404, b""))
    assert errors(restd.reader().read()) == {}
    there = [
        "accounting",
        "diag",
        "jobs",
        "nodes",
        "ping",
        "licenses",
        "partitions",
        "reservations",
        "shares",
    ]
    assert restd.asked() == sorted(missing + there)


@pytest.mark.parametrize(("served", "first", "later"), [({44, 45}, [44], [44]), ({45}, [44, 45], [45])])
def test_jobs_are_read_by_the_last_version_that_tells_their_exclusivity(restd, served, first, later):
    restd.versions = served
    reader = restd.reader()
    for expected in (first, later):
        restd.asked()
        assert reader.read().jobs
        assert [version for name, version, _ in restd.requests if name == "jobs"] == expected
