"""Makes a report: reads the period's runs, filters them, and hands them to the subject."""

from collections.abc import Callable, Iterator
from importlib import import_module

from otel_slurm.config import Cluster, Config
from otel_slurm.model import words
from otel_slurm.model.periods import ListedRun
from otel_slurm.report.context import ReportContext, Request
from otel_slurm.report.doubts import Doubts
from otel_slurm.report.period import Period, parse_period
from otel_slurm.report.reader import RunReader
from otel_slurm.report.runaways import describe_runaways, find_runaways
from otel_slurm.report.source import Source
from otel_slurm.report.subjects.subject import Subject
from otel_slurm.report.table import Report
from otel_slurm.slurm.period_backend import PeriodBackend

Progress = Callable[[float], None]  # gets the share of the period that has just been read


def build_report(
    request: Request, backend: PeriodBackend, config: Config, cluster: Cluster, on_progress: Progress
) -> Report:
    source = Source(backend, config.timeout)
    context = ReportContext(request, _until_now(request, source), source, config, cluster)
    # Each subject is a class in the module of its name, which is imported only now.
    module = import_module(f"otel_slurm.report.subjects.{request.subject}")
    subject: Subject = getattr(module, request.subject.title())(context)

    users = context.selection.plain_users if subject.asks_by_user else ()
    detail = "text" if "name" in (*request.by, *request.filters) else subject.detail
    reader = RunReader(source, context.period, detail, users)
    doubts = Doubts(source, context.period, is_all_users=not users and not subject.only_states)
    for runs in _batches(context, subject, reader, on_progress):
        doubts.add(runs)
        subject.add_unfiltered(runs)
        subject.add(context.selection.of(runs))
    tables = subject.tables()

    for name, sentence in (*doubts.found(subject.records), *context.gpus.notes()):
        source.note(name, sentence)
    if unplaced := context.accounts.unplaced():
        source.note("accounts", unplaced)
    if without_values := context.accounts.without_values(request.by):
        source.note("attributes", without_values)
    if unmatched := context.selection.unmatched(
        lambda: source.nodes or (), are_all_runs=not subject.only_states
    ):
        source.note("filters", unmatched)
    selection = " ".join(f"{flag} {words.listed(names)};" for flag, names in request.filters.items())
    return Report(
        request.subject, context.cluster_name, context.period, selection[:-1], tables, source.unknown, False
    )


def _until_now(request: Request, source: Source) -> Period:
    period = parse_period(request.period, source.now)
    if period.end > source.now:
        source.note("period", f"The period lasts until {words.moment(period.end)}, and is counted until now.")
    return Period(period.start, min(period.end, source.now))


def _batches(
    context: ReportContext, subject: Subject, reader: RunReader, on_progress: Progress
) -> Iterator[list[ListedRun]]:
    """Each run once: those that ended in the period, in pieces, and then those that outlasted it."""

    def read_lasting() -> list[ListedRun]:
        return reader.lasting(subject.needs_running, subject.needs_waiting)

    # These are read first, so that a run whose end is recorded meanwhile is in one list or both, not in none.
    lasting = {run.key: run for run in read_lasting()}
    for runs in reader.ended(
        lambda seconds: on_progress(seconds / context.period.seconds), subject.only_states
    ):
        if lasting:
            for run in runs:
                lasting.pop(run.key, None)
        yield runs
    runaways = find_runaways(context.source, context.period, list(lasting.values()), read_lasting)
    subject.add_unfiltered(runaways)
    if selected := context.selection.of(runaways):
        context.source.note("runaway_jobs", describe_runaways(selected, context.period))
    for run in runaways:
        del lasting[run.key]
    yield list(lasting.values())
