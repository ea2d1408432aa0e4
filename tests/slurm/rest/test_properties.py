"""Associations, the configuration and job names: good replies give what they hold, and others an error."""

import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.slurm.rest.cluster import with_conf
from otel_slurm.slurm.rest.jobs import parse_job_names
from otel_slurm.slurm.rest.limits import parse_limits
from otel_slurm.slurm.rest.replies import Envelope, open_reply, rows
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError
from tests.support.agent import RECORDINGS

PARSERS = {
    "associations": lambda found: parse_limits(found, Envelope(qos=[])),
    "config": lambda found: with_conf(SlurmSettings(name="lab"), found),
    "jobs": lambda found: parse_job_names(rows(found.jobs, "jobs")),
}
REAL = [
    *(
        (path.name.partition("-")[0], path.read_bytes())
        for path in sorted(Path(__file__).parent.glob("recorded/*.json"))
    ),
    *(
        ("jobs", Recording.load(RECORDINGS / f"{name}.zip").replies["jobs"].body)
        for name in ("22.05-v0.0.38", "26.05-v0.0.45")
    ),
]


def parse(name, body):
    return PARSERS[name](open_reply(Reply(("/slurm/v0.0.45/x",), 200, body)))


def parse_document(name, **document):
    return parse(name, json.dumps(document).encode())


def assert_value_or_error(name, body):
    try:
        said = getattr(parse(name, body), "shortfalls", {}).values()
    except SourceError as error:
        said = [str(error)]
    assert all(message.isprintable() and len(message) < 1000 for message in said)


# A number as some API version spells it, and its value.
amount = st.integers(0, 2**31)
number = (
    amount.map(lambda n: (n, n))
    | amount.map(lambda n: ({"set": True, "infinite": False, "number": n}, n))
    | st.sampled_from(
        [
            None,
            2**32 - 2,
            2**32 - 1,
            {"set": False, "number": 0},
            {"set": True, "infinite": True, "number": 0},
        ]
    ).map(lambda unset: (unset, None))
)
any_json = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from([10**400, "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["set", "number", "type", "count", "x"]), inner, max_size=3)
    ),
    max_leaves=4,
)


@given(st.dictionaries(st.text(min_size=1), st.tuples(number, number, number, st.booleans()), max_size=4))
def test_an_account_has_the_limits_that_are_set_in_base_units_and_a_user_none(accounts):
    records, expected = [], {}
    for account, (jobs, minutes, mebibytes, is_user) in accounts.items():
        most = {
            "jobs": {"active": jobs[0], "per": {"wall_clock": minutes[0]}},
            "tres": {"total": [{"type": "mem", "name": "", "count": mebibytes[0]}]},
        }
        records.append({"account": account, "user": "ann" if is_user else "", "max": most})
        for limit, (_, value), unit in (
            (("MaxJobs", "job"), jobs, 1),
            (("MaxWallPJ", "time"), minutes, 60),
            (("GrpTRES", "memory"), mebibytes, 2**20),
        ):
            if value is not None and not is_user:
                expected[account, limit] = value * unit
    parsed = parse_document("associations", associations=records)
    assert {(found.owner, (found.name, found.resource)): found.value for found in parsed.value} == expected
    assert (len(parsed.value), parsed.shortfalls) == (len(expected), {})


@given(
    number, number, st.lists(st.sampled_from(["cpu", "gres/gpu", "gres/gpumem"]), min_size=1), st.booleans()
)
def test_the_configuration_gives_its_values(max_jobs, min_age, tres, as_list):
    conf = {
        "MaxJobCount": max_jobs[0],
        "MinJobAge": min_age[0],
        "AccountingStorageTRES": tres if as_list else ",".join(tres),
    }
    site = parse_document("config", slurm_conf=conf)
    assert (site.name, site.max_jobs, site.min_job_age) == ("lab", max_jobs[1], min_age[1])
    assert site.tracks_gpus == ("gres/gpu" in tres)


@given(
    st.dictionaries(st.integers(1, 2**31), st.text() | st.sampled_from(['"inf', "nan", "\\"])), st.booleans()
)
def test_a_job_name_stays_the_text_that_it_is(names, beside_bare_inf):
    other = {"priority": float("inf")} if beside_bare_inf else {}
    parsed = parse_document(
        "jobs", jobs=[{"job_id": id, "name": name, **other} for id, name in names.items()]
    )
    assert (parsed.value, parsed.shortfalls) == (list(names.items()), {})


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value[:2]):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


def test_the_real_replies_give_the_limits_that_were_set():
    assert {name for name, _ in REAL} == set(PARSERS)
    for body in (body for name, body in REAL if name == "associations"):
        found = {(limit.name, limit.resource): limit.value for limit in parse("associations", body).value}
        assert found == {
            ("GrpJobs", "job"): 5,
            ("MaxWallPJ", "time"): 3600,
            ("GrpTRES", "cpu"): 8,
            ("GrpTRES", "memory"): 4 * 2**30,
        }


@settings(max_examples=200)
@given(st.sampled_from(range(len(REAL))), st.lists(any_json, min_size=1, max_size=10), st.integers())
def test_a_real_reply_with_values_of_other_shapes(index, odd_values, seed):
    name, body = REAL[index]
    document, chance = json.loads(body), random.Random(seed)
    found = list(places({key: value for key, value in document.items() if key != "meta"}))
    for odd in odd_values:
        holder, key = chance.choice(found)
        holder[key] = odd
    assert_value_or_error(name, json.dumps(document).encode())


@given(st.sampled_from(range(len(REAL))), st.integers(0), st.binary(max_size=8))
def test_a_real_reply_that_is_damaged_or_cut(index, place, junk):
    name, body = REAL[index]
    place %= len(body.rstrip())
    assert_value_or_error(name, body[:place] + junk + body[place:])
    with pytest.raises(SourceError):
        parse(name, body[:place])


@pytest.mark.parametrize("depth", [900, 100_000])
@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("associations", b'{"associations": [{"account": "a", "max": {"jobs": {"active": %b}}}]}'),
        ("config", b'{"slurm_conf": {"MaxJobCount": %b}}'),
        ("jobs", b'{"jobs": [{"job_id": 1, "name": %b}]}'),
    ],
)
def test_deep_json_is_an_error(name, template, depth):
    with pytest.raises(SourceError):
        parse(name, template % (b"[" * depth + b"]" * depth))
