"""Readings taken inside the test's own process, which is quicker than running the program."""

import threading
from types import SimpleNamespace
from unittest import mock

from msgspec.structs import replace

from otel_slurm.config import Cluster, Config
from otel_slurm.export.prometheus.page import join_sections
from otel_slurm.families.catalogue import choose_families
from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.model.nodes import Node
from otel_slurm.model.runs import AccountedRuns
from otel_slurm.model.snapshot import Snapshot, SourceStatus
from otel_slurm.runtime.bridge import open_bridge
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.runtime.opening import open_for_one_reading
from otel_slurm.runtime.state import AgentState
from otel_slurm.state.clusters import ClusterTables
from tests.support.page import Page

NOW = 1_800_000_000
GIB = 1024**3


def replay(path, **settings):
    """The page for a recording, through the parsers, the families and the SDK."""
    config = Config(clusters=[Cluster(replay=str(path))], **settings)
    monitor = open_for_one_reading(config, config.clusters[0])
    collection = open_bridge(monitor).collect(monitor.take())
    return Page.parse(join_sections([collection.page]))


def as_page(reading):
    """A reading's series under their Prometheus names, without the SDK."""
    samples = [
        (metric.prometheus_name, reading.attributes_of(metric, key), value)
        for metric, series in reading.series.items()
        for key, value in series.items()
    ]
    for point in reading.histograms:
        name, labels = point.metric.prometheus_name, reading.attributes_of(point.metric, point.key)
        samples += [(f"{name}_count", labels, sum(point.counts)), (f"{name}_sum", labels, point.sum)]
        for index, bound in enumerate([*point.metric.bounds, "+Inf"]):
            samples.append((f"{name}_bucket", labels | {"le": str(bound)}, sum(point.counts[: index + 1])))
    return Page(samples)


def collect(reader, is_stuck=False):
    """The library's points by metric, for a reader with a timeout of 2 s, at any speed of the machine.

    The SDK's clock moves only by the time that the library waits for a reading that `is_stuck`.
    """
    waited, real_join = [], threading.Thread.join

    def join(thread, timeout=None):
        if thread.name != "otel-slurm":
            real_join(thread, timeout)
        elif is_stuck:
            waited.append(timeout)
        else:
            real_join(thread, 250 * timeout)

    sdk_clock = "opentelemetry.sdk.metrics._internal.measurement_consumer.time_ns"
    with mock.patch(sdk_clock, lambda: int(sum(waited) * 1e9)), mock.patch("threading.Thread.join", join):
        reader.collect(2000)
    data, reader._metrics_data = reader._metrics_data, None
    scopes = data.resource_metrics[0].scope_metrics if data else []
    return {metric.name: metric.data.data_points for scope in scopes for metric in scope.metrics}


def agent_state(file):
    return AgentState(file, ClusterTables(file)) if file else AgentState()


class Families:
    """Gives the page for each of a sequence of made-up snapshots. `accounting` is the database's runs."""

    pending = frozenset()

    def __init__(self, repeating=True, state=None, **settings):
        config = Config(**settings)
        poller = SimpleNamespace(read=lambda plan=None: self._snapshot(plan), close=lambda: None)
        self.monitor = ClusterMonitor(config, Cluster(), choose_families(config), poller, repeating)
        self.monitor.keep_in(agent_state(state))

    @property
    def evaluator(self):
        return self.monitor.evaluator

    def __call__(self, time=NOW, failed=(), shortfalls=(), stale=(), pending=(), **sources):
        self._next = time, failed, shortfalls, stale, sources
        self.pending = frozenset(pending)
        self.reading = self.monitor.take()
        return as_page(self.reading)

    def _snapshot(self, plan):
        time, failed, shortfalls, stale, sources = self._next
        self.query = query = plan and plan(time)
        if "accounting" in sources:
            runs = [
                r for r in sources["accounting"] if query.start <= r.end <= query.end or r.id in query.job_ids
            ]
            sources["accounting"] = AccountedRuns(query, runs)
        status = {
            name: SourceStatus("it failed" if name in failed else None, 0, 0) for name in (*sources, *failed)
        }
        fresh = frozenset(status).difference(stale)
        return Snapshot(
            cluster="test",
            name_in_slurm=sources["config"].name if "config" in sources else None,
            time=time,
            status=status,
            fresh=fresh,
            pending=self.pending,
            shortfalls=shortfalls,
            **sources,
        )


def job(id=1, state="pending", *, tasks=1, array_id=None, submit=NOW - 100, eligible=NOW - 100, **more):
    placed = state != "pending"
    own = {"start": NOW - 50 if placed else None, "elapsed": 50 * placed, "nodes": "n1" * placed}
    own |= {"end": None}
    own |= {key: more.pop(key) for key in list(own) if key in more}
    spec = JobSpec(
        state=state,
        partitions=("batch",),
        account="physics",
        qos=("normal",),
        user="ann",
        reason="Priority",
        cause="capacity",
        resources={"cpu": 1, "memory": GIB, "node": 1},
        gpus={},
        gpus_estimated=False,
        time_limit=3600,
        restarts=0,
        constraints="",
        reservation="",
    )
    return Job(id, replace(spec, **more), tasks, array_id, submit, eligible, **own)


def node(name="n1", state="idle", **more):
    base, *flags = state.split("+")
    usual = Node(
        name=name,
        base=base,
        flags=frozenset(flags),
        partitions=("batch",),
        cpus=32,
        system_cpus=0,
        allocated_cpus=0,
        memory=128 * GIB,
        system_memory=0,
        allocated_memory=0,
        gres=(),
        features=(),
        load=None,
        free_memory=None,
        sockets=2,
        os=None,
        architecture=None,
        reason="",
        reason_time=None,
    )
    return replace(usual, **more)
