"""A seeded cluster in memory, for the many orders of events that a live one cannot be made to go through.

It files records as real Slurm does in tests/live/test_history.py: a requeue gives a job a new submit time,
records arrive late but in order, and a suspended job that is cancelled ends when it was suspended.
"""

import random
from collections import Counter
from dataclasses import dataclass

from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.model.runs import Run
from otel_slurm.model.scheduler import Diag
from tests.support.readings import NOW, job


@dataclass
class _Job:
    id: int
    account: str
    cpus: int
    submit: int
    state: str = "pending"
    start: int | None = None
    end: int | None = None
    elapsed: int = 0
    restarts: int = 0
    suspended_at: int | None = None


class Cluster:
    def __init__(self, seed, min_job_age=100):
        self.chance, self.now, self.min_job_age = random.Random(seed), NOW, min_job_age
        self.jobs, self.queued_records, self.records = [], [], []
        self.database_is_up = True
        self.cpu_seconds, self.endings, self.requeues, self.starts = Counter(), Counter(), Counter(), 0
        self._last_id = 0

    def run_for(self, seconds, submitting=True):
        for _ in range(seconds // 5):
            self.now += 5
            for one in self.jobs:
                self._step(one)
            if submitting and self.chance.random() < 0.5:
                self._last_id += 1
                self.jobs.append(
                    _Job(self._last_id, self.chance.choice("abc"), self.chance.randint(1, 8), self.now)
                )
            self.jobs = [one for one in self.jobs if not (one.end and one.end < self.now - self.min_job_age)]
            if self.database_is_up:
                self.records += self.queued_records
                self.queued_records = []

    def sources(self):
        listed = [
            job(
                one.id,
                one.state,
                account=one.account,
                resources={"cpu": one.cpus, "node": 1},
                restarts=one.restarts,
                cron=False,
                submit=one.submit,
                eligible=one.submit,
                start=one.start,
                end=one.end,
                elapsed=one.elapsed,
                nodes="n1" if one.start else "",
            )
            for one in self.jobs
        ]
        diag = Diag(stats={"dbd_agent_queue_size": len(self.queued_records)})
        found = {"jobs": listed, "diag": diag, "config": SlurmSettings(min_job_age=self.min_job_age)}
        return found | ({"accounting": self.records} if self.database_is_up else {"failed": ["accounting"]})

    def _step(self, one):
        roll = self.chance.random()
        if one.state == "pending" and roll < 0.3:
            one.state, one.start = "running", self.now
            self.starts += 1
        elif one.state == "pending" and roll < 0.32:
            self._end(one, "cancelled", self.now)
        elif one.state == "suspended" and roll < 0.05:
            one.state = "running"
        elif one.state == "suspended" and roll < 0.08:
            self._end(one, "cancelled", one.suspended_at)
        elif one.state == "running":
            one.elapsed += 5
            self.cpu_seconds[one.account] += 5 * one.cpus
            if roll < 0.02:
                one.state, one.suspended_at = "suspended", self.now
            elif roll < 0.05:
                self._record(one, self.chance.choice(["requeued", "preempted", "node_fail"]), self.now)
                one.state, one.submit, one.start, one.elapsed = "pending", self.now, None, 0
                one.restarts += 1
                self.requeues[one.account] += 1
            elif roll < 0.13:
                self._end(
                    one, self.chance.choice(["completed", "failed", "preempted", "node_fail"]), self.now
                )

    def _end(self, one, state, when):
        self._record(one, state, when)
        one.state, one.end = state, when
        self.endings[one.account, state] += 1

    def _record(self, one, state, end):
        ran = (
            {"start": one.start, "nodes": "n1", "resources": {"cpu": one.cpus, "node": 1}}
            if one.start
            else {}
        )
        place = {"account": one.account, "partition": "batch", "qos": "normal", "user": "ann"}
        times = {"submit": one.submit, "eligible": one.submit, "end": end, "elapsed": one.elapsed}
        self.queued_records.append(Run(id=one.id, state=state, **place, **times, **ran))
