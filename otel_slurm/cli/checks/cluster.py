"""Takes one reading of a cluster, and judges it."""

from collections.abc import Iterator

from otel_slurm.cli.checks.findings import Finding
from otel_slurm.cli.checks.server import check_privacy
from otel_slurm.cli.one_reading import read_once
from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.unmatched import known_queues, mismatches
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.overview.trust import budget_flags
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.runtime.opening import open_for_one_reading
from otel_slurm.support.errors import AgentError, SetupError

_OLDEST, _NEWEST = "22.05", "26.05"
_CLOCK_TOLERANCE = 2  # seconds


def check_cluster(config: Config, cluster: Cluster) -> tuple[str, list[Finding]]:
    try:
        monitor = open_for_one_reading(config, cluster)
    except SetupError as error:
        return cluster.name or "unknown", [Finding("FAIL", error.problem, error.remedy)]
    except AgentError as error:
        return cluster.name or "unknown", [Finding("FAIL", str(error), "correct the setting")]
    [snapshot] = read_once(monitor)
    metric_set = monitor.evaluate(snapshot)
    return snapshot.cluster, [
        *_version(snapshot),
        *_clock(snapshot),
        *source_findings(snapshot, monitor),
        *_privileges(snapshot),
        *_filters(snapshot, ClusterSettings(config, cluster)),
        *_privacy(snapshot, config),
        *_history(snapshot, config),
        *series_findings(metric_set, config.max_series),
    ]


def _version(snapshot: Snapshot) -> Iterator[Finding]:
    if version := snapshot.config.version:
        if _OLDEST <= version[:5] <= _NEWEST:
            yield Finding("ok", f"Slurm {version}")
        else:
            remedy = "compare `otel-slurm once` with squeue and sinfo"
            yield Finding("warn", f"Slurm {version} is outside the tested {_OLDEST} to {_NEWEST}", remedy)
    for controller in snapshot.ping:
        if not controller.up:
            yield Finding(
                "FAIL", f"the {controller.mode} controller is down", f"start slurmctld on {controller.host}"
            )


def _clock(snapshot: Snapshot) -> Iterator[Finding]:
    if (ahead := snapshot.host_ahead) is None:
        return
    if abs(ahead) <= _CLOCK_TOLERANCE:
        yield Finding("ok", "this host's clock agrees with the controller's")
    else:
        yield Finding(
            "warn",
            f"this host's clock is {abs(ahead)} s {'ahead of' if ahead > 0 else 'behind'} the controller's; "
            "history and ages use the controller's, but pushed points carry this host's time",
            "synchronize both clocks with NTP; munge refuses requests from about five minutes on",
        )


def source_findings(snapshot: Snapshot, monitor: ClusterMonitor) -> Iterator[Finding]:
    for source in monitor.poller.sources:
        status = snapshot.status.get(source)
        if status is None:
            yield Finding(
                "note", f"{source}: this cluster or API does not offer it, so its metrics are absent"
            )
        elif status.error:
            yield Finding("FAIL", f"{source}: {status.error}", status.remedy)
        else:
            yield Finding("ok", f"{source}: read in {status.duration:.2f} s")


def _privileges(snapshot: Snapshot) -> Iterator[Finding]:
    for source, reason, remedy in snapshot.shortfalls:
        yield Finding(
            "FAIL" if reason == "private_data" else "warn", f"{source} is incomplete ({reason})", remedy
        )
    if snapshot.has("jobs") and not any(
        shortfall.reason == "private_data" for shortfall in snapshot.shortfalls
    ):
        certain = snapshot.config.hidden is not None
        yield Finding(
            "ok",
            "PrivateData hides nothing that is read" if certain else "no sign that PrivateData hides jobs",
        )


def _filters(snapshot: Snapshot, settings: ClusterSettings) -> Iterator[Finding]:
    for problem, loses_numbers in mismatches(snapshot, settings):
        yield Finding("FAIL" if loses_numbers else "warn", problem, "correct the list, or take the name out")
    if settings.hides_users and not known_queues(snapshot, settings):
        text = "the names in include_queues and exclude_queues cannot be checked without the source shares"
        yield Finding("note", text)


def _privacy(snapshot: Snapshot, config: Config) -> Iterator[Finding]:
    if snapshot.private_data is not None:  # or else the source config has failed, which is a finding
        is_told = snapshot.private_data or snapshot.config.private_data is not None
        how_to_read = "use Slurm's commands, or the API v0.0.45 or later"
        yield from check_privacy(config, snapshot.private_data if is_told else None, how_to_read)


def _history(snapshot: Snapshot, config: Config) -> Iterator[Finding]:
    if snapshot.has("accounting") and not any(short.source == "accounting" for short in snapshot.shortfalls):
        yield Finding("ok", "history comes from accounting, so MinJobAge does not matter")
    else:
        yield Finding("note", "history comes from readings alone, which miss what happens between them")
        yield from _retention(snapshot, config.interval)


def _retention(snapshot: Snapshot, interval: float) -> Iterator[Finding]:
    age = snapshot.config.min_job_age
    if age is None:
        yield Finding("note", f"MinJobAge is unknown; it must be above the interval of {interval:g} s")
    elif 0 < age <= interval:
        text = f"MinJobAge ({age} s) is not above the interval ({interval:g} s), so endings would be missed"
        yield Finding("FAIL", text, "raise MinJobAge in slurm.conf, or lower the interval")
    else:
        yield Finding(
            "ok", f"MinJobAge ({age} s) keeps finished jobs for longer than the interval ({interval:g} s)"
        )


def series_findings(metric_set: MetricSet, max_series: int) -> Iterator[Finding]:
    counts = metric_set.series_by_family
    by_family = ", ".join(f"{family} {count}" for family, count in counts.items())
    yield Finding("ok", f"{sum(counts.values())} series of {max_series} allowed; by family: {by_family}")
    yield from (Finding("warn", *flag) for flag in budget_flags(metric_set))
