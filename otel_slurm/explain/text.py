"""Lays a report out for a terminal."""

import signal
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from otel_slurm.explain.advice import cpu_share, gpus_held, memory_share
from otel_slurm.explain.report import (
    Ahead,
    Awaited,
    Change,
    JobReport,
    Report,
    Room,
    RunReport,
    Waiting,
)
from otel_slurm.model import words

Row = tuple[str, str]  # a heading, and what stands beside it

_JOBS_SHOWN = 5
_RUNS_SHOWN = 10
_NODES_SHOWN = 5
_HEADING_WIDTH = 16
_AWAITED_EVENTS = {
    "after": "to start",
    "afterany": "to end",
    "afterok": "to succeed",
    "afternotok": "to fail",
    "aftercorr": "to succeed in the task with the same index",
    "afterburstbuffer": "to end and stage its files out",
}
_PARTS = {
    "controller": "What the controller knows",
    "accounting": "Earlier runs and their use",
    "queue": "The jobs ahead",
    "use": "Its use so far",
    "store": "What the node agents measured",
    "qos_rules": "The flags of QOS",
    "partition_rules": "The rules of partitions",
    "settings": "Slurm's settings",
    "options": "The job's options",
}


def report_lines(report: Report) -> Iterator[str]:
    """They hold users' text, and are not yet safe to print."""
    if len(report.jobs) > 1:
        states: Counter[str] = Counter()
        for job in report.jobs:
            states[job.state] += job.tasks
        yield f"Job {report.id} has {states.total():,} parts: {_by_state(states)}."
        yield ""
    for index, job in enumerate(_most_telling(report.jobs)):
        if index:
            yield ""
        yield from _job_lines(job, report.time)
    if len(report.jobs) > _JOBS_SHOWN:
        yield ""
        left_out = len(report.jobs) - _JOBS_SHOWN
        yield f"{left_out:,} more are not shown. Ask for one by its id, or use --format json."
    if report.unknown:
        yield ""
    for part, why in report.unknown.items():
        yield f"{_PARTS.get(part, f'The {part}')}: unknown, because {why}"


def _most_telling(jobs: list[JobReport]) -> list[JobReport]:
    """Of a large array, the first task in each state, and then those that did not succeed."""
    seen: Counter[str] = Counter()
    ranks = []
    for index, job in enumerate(jobs):
        ranks.append((seen[job.state] > 0, job.state in ("completed", "running"), index))
        seen[job.state] += 1
    return [jobs[index] for index in sorted(rank[-1] for rank in sorted(ranks)[:_JOBS_SHOWN])]


def _job_lines(job: JobReport, now: int) -> Iterator[str]:
    name = f" ({job.name})" if job.name else ""
    tasks = f", {job.tasks:,} tasks" if job.tasks > 1 else ""
    yield f"Job {job.id}{name}: {_state(job.state)}{tasks}"
    yield from _laid_out(_job_rows(job, now))
    if job.waiting:
        yield from _laid_out(_waiting_rows(job, job.waiting, now))
    if len(job.runs) > _RUNS_SHOWN:
        yield f"  Of its {len(job.runs):,} runs, the last {_RUNS_SHOWN} are shown."
    for number, run in list(enumerate(job.runs, 1))[-_RUNS_SHOWN:]:
        yield from _laid_out(_run_rows(run, f"Run {number}" if len(job.runs) > 1 else "Run"))


def _laid_out(rows: Iterable[Row]) -> Iterator[str]:
    last = None
    for heading, text in rows:
        yield f"  {'' if heading == last else heading:<{_HEADING_WIDTH}}{text}"
        last = heading


def _state(state: str) -> str:
    return state.replace("_", " ")


