import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from otel_slurm.config import secret_variables  # noqa: E402
from otel_slurm.support import text  # noqa: E402
from tests.support import browser, collector, prometheus, slurm  # noqa: E402
from tests.support.workload import standard_site, submit_workload  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Side by side, these start first, so that none is left to run alone at the end.
_LONGEST_FIRST = (
    "live/test_history.py",
    "live/test_node.py",
    "live/test_clocks.py",
    "live/test_report.py",
    "export/otlp/test_delivery.py",
    "live/test_reload.py",
    "examples/test_alerts.py",
    "live/test_node_endings.py",
    "live/test_node_identity.py",
    "lab",
    "examples/test_live_site.py",
    "live/test_events.py",
    "live/test_chaos.py",
    "examples/test_node_queries.py",
    "live/test_job_histories.py",
    "live/test_job_waiting.py",
    "live/test_job_endings.py",
    "live/test_efficiency.py",
    "live/test_idle.py",
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("OTEL_SLURM_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped where no test may be: {report.longrepr}"
    return report


@pytest.hookimpl(tryfirst=True)  # before pytest and xdist read the markers
def pytest_collection_modifyitems(items):
    """Marks the live tests, and keeps those that share a cluster in one of xdist's workers."""
    for item in items:
        if {"needs_slurm", "needs_collector", "needs_prometheus", "chromium"} & set(item.fixturenames):
            item.add_marker("live")
        if item.get_closest_marker("live"):
            item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    if "PYTEST_XDIST_WORKER" in os.environ:
        places = {group: place for place, group in enumerate(_LONGEST_FIRST)}
        items.sort(key=lambda item: places.get(_group_of(item), len(places)))


def _group_of(item):
    uses_a_lab = {"lab", "lab_without_accounting"} & set(item.fixturenames)
    return "lab" if uses_a_lab else item.path.relative_to(Path(__file__).parent).as_posix()


@pytest.fixture(autouse=True)
def _forget_secrets():
    """The process remembers secrets and their variables, and would hide them in later tests too."""
    yield
    text._secrets.clear()
    secret_variables._withheld.clear()


def _skip_if(reason):
    if reason:
        pytest.skip(reason)


@pytest.fixture(scope="session")
def needs_slurm():
    _skip_if(slurm.why_unavailable())


@pytest.fixture(scope="session")
def needs_collector():
    _skip_if(collector.why_unavailable())


@pytest.fixture(scope="session")
def needs_prometheus():
    _skip_if(prometheus.why_unavailable())


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    _skip_if(browser.why_unavailable())
    with browser.Chromium(tmp_path_factory.mktemp("chromium")) as started:
        yield started


@pytest.fixture(scope="session")
def lab(needs_slurm):
    """The standard workload, with accounting. Shared by all tests: only read it."""
    with slurm.Slurm(standard_site()) as cluster:
        submit_workload(cluster)
        yield cluster


@pytest.fixture(scope="session")
def lab_without_accounting(needs_slurm):
    with slurm.Slurm(standard_site(accounting=False)) as cluster:
        submit_workload(cluster)
        yield cluster
