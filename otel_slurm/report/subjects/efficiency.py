"""What the runs that ended in the period used of what they held."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct, field

from otel_slurm.model import words
from otel_slurm.model.periods import ListedRun
from otel_slurm.report.context import ReportContext
from otel_slurm.report.grouping import UNKNOWN, Key, main_gpu_type
from otel_slurm.report.subjects.subject import Subject
from otel_slurm.report.table import Column, Row, Table, share
from otel_slurm.report.use import UsedRun, UseReader
from otel_slurm.slurm.formats.hostlist import iter_hosts

_COLUMNS = [
    Column("runs", "runs", "count"),
    Column("unmeasured_runs", "", "count"),
    Column("cpu_seconds", "CPU-hours", "hours"),
    Column("cpu_used_seconds", "", "hours"),
    Column("cpu_efficiency", "CPU used", "share", share_of="cpu_seconds"),
    Column("wasted_cpu_seconds", "CPU-h wasted", "hours"),
    Column("memory_byte_seconds", "", "gib_hours"),
    Column("memory_used_byte_seconds", "", "gib_hours"),
    Column("memory_efficiency", "memory used", "share", share_of="memory_byte_seconds"),
    Column("wasted_memory_byte_seconds", "", "gib_hours"),
    Column("peak_memory_bytes", "", "size"),
    Column("peak_memory_without_cache_bytes", "peak without cache", "size", is_optional=True),
    Column("gpu_seconds", "GPU-hours", "hours", is_optional=True),
    Column("gpu_used_seconds", "", "hours"),
    Column("gpu_efficiency", "GPU used", "share", is_optional=True, share_of="gpu_seconds"),
    Column("wasted_gpu_seconds", "GPU-h wasted", "hours", is_optional=True),
    Column("energy_joules", "kWh", "energy", is_optional=True),
    Column("energy_runs", "", "count"),
    Column("worst_job", "worst job", "text"),
    Column("advice", "", "text"),
]


class _Worst(NamedTuple):
    wasted: float
    job: str
    advice: list[str]


class _Resource(Struct):
    """Seconds of one resource. Only `held` includes the runs whose use is unknown."""

    held: int = 0
    measured: int = 0
    used: float = 0
    wasted: float = 0
    worst: _Worst | None = None

    def add(self, held: int, used: float | None, run: UsedRun) -> None:
        self.held += held
        if used is not None:
            self.measured += held
            self.used += used
            self.add_waste(max(0, held - used), run)  # a job that is not confined can use more than it holds

    def add_waste(self, seconds: float, run: UsedRun) -> None:
        self.wasted += seconds
        if seconds > (self.worst.wasted if self.worst else 0):
            self.worst = _Worst(seconds, run.run.shown_id, run.report.advice)

    def known(self, amount: float) -> float | None:
        return round(amount, 3) if self.measured or amount or not self.held else None


class _Sums(Struct):
    runs: int = 0
    unmeasured_runs: int = 0
    cpu: _Resource = field(default_factory=_Resource)
    memory: _Resource = field(default_factory=_Resource)
    gpu: _Resource = field(default_factory=_Resource)
    lacks_gpus: bool = False
    peak_memory: int = 0
    peak_memory_without_cache: int = 0
    energy: int = 0
    energy_runs: int = 0

    def add(self, used: UsedRun, lacks_gpus: bool, energy: int | None) -> None:
        run, report = used
        cpu, memory, gpu = (run.resources.get(name, 0) * run.elapsed for name in ("cpu", "memory", "gpu"))
        self.runs += 1
        self.unmeasured_runs += report.cpu_time is None and run.elapsed > 0
        self.cpu.add(cpu, report.cpu_time, used)
        self.memory.add(
            memory, report.peak_memory * run.elapsed if report.peak_memory and memory else None, used
        )
        self.gpu.add(gpu, None if report.gpu_utilization is None else gpu * report.gpu_utilization, used)
        # Slurm has only a peak. It gives no mean, but a peak of 0 shows that all was wasted.
        if report.gpu_utilization is None and report.gpu_utilization_peak == 0:
            self.gpu.add_waste(gpu, used)
        self.lacks_gpus |= lacks_gpus
        self.peak_memory = max(self.peak_memory, report.peak_memory or 0)
        self.peak_memory_without_cache = max(self.peak_memory_without_cache, report.memory_without_cache or 0)
        self.energy += energy or 0
        self.energy_runs += energy is not None


class Efficiency(Subject):
    asks_by_user = True
    detail = "text"
    records = ("Job", "Step")

    def __init__(self, context: ReportContext, keys: Sequence[str] = ()) -> None:
        keys = keys or context.request.by or ["user"]
        self.needs_running = context.config.prometheus is not None  # for the starts of requeued jobs
        self._context = context
        self._grouping = context.grouping(*keys)
        self._calendar = context.calendar(keys)
        self._use = UseReader(context)
        self._rows: dict[Key, _Sums] = defaultdict(_Sums)
        self._total = _Sums()

    def add_unfiltered(self, runs: list[ListedRun]) -> None:
        self._use.note_starts(runs)

    def add(self, runs: list[ListedRun]) -> None:
        self._add(self._use.read([run for run in runs if run.start and self._context.period.holds(run.end)]))

    def tables(self) -> dict[str, Table]:
        self._add(self._use.rest())
        self._add_notes()
        worst_first = sorted(self._rows.items(), key=lambda item: (-self._badness(item[1]), item[0]))
        rows = [self._grouping.row(key, **self._figures(sums)) for key, sums in worst_first]
        return {"efficiency": Table([*self._grouping.columns, *_COLUMNS], rows, self._figures(self._total))}

    def _add(self, runs: Iterable[UsedRun]) -> None:
        for used in runs:
            run, lacks_gpus = used.run, self._context.gpus.is_unknown(used.run)
            gpu_type = UNKNOWN if lacks_gpus else main_gpu_type(run)
            key = self._grouping.key(run, self._calendar.day_of(run.end or 0), gpu_type)
            energy = run.energy if run.energy and self._had_whole_nodes(run) else None
            for sums in (self._rows[key], self._total):
                sums.add(used, lacks_gpus, energy)

    def _had_whole_nodes(self, run: ListedRun) -> bool:
        """Slurm gives each job the energy of its whole nodes, whoever else ran on them."""
        cpus = [self._cpus_by_node.get(node) for node in iter_hosts(run.nodes)]
        return None not in cpus and run.resources.get("cpu", 0) >= sum(filter(None, cpus))

    @cached_property
    def _cpus_by_node(self) -> Mapping[str, int]:
        return {node.name: node.usable_cpus for node in self._context.source.nodes or ()}

    def _badness(self, sums: _Sums) -> float:
        """CPUs and GPUs weigh alike: each waste counts as a share of all that was held of its kind."""
        return sums.cpu.wasted / (self._total.cpu.held or 1) + sums.gpu.wasted / (self._total.gpu.held or 1)

    def _worst(self, sums: _Sums) -> _Worst | None:
        kinds = ((sums.cpu.worst, self._total.cpu.held), (sums.gpu.worst, self._total.gpu.held))
        return max(((worst.wasted / held, worst) for worst, held in kinds if worst), default=(0, None))[1]

    def _figures(self, sums: _Sums) -> Row:
        cpu, memory, gpu, worst = sums.cpu, sums.memory, sums.gpu, self._worst(sums)
        return {
            "runs": sums.runs,
            "unmeasured_runs": sums.unmeasured_runs,
            "cpu_seconds": cpu.held,
            "cpu_used_seconds": cpu.known(cpu.used),
            "cpu_efficiency": share(cpu.used, cpu.measured),
            "wasted_cpu_seconds": cpu.known(cpu.wasted),
            "memory_byte_seconds": memory.held,
            "memory_used_byte_seconds": memory.known(memory.used),
            "memory_efficiency": share(memory.used, memory.measured),
            "wasted_memory_byte_seconds": memory.known(memory.wasted),
            "peak_memory_bytes": sums.peak_memory or None,
            "peak_memory_without_cache_bytes": sums.peak_memory_without_cache or None,
            "gpu_seconds": None if sums.lacks_gpus else gpu.held,
            "gpu_used_seconds": None if sums.lacks_gpus else gpu.known(gpu.used),
            "gpu_efficiency": share(gpu.used, gpu.measured),
            "wasted_gpu_seconds": None if sums.lacks_gpus else gpu.known(gpu.wasted),
            "energy_joules": sums.energy or None,
            "energy_runs": sums.energy_runs,
            "worst_job": worst and worst.job,
            "advice": worst.advice if worst else [],
        }

    def _add_notes(self) -> None:
        source, total = self._context.source, self._total
        if total.unmeasured_runs:
            source.note(
                "use",
                f"Slurm has no figures of use for {words.counted(total.unmeasured_runs, 'run')}, with "
                f"{1 - total.cpu.measured / total.cpu.held:.1%} of the CPU-hours. They count only as held.",
            )
        if total.gpu.measured < total.gpu.held:
            if self._context.config.prometheus:
                why = f"the store lacks {1 - total.gpu.measured / total.gpu.held:.1%} of the GPU-hours"
            else:
                why = "only the node agents measure it, and no --prometheus-url names their store"
            source.note(
                "gpu_use",
                f"The mean use of some GPUs is unknown, because {why}. "
                "Without their figures, a run counts as waste only if Slurm never saw its GPUs busy.",
            )
        if 0 < total.energy_runs < total.runs:
            runs = words.counted(total.energy_runs, "run")
            source.note("energy", f"The energy is only that of the {runs} that had whole nodes.")
