"""Names that the settings rule out are neither sent nor kept, also by events that already wait."""

import contextlib
import gzip
import sqlite3
import time
import zlib

import msgspec
import pytest

from otel_slurm.config import Config
from otel_slurm.config.events import Events as EventSettings
from otel_slurm.events.records import Event, pack, unpack
from otel_slurm.events.screen import EventScreen
from otel_slurm.export.otlp.logs import LOGS
from otel_slurm.export.otlp.send_queue import SendQueue
from otel_slurm.model.nodes import Outage
from otel_slurm.state.file import StateFile
from otel_slurm.state.tables import Tables
from tests.support.agent import ROOT, RunningAgent
from tests.support.events import Events, record
from tests.support.readings import NOW, Families, job, node
from tests.support.receiver import OK, Receiver
from tests.support.stand_in import StandIn, demo_jobs

NO_USERS = {"events": EventSettings(users=False)}
USERS = {"runs", "waits", "undecided", "failed", "admin"}


def named_in(folder, names):
    """Those in the bytes of the folder's files, free pages too, or in anything compressed there."""
    content = b""
    for path in folder.iterdir():
        with contextlib.suppress(
            FileNotFoundError, IsADirectoryError
        ):  # a running agent's journal goes again
            content += path.read_bytes()
    found = content
    for start in (place for place in range(len(content)) if content[place : place + 2] == b"x^"):
        with contextlib.suppress(zlib.error):
            found += zlib.decompressobj().decompress(content[start:])
    return {name for name in names if f"user-{name}".encode() in found}


def fill_every_table(take):
    """Leaves a run in each place where history keeps one, a failure streak and an outage."""
    running = [
        job(1, "running", user="user-runs", account="secret"),
        job(2, "running", user="user-waits", account="secret"),
        job(3, "running", user="user-undecided", submit=NOW + 5),
    ]
    records = [record(3, "preempted", user="user-undecided"), record(4, "failed", user="user-failed")]
    take(jobs=running, nodes=[node()], accounting=[], outages=[])
    resized = job(1, "running", user="user-runs", account="secret", resources={"cpu": 7}, elapsed=110)
    outages = [Outage("n1", NOW + 5, NOW + 9, "down", "fan", "user-admin")]
    take(NOW + 60, jobs=[resized], nodes=[node()], accounting=records, outages=outages)


@pytest.mark.parametrize(
    ("kind", "settings", "kept"),
    [
        (Families, {}, set()),
        (Families, {"enable": ["users"], "exclude_queues": ["secret"]}, {"undecided"}),
        (Events, {}, USERS - {"failed"}),
        (Events, NO_USERS, set()),
        (Events, {"exclude_queues": ["secret"]}, {"undecided", "admin"}),
        (Events, {"queue": "user", "exclude_queues": ["user-runs"], **NO_USERS}, {"waits", "undecided"}),
    ],
)
def test_history_saves_only_the_names_that_are_needed(tmp_path, kind, settings, kept):
    with contextlib.closing(StateFile(tmp_path)) as state:
        fill_every_table(kind(state=state, **settings))
    counted = {"failed"} if "enable" in settings else set()  # the user's counter
    assert named_in(tmp_path, USERS) == kept | counted


@pytest.mark.parametrize(
    "later",
    [lambda state: Events(state, **NO_USERS), lambda state: Families(state=state, disable=["native"])],
)
def test_names_that_were_saved_go_when_nothing_needs_them_any_more(tmp_path, later):
    with contextlib.closing(StateFile(tmp_path)) as state:
        fill_every_table(Events(state))
        assert named_in(tmp_path, USERS)
        later(state)(NOW + 120, failed=["jobs", "accounting"])
    assert named_in(tmp_path, USERS) == set()


def test_a_run_that_was_saved_without_its_user_is_charged_to_that_user_later(tmp_path):
    def running(now):
        return [job(id, "running", submit=NOW + 5, start=NOW + 10, elapsed=now - NOW - 10) for id in (1, 2)]

    with contextlib.closing(StateFile(tmp_path)) as state:
        before = Families(state=state)
        before(jobs=[], accounting=[])
        before(NOW + 60, jobs=running(NOW + 60), accounting=[])
        after = Families(state=state, enable=["users"])
        ended = record(2, end=NOW + 100, resources=job().spec.resources)
        for now in (NOW + 120, NOW + 180):
            page = after(now, jobs=running(now)[:1], accounting=[ended])
    assert page.by("slurm_user_resource_time_seconds_total", "user", resource_type="cpu") == {"ann": 120 + 40}


def test_the_streaks_of_format_1_lose_their_names_and_keep_their_counts(tmp_path):
    path = tmp_path / "state.sqlite"
    path.write_bytes(gzip.decompress((ROOT / "tests/state/format-1.sqlite.gz").read_bytes()))
    key, value = b'"n1"', msgspec.json.encode({"runs": 9, "users": ["user-a", "user-b"], "last": NOW})
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM records")
        checksum = zlib.crc32(b"\0".join((b"", b"failure_streaks", key, value)))
        connection.execute(
            "INSERT INTO records VALUES ('', 'failure_streaks', ?, ?, ?)", (key, value, checksum)
        )
    with contextlib.closing(StateFile(tmp_path)) as state:
        assert named_in(tmp_path, "ab") == set()
        families = Families(state=state)
        families(jobs=[], nodes=[node()], accounting=[])
        page = families(NOW + 60, jobs=[], nodes=[node()], accounting=[record(1, "failed", user="user-a")])
    assert (page.total("slurm_node_failure_streak"), page.total("slurm_node_failure_user_count")) == (10, 2)


