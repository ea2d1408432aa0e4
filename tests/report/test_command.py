"""The command as people type it, on the demo."""

import csv
import io
import json
import os
import pty
import subprocess
from datetime import datetime, timedelta, timezone

import pytest

from otel_slurm.report.formats.data import write_csv
from otel_slurm.report.period import PeriodFlags, parse_period
from tests.report.accounting import Accounting, MadeUp
from tests.support.agent import PROGRAM, RECORDINGS, cli
from tests.support.browser import NARROW, WIDE

SUBJECTS = ("", "usage", "efficiency", "waits", "nodes", "jobs")
MARCH = ("--month", "2026-03")


def demo(*arguments):
    done = cli("report", "--demo", *filter(None, arguments), env={"TZ": "UTC"})
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_demo_has_a_full_report_that_says_it_is_generated(subject):
    found = json.loads(demo(subject, "--format", "json").stdout)
    assert found["generated"] and found["rows"] and found["to"] - found["from"] == 7 * 86400
    assert found["unknown"].keys() <= {"gpu_use"}
    assert "generated history" in demo(subject).stdout


def test_json_has_seconds_and_bytes_and_the_others_hours_and_gib():
    found = json.loads(demo("usage", *MARCH, "--by", "account,GPU_type", "--format", "json").stdout)
    in_csv = demo("usage", *MARCH, "--by", "account", "--by", "gpu_type", "--format", "CSV")
    assert "generated history" in in_csv.stderr
    for row, line in zip(found["rows"], csv.DictReader(io.StringIO(in_csv.stdout)), strict=True):
        assert (line["account"], line["gpu_type"], line["cost"]) == (row["account"], row["gpu_type"], "")
        assert round(float(line["cpu_hours"]) * 3600) == row["cpu_seconds"]
        assert float(line["memory_gib_hours"]) == pytest.approx(row["memory_byte_seconds"] / 2**30 / 3600)
    total = demo("usage", *MARCH).stdout.splitlines()[-1].split()
    assert total[:3] == [
        "total",
        f"{found['total']['runs']:,}",
        f"{found['total']['cpu_seconds'] / 3600:,.0f}",
    ]


def test_the_overview_has_the_figures_of_the_subjects():
    overview = json.loads(demo(*MARCH, "--format", "json").stdout)
    for subject in ("efficiency", "waits", "nodes"):
        alone = json.loads(demo(subject, *MARCH, "--format", "json").stdout)
        assert overview[subject] == {"rows": alone["rows"], "total": alone["total"]}
    assert len(overview["rows"]) == 31
    assert overview["total"]["cpu_seconds"] == overview["usage"]["total"]["cpu_seconds"]
    assert overview["total"]["cpu_capacity_seconds"] == 264 * 31 * 86400
    worst = overview["efficiency"]["rows"][0]
    assert worst["user"] == "mail" and "It left its GPU idle" in " ".join(worst["advice"])


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        ("usage --account ml,phisics", "Nothing matches --account phisics."),
        ("jobs --node gpu01,gpu33", "Nothing matches --node gpu33."),
        ("nodes --node n33", "Nothing matches --node n33."),
        ("nodes --partition bacth", "Nothing matches --partition bacth."),
        ("usage --name typo", "No run of the period passes the filters."),
    ],
)
def test_a_filter_that_matches_nothing_is_named(arguments, note):
    assert note in demo(*arguments.split()).stdout


def test_an_attribute_that_no_account_has_is_named(tmp_path):
    (tmp_path / "site.toml").write_text('[account_attributes.department]\nscience = "Sciences"\n')
    said = demo("usage", "--by", "department", "--config", tmp_path / "site.toml").stdout
    assert "matches a line of [account_attributes.department]" in said


