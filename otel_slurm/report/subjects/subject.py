"""What every subject of a report has."""

from abc import ABC, abstractmethod

from otel_slurm.model.periods import Detail, ListedRun, RecordKind
from otel_slurm.report.table import Table


class Subject(ABC):
    """It always gets the runs that ended in the period. The attributes say what else it needs."""

    needs_running = False  # the runs that outlasted the period
    needs_waiting = False  # the jobs that waited at its end
    detail: Detail = "record"
    only_states: tuple[str, ...] = ()  # if only runs that ended so matter
    # Whether accounting may select the users. It goes by today's uids, which is not safe enough for a bill.
    asks_by_user = False
    records: tuple[RecordKind, ...] = ("Job",)  # whose purge would leave it short

    @abstractmethod
    def add(self, runs: list[ListedRun]) -> None:
        """Takes a batch of the runs that pass the filters. Batches come in the order of their ends."""

    def add_unfiltered(self, runs: list[ListedRun]) -> None:  # noqa: B027 - most subjects need none
        """Takes each batch before the filters do, and the runaway jobs too."""

    @abstractmethod
    def tables(self) -> dict[str, Table]: ...
