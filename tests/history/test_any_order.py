"""Whatever fails, and whenever the agent restarts, each run counts once and no counter falls."""

import random
from collections import Counter

import pytest

from otel_slurm.state.file import StateFile
from tests.history.simulation import Cluster
from tests.live.ways import nonzero
from tests.support.readings import Families

TIME, ENDINGS = "slurm_queue_resource_time_seconds_total", "slurm_job_endings_total"
SETTINGS = {"disable": ["native"], "enable": ["outcomes", "consumption"]}


class Agent:
    def __init__(self, cluster, folder, **settings):
        self._cluster, self._folder, self._settings = cluster, folder, SETTINGS | settings
        self._state, self._highest, self.was_flagged = None, Counter(), False
        self.restart()
        self.read()

    def restart(self):
        if self._state:
            self._state.close()
        self._state = StateFile(self._folder)
        self.families = Families(state=self._state, **self._settings)

    def read(self, fail=()):
        sources = self._cluster.sources()
        if self._settings.get("history") == "readings":
            del sources["accounting"]
        failed = [*sources.pop("failed", []), *fail]
        page = self.families(
            self._cluster.now, failed, **{k: v for k, v in sources.items() if k not in failed}
        )
        for series, value in page.series().items():
            if series[0].endswith("_total"):
                assert value >= self._highest[series], series
                self._highest[series] = value
        self.was_flagged |= any(
            value and reason != "catching_up"  # which withholds counters, and makes none short
            for reason, value in page.by("slurm_agent_source_incomplete", "reason").items()
        )
        return page

    def read_until_all_has_ended(self):
        while any(not one.end for one in self._cluster.jobs):
            self._cluster.run_for(60, submitting=False)
            self.read()
        for _ in range(20):
            self._cluster.run_for(60, submitting=False)
            page = self.read()
        return page

    def rows_of_runs(self):
        statement = "SELECT count(*) FROM records WHERE kind LIKE '%runs' OR kind = 'requeues'"
        return next(self._state.select(statement))[0]


@pytest.mark.parametrize("seed", range(12))
def test_with_accounting_every_total_is_exact(seed, tmp_path):
    cluster, chance = Cluster(seed), random.Random(seed)
    agent = Agent(cluster, tmp_path)
    for _ in range(40):
        cluster.run_for(chance.choice([5, 20, 60, 60, 60, 400, 1500]))
        if chance.random() < 0.15:
            cluster.database_is_up = not cluster.database_is_up
        if chance.random() < 0.2:
            agent.restart()
        agent.read(fail=[source for source in ("jobs", "diag", "accounting") if chance.random() < 0.1])
    cluster.database_is_up = True
    page = agent.read_until_all_has_ended()

    assert page.by(TIME, "queue", resource_type="cpu") == cluster.cpu_seconds
    assert (
        page.total("slurm_job_outcome_time_seconds_total", resource_type="cpu") == cluster.cpu_seconds.total()
    )
    assert page.by(ENDINGS, "queue", "state") == cluster.endings
    assert page.by("slurm_job_requeues_total", "queue") == cluster.requeues
    assert page.total("slurm_job_wait_duration_seconds_count") == cluster.starts
    assert not agent.was_flagged
    assert agent.rows_of_runs() == 0  # nothing is remembered for good


@pytest.mark.parametrize("seed", range(5))
def test_from_readings_alone_a_total_is_exact_or_short_and_flagged(seed, tmp_path):
    cluster, chance = Cluster(seed), random.Random(seed)
    agent = Agent(cluster, tmp_path, history="readings")
    for _ in range(5 + 6 * seed):
        cluster.run_for(chance.choice([5, 20, 60, 60, 60, 400]))
        if chance.random() < 0.2:
            agent.restart()
        agent.read()
    page = agent.read_until_all_has_ended()

    seconds, endings = (
        Counter(page.by(TIME, "queue", resource_type="cpu")),
        page.by(ENDINGS, "queue", "state"),
    )
    assert seconds <= cluster.cpu_seconds
    assert Counter(endings) <= cluster.endings
    assert agent.was_flagged or (seconds, nonzero(endings)) == (cluster.cpu_seconds, cluster.endings)
    assert agent.rows_of_runs() == 0


def test_a_long_gap_is_caught_up_in_pieces(tmp_path):
    cluster = Cluster(1)
    agent = Agent(cluster, tmp_path)
    cluster.run_for(86400)
    windows, lags = [], []
    for _ in range(12):
        cluster.run_for(60, submitting=False)
        lags.append(agent.read().total("slurm_agent_history_lag_seconds"))
        windows.append(agent.families.query.end - agent.families.query.start)
    assert max(windows) <= 6 * 3600 + 5
    assert (lags[0] > 80_000, lags[-1], windows[-1] < 300) == (True, 0, True)
    assert agent.read_until_all_has_ended().by(TIME, "queue", resource_type="cpu") == cluster.cpu_seconds


def test_a_gap_beyond_max_catch_up_is_flagged(tmp_path):
    cluster = Cluster(1)
    agent = Agent(cluster, tmp_path, max_catch_up=600)
    cluster.run_for(3600)
    assert agent.read().by("slurm_agent_source_incomplete", "reason") == {"skipped_time": 1}
    assert agent.families.query.start >= cluster.now - 605