def test_a_terminal_that_is_not_utf_8_gets_what_it_can_show():
    done = cli("report", "--demo", "jobs", "--last", "1d", env={"PYTHONIOENCODING": "iso8859-5"})
    assert (done.returncode, done.stderr, "?? running" in done.stdout.replace(" queued, ", "")) == (
        0,
        "",
        True,
    )


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("usage --from 11/03/2026", "--from '11/03/2026' is not a date"),
        ("usage --to 2026-02-30", "--to '2026-02-30' is not a date"),
        ("usage --from 0001-01-01 --to 0001-01-02", "0001-01-0"),
        ("usage --month 2026-13", "--month '2026-13' is not a month"),
        ("usage --last 7", "--last '7' is not a length"),
        ("usage --last 0d", "--last '0d' is not a length"),
        ("usage --month 2026-03 --last 7d", "--month cannot be used together"),
        ("usage --from 2026-03-02 --to 2026-03-02", "the period is empty"),
        ("usage --from 2999-01-01", "the period has not begun"),
        ("usage --by acount", "'acount'; the nearest valid one is 'account'"),
        ("usage --by department", "needs a table [account_attributes.department]"),
        ("usage --by ,", "--by is empty"),
        ("usage --user ,", "--user is empty"),
        ("usage --state faled", "'faled'; the nearest valid one is 'failed'"),
        ("usage --branch phisics", "'phisics'; the nearest valid one is 'physics'"),
        ("jobs --node gpu[2-1]", "--node 'gpu[2-1]' is not a host list"),
        ("jobs --by user", "takes no --by"),
        ("nodes --by user", "--by takes day or month, not user"),
        ("bill", "'bill' is not one of"),
    ],
)
def test_bad_input_gets_one_line_that_names_it(arguments, named):
    done = cli("report", "--demo", *arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert named in done.stderr


def test_a_recording_has_no_history():
    done = cli("report", "--replay", next(RECORDINGS.glob("*.zip")))
    assert (done.returncode, "no history" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "start", "end"),
    [
        (PeriodFlags(), "2026-01-08T12:00+01:00", "2026-01-15T12:00+01:00"),
        (PeriodFlags(month="last"), "2025-12-01T00:00+01:00", "2026-01-01T00:00+01:00"),
        (PeriodFlags(month="2025-3"), "2025-03-01T00:00+01:00", "2025-04-01T00:00+02:00"),
        (
            PeriodFlags("2025-07-01 18:00", "2025-07-02t08:00z"),
            "2025-07-01T18:00+02:00",
            "2025-07-02T08:00+00:00",
        ),
        (
            PeriodFlags(end="2025-07-02T08:00-05:00", last="90min"),
            "2025-07-02T11:30+00:00",
            "2025-07-02T13:00+00:00",
        ),
    ],
)
def test_a_period_is_in_local_time_unless_it_has_an_offset(zone, flags, start, end):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    now = int(datetime(2026, 1, 15, 12, tzinfo=timezone(timedelta(hours=1))).timestamp())
    assert parse_period(flags, now) == tuple(
        datetime.fromisoformat(text).timestamp() for text in (start, end)
    )


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("  =1", "'  =1"),
        ("\t=1", "\\t=1"),
        ("a\r=1", "a\\r=1"),
        ('a;"=1', "a;'\"=1"),
        ("a-b,c=d", "a-b,c=d"),
    ],
)
def test_no_cell_of_csv_becomes_a_formula(name, cell):
    report = Accounting([MadeUp(1_750_000_000, [5])], name=name).report(
        "usage", 1_750_000_000, 1_750_000_009, ["name"]
    )
    write_csv(report, output := io.StringIO())
    assert [row["name"] for row in csv.DictReader(io.StringIO(output.getvalue()))] == [cell]


def test_a_terminal_gets_a_progress_bar_and_the_output_none_of_it():
    terminal, line = pty.openpty()
    command = [*PROGRAM, "report", "usage", "--demo", "--format", "json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=line, env=os.environ | {"TERM": "xterm"})
    os.close(line)
    with os.fdopen(terminal, "rb", buffering=0) as screen:
        assert b"Reading accounting" in screen.read(4096)
    assert json.loads(done.stdout)["rows"]


@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_html_in_a_browser(chromium, tmp_path, subject):
    hostile = "<img src=x onerror=alert(1)>"
    path = tmp_path / "report.html"
    path.write_text(demo(subject, "--last", "5d", "--account", f"*,{hostile}", "--format", "html").stdout)
    for width, dark in ((WIDE, False), (NARROW, True)):
        page = chromium.load(path, width=width, dark=dark)
        assert (page.overflow, page.complaints) == (0, [])
        assert [url for url in page.requests if not url.startswith("data:")] == [path.as_uri()]
        assert hostile in page.text and "generated history" in page.text
        assert chromium.evaluate("document.querySelectorAll('img, script').length") == 0
        assert chromium.evaluate("document.querySelectorAll('.bar i').length") > 0