def test_events_that_format_1_held_back_are_not_kept_once_events_are_off(tmp_path):
    with contextlib.closing(StateFile(tmp_path)) as state:
        tables = Tables(state)
        tables.open("held_events", str, Event).put("id", event(user="user-a"))
        tables.save()
        Families(state=state)(jobs=[])
    assert named_in(tmp_path, "a") == set()


def event(account="physics", **attributes):
    usual = {"job_id": "1", "queue": account or "physics", "pool": "batch", "user": "ann", "job_name": "x"}
    return Event("slurm.job.ended", "id", NOW, "INFO", "", usual | attributes, account)


def screened(queued, **settings):
    [batch] = pack([queued], 10, NOW, None)
    allowed = EventScreen(Config(**settings))("", batch)
    return allowed and set(unpack(allowed).events[0].attributes) - {"job_id", "pool"}


def test_what_the_screen_leaves_of_a_queued_event():
    assert screened(event(), events=EventSettings(job_names=True)) == {"queue", "user", "job_name"}
    assert screened(event()) == {"queue", "user"}
    assert screened(event(set_by="root", cancelled_by="boss"), **NO_USERS) == {"queue"}
    assert screened(event(queue="ann"), **NO_USERS) == set(), "its queue was the user"
    assert screened(event(account="ann"), **NO_USERS) == {"queue"}
    assert screened(event(queue="batch"), exclude_queues=["physics"]) is None, "its queue was the partition"
    assert screened(event(account=None), include_queues=["chem"]) is None, "it is of format 1"
    assert screened(event(), queue="user", exclude_queues=["ann"]) is None
    assert screened(event(), exclude_pools=["batch"]) is None


def test_events_that_are_under_way_during_a_reload_are_screened_too():
    queue = SendQueue("loki", 10**6, signal=LOGS)
    batch = list(pack([event(), event("secret")], 10, NOW, None))
    queue.put("", batch)
    being_sent = queue.take()
    queue.screen_with(EventScreen(Config(exclude_queues=["secret"], **NO_USERS)))
    queue.put_back(being_sent)
    queue.put("", batch)  # by a reading that began before the reload
    for entry in (queue.take(), queue.take()):
        [left] = unpack(entry.requests[0]).events
        assert left.attributes == {"job_id": "1", "queue": "physics", "pool": "batch"}
    assert queue.backlog() == 2


@pytest.mark.parametrize("change", ["reload", "restart"])
@pytest.mark.parametrize(
    ("setting", "jobs_sent", "names_sent"),
    [
        ("events.users = false", {"900001", "900002"}, set()),
        ('exclude_queues = ["secret"]', {"900002"}, {"b"}),
    ],
)
def test_the_agent_applies_new_settings_to_the_events_that_wait(
    tmp_path, change, setting, jobs_sent, names_sent
):
    def config(more, *destinations):
        return f'interval = 1\nstate_dir = "state"\n{more}\n' + "".join(
            f'[[destinations]]\nname = "{name}"\nendpoint = "{loki.url}"\nsignals = ["logs"]\n'
            for name in destinations
        )

    slurm, running = StandIn(tmp_path), next(row for row in demo_jobs() if row["State"] == "RUNNING")
    slurm.set_jobs([])
    with (
        Receiver(usual=(503, {}, b"")) as loki,
        RunningAgent(tmp_path, config=config("", "stays", "goes"), env=slurm.env) as agent,
    ):
        agent.page(lambda page: page.total("slurm_agent_source_up", source="jobs"))
        now = str(int(time.time()) + 1)
        running |= {"SubmitTime": now, "StartTime": now}
        slurm.set_jobs(
            running | {"JobID": id, "Account": account, "UserName": user}
            for id, account, user in (("900001", "secret", "user-a"), ("900002", "open", "user-b"))
        )
        agent.page(lambda page: page.total("slurm_agent_export_event_backlog") == 4, "the queued events")
        agent.wait_until(lambda: named_in(tmp_path / "state", "ab") == {"a", "b"}, "the names in the file")
        if change == "reload":
            agent.reload(config(setting, "stays"))
        else:
            agent.kill()
            agent.config_file.write_text(config(setting, "stays"))
            agent.start()
        agent.wait_until(lambda: named_in(tmp_path / "state", "ab") == names_sent, "the names to go")
        loki.usual = OK
        page = agent.page(lambda page: page.total("slurm_agent_export_events_total", outcome="sent"))
        assert page.total("slurm_agent_export_events_total", outcome="sent") == len(jobs_sent)
    sent = [{a.key: a.value.string_value for a in r.attributes} for r in loki.requests[-1].log_records]
    assert {each["job_id"] for each in sent} == jobs_sent
    assert {each["user"].removeprefix("user-") for each in sent if "user" in each} == names_sent
