import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support import collector, prometheus, slurm  # noqa: E402
from tests.support.workload import standard_site, submit_workload  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("OTEL_SLURM_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped where no test may be: {report.longrepr}"
    return report


def pytest_collection_modifyitems(items):
    for item in items:
        if {"needs_slurm", "needs_collector", "needs_prometheus"} & set(item.fixturenames):
            item.add_marker("live")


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
