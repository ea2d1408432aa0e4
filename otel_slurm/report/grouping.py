"""The keys of --by, and a run's value for each."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from otel_slurm.config.patterns import split_names
from otel_slurm.config.schema import not_one_of
from otel_slurm.model.names import NONE
from otel_slurm.model.periods import ListedRun
from otel_slurm.report.accounts import AccountTree
from otel_slurm.report.table import Column, Row
from otel_slurm.support.errors import ConfigError

Key = tuple[str, ...]
_Getter = Callable[[ListedRun, str, str], str]  # gets the run, its day and its GPU type

UNKNOWN = "unknown"
TIME_KEYS = ("day", "month")
_GETTERS: dict[str, _Getter] = {
    "account": lambda run, day, gpu_type: run.account,
    "user": lambda run, day, gpu_type: run.user,
    "partition": lambda run, day, gpu_type: run.partition,
    "qos": lambda run, day, gpu_type: run.qos,
    "gpu_type": lambda run, day, gpu_type: gpu_type,
    "day": lambda run, day, gpu_type: day,
    "month": lambda run, day, gpu_type: day[:7],
    "name": lambda run, day, gpu_type: run.name or NONE,
    "job": lambda run, day, gpu_type: run.shown_id or NONE,
}
_HEADINGS = {"qos": "QOS", "gpu_type": "GPU type"}


def parse_keys(given: Sequence[str], attributes: Collection[str]) -> list[str]:
    """`attributes` are the names in `account_attributes`."""
    if not all(split_names([item]) for item in given):
        raise ConfigError("--by is empty; give keys such as account,user")
    valid = {name.lower(): name for name in (*_GETTERS, *attributes)}
    for key in split_names(given):
        if key.lower() not in valid:
            hint = (
                "a key such as department needs a table [account_attributes.department] in the --config file"
            )
            raise ConfigError(f"{not_one_of('key for --by:', key, valid.values())}; {hint}")
    return list(dict.fromkeys(valid[key.lower()] for key in split_names(given)))


class Grouping:
    def __init__(self, keys: Sequence[str], tree: AccountTree, attributes: Collection[str]) -> None:
        def of_attribute(name: str) -> _Getter:
            return lambda run, day, gpu_type: tree.attribute(run.account, name)

        self.keys = keys
        self._getters = [of_attribute(key) if key in attributes else _GETTERS[key] for key in keys]
        self.columns = [Column(key, _HEADINGS.get(key, key), "text") for key in keys]

    def key(self, run: ListedRun, day: str, gpu_type: str) -> Key:
        return tuple([get(run, day, gpu_type) for get in self._getters])

    def row(self, key: Key, **figures: object) -> Row:
        return {**dict(zip(self.keys, key, strict=True)), **figures}

    def in_order(self, rows: list[Row], weight: Callable[[Row], Any]) -> list[Row]:
        """By its keys if it has several or goes by time, and otherwise the heaviest first."""
        rows.sort(key=lambda row: [row[key] for key in self.keys])
        if len(self.keys) == 1 and self.keys[0] not in TIME_KEYS:
            rows.sort(key=weight, reverse=True)
        return rows


def main_gpu_type(run: ListedRun) -> str:
    """The type of most of its GPUs, under which a run with several types counts."""
    return max(sorted(run.gpus), key=run.gpus.__getitem__) if run.gpus else NONE
