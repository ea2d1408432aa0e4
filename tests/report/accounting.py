"""Stands in for slurmdbd, with made-up runs whose every second is known."""

from typing import NamedTuple

from otel_slurm.config import Cluster, Config
from otel_slurm.model.periods import DatabaseFacts, ListedRun
from otel_slurm.report.build import build_report
from otel_slurm.report.context import Request
from otel_slurm.report.period import PeriodFlags
from otel_slurm.report.selection import parse_filters
from otel_slurm.slurm.backend import Parsed
from otel_slurm.support.errors import NotOffered
from tests.support.reports import period

GIB = 2**30


class MadeUp(NamedTuple):
    start: int
    stretches: list[int]  # seconds running, suspended, running and so on
    cpus: int = 1
    gpus: tuple[tuple[str, int], ...] = ()
    account: str = "physics"
    user: str = "bin"
    partition: str = "batch"
    qos: str = "normal"

    @property
    def end(self):
        return self.start + sum(self.stretches)

    def seconds_in(self, start, end, suspended=False):
        begins = [self.start + sum(self.stretches[:n]) for n in range(len(self.stretches))]
        spans = list(zip(begins, self.stretches, strict=True))[suspended::2]
        return sum(max(0, min(end, begin + length) - max(start, begin)) for begin, length in spans)


class Accounting:
    runs_per_query = 1000

    def __init__(self, made_up, **more):
        """`more` has further fields for every run."""
        self.made_up = made_up
        self.listed = [_listed(number, one, more) for number, one in enumerate(made_up)]
        self.queries = []

    def report(self, subject, start, end, by=(), places=6, config=None, **filters):
        flags = PeriodFlags(*period(start, end)[1::2])
        request = Request(subject, flags, by, parse_filters(filters), places)
        return build_report(request, self, config or Config(), Cluster(), lambda share: None)

    def runs(self, query, poll):
        self.queries.append(query)
        if query.states in ((), ("running",)):
            return lambda: Parsed(
                [run for run in self.listed if run.start < query.end and run.end > query.start]
            )
        return lambda: Parsed([run for run in self.listed if query.start <= run.end <= query.end])

    def suspended_before(self, runs, moment, poll):
        return {run.key: self.made_up[run.id].seconds_in(0, moment, suspended=True) for run in runs}

    def with_use(self, runs, poll):
        return Parsed(runs)

    def facts(self, poll):
        return DatabaseFacts(True, False, frozenset(), {}, True)

    def account_parents(self, poll):
        return {"root": "", "science": "root", "ml": "root", "physics": "science", "chem": "science"}

    def has_reservations(self, start, end, poll):
        return False

    def qos_rules(self, poll):
        return dict.fromkeys(("normal", "low", "high"))

    def sizes(self, since, poll):
        return []

    def cluster_name(self):
        return "made-up"

    def read(self, name, poll):
        raise NotOffered("there is no controller")


def _listed(number, one, more):
    gpus = dict(one.gpus)
    return ListedRun(
        id=number,
        shown_id=str(number),
        submit=one.start - number,
        eligible=one.start - number,
        start=one.start,
        end=one.end,
        elapsed=sum(one.stretches[::2]),
        suspended=sum(one.stretches[1::2]),
        state="completed",
        account=one.account,
        user=one.user,
        partition=one.partition,
        qos=one.qos,
        resources={"cpu": one.cpus, "memory": one.cpus * GIB, "node": 1, "gpu": sum(gpus.values())},
        gpus=gpus,
        billing=2 * one.cpus,
        **{"nodes": "n1"} | more,
    )