def _by_state(states: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {_state(state)}" for state, number in states.items())


def _when(timestamp: int, now: int) -> str:
    gap = words.duration(abs(timestamp - now))
    return f"{words.moment(timestamp)} ({f'in {gap}' if timestamp > now else f'{gap} ago'})"


def _job_rows(job: JobReport, now: int) -> Iterator[Row]:
    place = f"partition {words.either(job.partitions)}, QOS {words.either(job.qos)}"
    yield "Belongs to", f"user {job.user}, account {job.account}, {place}"
    if job.submit:
        yield "Submitted", _when(job.submit, now)
    if job.waiting or not job.runs:
        limit = f", for up to {words.duration(job.time_limit)}" if job.time_limit else ""
        if job.resources:
            yield "Each asks for" if job.tasks > 1 else "Asks for", words.amounts(job.resources) + limit
    if job.note:
        yield "State", job.note
    elif job.waited is not None:
        by = f"cancelled by {job.cancelled_by}" if job.cancelled_by else _state(job.state)
        yield "Did not start", f"It waited for {words.duration(job.waited)}, and ended as {by}."
    elif not job.waiting and not job.runs:
        yield "Run", "None is on record."
    if job.output:
        yield "Output", job.output


def _waiting_rows(job: JobReport, waiting: Waiting, now: int) -> Iterator[Row]:
    yield "Why it waits", waiting.explanation
    yield "Slurm's reason", waiting.reason_text or waiting.reason
    for obstacle in waiting.obstacles:
        if obstacle.text != waiting.explanation and obstacle.kind != "queue":
            yield "In its way", obstacle.text
    if waiting.requeued and waiting.requeued not in waiting.explanation:
        yield "Requeued", waiting.requeued
    for awaited in waiting.dependencies:
        yield "Needs one of" if waiting.any_dependency_suffices else "Depends on", _awaited(awaited)
    if waiting.room and job.resources.get("node", 1) > 1:
        yield "On each node", words.amounts(waiting.room[0].needed_per_node)
    for room in waiting.room:
        yield "Room", _room(room, job.resources.get("node", 1), waiting.cause == "held")
    for room in waiting.room:
        if room.nodes_with_room is None or any(room.most_idle.values()):
            yield (
                "Most idle",
                f"on any node of {room.partition} that it may use: {words.amounts(room.most_idle)}",
            )
    for node in waiting.unavailable_nodes[:_NODES_SHOWN]:
        yield (
            "Unavailable",
            f"{node.name} is {_state(node.state)}" + (f": {node.reason}" if node.reason else ""),
        )
    if len(waiting.unavailable_nodes) > _NODES_SHOWN:
        yield "Unavailable", f"and {len(waiting.unavailable_nodes) - _NODES_SHOWN:,} more"
    for ahead in waiting.ahead:
        yield "Ahead of it", _ahead(ahead)
    for change in waiting.changes:
        yield "To start sooner", _change(change)
    if waiting.earliest_start:
        yield "Not before", _when(waiting.earliest_start, now)
    if waiting.expected_start:
        yield "Expected start", _when(waiting.expected_start, now)
    elif waiting.cause == "capacity":
        yield "Expected start", "Slurm has no estimate."


def _awaited(awaited: Awaited) -> str:
    if awaited.id is None:
        return (
            "the user's earlier jobs of the same name, to end"
            if awaited.type == "singleton"
            else awaited.type
        )
    text = f"job {awaited.id} {_AWAITED_EVENTS.get(awaited.type, f'({awaited.type})')}"
    if awaited.delay:
        text += f", and {words.duration(awaited.delay)} more"
    if awaited.failed:
        text += ", which can no longer happen"
    if not awaited.states:
        return f"{text}; its state is unknown"
    if sum(awaited.states.values()) == 1:
        return f"{text}; its state is {_state(next(iter(awaited.states)))}"
    return f"{text}; its tasks are {_by_state(awaited.states)}"


def _room(room: Room, needed: int, is_held: bool) -> str:
    place = f"partition {room.partition}"
    if room.fits is None:
        return f"Whether {place} can take it is unknown. Not checked: {'; '.join(room.unchecked)}."
    if not room.fits:
        return f"It cannot start in {place} now."
    fits = "Once released, it would fit" if is_held else "It fits"
    if (room.nodes_with_room or 0) < needed:
        return f"{fits} in {place} now, spread over several nodes."
    return (
        f"{fits} on {words.counted(room.nodes_with_room or 0, 'node')} of {place} now, and needs {needed:,}."
    )


def _change(change: Change) -> str:
    outcome = "start now" if change.starts_now else "fit now, but other jobs may go first"
    how = f"Run `{change.command}`." if change.command else "Submit it again with that option."
    return f"With {change.option} it would {outcome}. {how}"


def _ahead(ahead: Ahead) -> str:
    if ahead.jobs is None:
        return f"unknown in partition {ahead.partition}"
    text = f"{words.counted(ahead.jobs, 'job')} for the nodes of partition {ahead.partition}"
    return text if ahead.complete else f"{text} that you can see; Slurm may hide other users' jobs"


def _run_rows(run: RunReport, heading: str) -> Iterator[Row]:
    yield heading, _outcome(run)
    if run.meaning:
        yield "  Meaning", run.meaning
    if run.start:
        wait = "" if run.waited is None else f", after waiting {words.duration(run.waited)}"
        yield "  Started", words.moment(run.start) + wait
    if run.elapsed is not None:
        limit = f" of its limit of {words.duration(run.time_limit)}" if run.time_limit else ""
        yield "  Time", words.duration(run.elapsed) + limit
    yield "  Held", words.amounts(run.resources)
    yield "  CPU time", _use(None if run.cpu_time is None else words.duration(run.cpu_time), cpu_share(run))
    label, memory = ("Memory now", run.memory) if run.state == "running" else ("Peak memory", run.peak_memory)
    yield f"  {label}", _use(None if memory is None else words.size(memory), memory_share(run))
    if run.memory_without_cache is not None:
        yield f"  {label}", f"at most {words.size(run.memory_without_cache)} on one node without page cache"
    if gpus_held(run):
        yield from (("  GPU use", line) for line in list(_gpu_use(run)) or ["unknown"])
    for sentence in run.advice:
        yield "  Advice", sentence


def _gpu_use(run: RunReport) -> Iterator[str]:
    if run.gpu_utilization is not None:
        some = f", on {len(run.gpus)} of its {gpus_held(run)} GPUs" if len(run.gpus) < gpus_held(run) else ""
        yield f"{run.gpu_utilization:.0%} on average{some}"
    if idle := [f"{gpu.uuid} on {gpu.node}" for gpu in run.gpus if gpu.idle]:
        yield f"idle: {words.listed(idle)}"
    if run.gpu_utilization_peak is not None:
        yield f"at most {run.gpu_utilization_peak}% of a GPU for one task, in Slurm's samples"
    if run.gpu_memory_peak:
        yield f"at most {words.size(run.gpu_memory_peak)} of GPU memory"


def _outcome(run: RunReport) -> str:
    text = _state(run.state) + (f" by {run.cancelled_by}" if run.cancelled_by else "")
    text += f" on {run.nodes}" if run.nodes else ""
    if run.signal:
        names = {member.value: f" ({member.name})" for member in signal.Signals}
        text += f", ended by signal {run.signal}{names.get(run.signal, '')}"
    elif run.exit_code or (run.exit_code == 0 and run.state == "completed"):
        text += f", with exit code {run.exit_code}"
    elif run.state == "failed":
        text += "; its exit code is unknown"
    return text + (f"; node {run.failed_node} failed" if run.failed_node else "")


def _use(amount: str | None, share: float | None) -> str:
    if amount is None:
        return "unknown"
    return amount if share is None else f"{amount}, {share:.0%} of what it held"
