"""Users' limits in `scontrol show assoc_mgr`, in the forms of old and new releases."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_slurm.slurm.commands import assoc_mgr
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError

NAMES = st.from_regex(r"[a-z][a-z0-9._@-]{0,8}", fullmatch=True)


def parse(*lines):
    text = "\n".join([assoc_mgr.HEADING, *lines, ""])
    return assoc_mgr.parse_user_limits(Reply(assoc_mgr.USER_LIMITS, 0, text.encode()))


def association(user, limits="MaxJobs=N(0)"):
    return f"ClusterName=lab Account=physics UserName={user} Partition= Priority=0 ID=5 {limits}"


def qos(*blocks):
    of_accounts = "Account Limits=7={MaxJobsPA=3(2) MaxSubmitJobsPA=N(2)}"
    return f"QOS=tight(2) GrpJobs=9(2) {of_accounts} User Limits={' '.join(blocks)}"


@pytest.mark.parametrize("form", ["{uid}", "{name}({uid})"])
@given(st.dictionaries(NAMES.filter(lambda name: name != "nobody"), st.integers(0, 99), max_size=5))
def test_each_user_with_jobs_has_their_own_use(form, jobs):
    users = list(enumerate(jobs, 1000))
    blocks = [
        form.format(uid=uid, name=name) + f"={{MaxJobsPU=99({jobs[name]}) MaxSubmitJobsPU=N({jobs[name]})}}"
        for uid, name in users
    ]
    parsed = parse(*(association(f"{name}({uid})") for uid, name in users), qos(*blocks))
    assert not parsed.shortfalls
    assert {own.user: own.used for own in parsed.value} == {name: n for name, n in jobs.items() if n}


def test_an_accounts_limits_and_comments_are_no_users():
    parsed = parse(
        association("", "GrpJobs=4(1)"), association("ann(7)", "MaxJobs=0(0) Comment= MaxJobs=5(5)")
    )
    assert [(own.user, own.name, own.value) for own in parsed.value] == [("ann", "MaxJobs", 0)]


def test_an_unreadable_user_is_flagged():
    assert "bad_rows" in parse(association("ann"), association("bob(8)")).shortfalls


@given(st.integers(0, 300), st.integers(0, 5), st.text("(){}=, \n0N²a", max_size=6))
def test_damaged_text_gives_numbers_or_an_error(position, cut, inserted):
    text = association("ann(7)", "GrpTRES=cpu=8(2)") + "\n" + qos("ann(7)={MaxJobsPU=4(1)}")
    with contextlib.suppress(SourceError):
        for own in parse(text[:position] + inserted + text[position + cut :]).value:
            assert own.value >= 0 and (own.used or 0) >= 0
