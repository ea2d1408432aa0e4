import pytest

from otel_slurm.config import load_config
from otel_slurm.node import nvml, tasks
from otel_slurm.runtime.node import open_node
from tests.support.gpus import StandInDriver
from tests.support.node_tree import MadeUpTree
from tests.support.page import Page


class Reader:
    """The node agent's readings, one at a time."""

    def __init__(self, tree):
        self.monitor = open_node(load_config(tree.config_file)).monitor

    def read(self):
        self.reading = self.monitor.take()
        return Page(
            (metric.prometheus_name, dict(zip(metric.attributes, key, strict=True)), value)
            for metric, series in self.reading.series.items()
            for key, value in series.items()
        )


@pytest.fixture
def open_reader(monkeypatch):
    # A busy machine must not pass for a stuck process or driver. A test of one sets its own limit.
    monkeypatch.setattr(tasks, "_PATIENCE", 30)
    monkeypatch.setattr(nvml, "_SECONDS_TO_SHUT_DOWN", 30)
    readers = []

    def open_one(tree):
        readers.append(Reader(tree))
        return readers[-1]

    yield open_one
    for reader in readers:
        reader.monitor.close()


@pytest.fixture
def tree(tmp_path):
    return MadeUpTree(tmp_path / "node")


@pytest.fixture(scope="session")
def compiled_driver(tmp_path_factory):
    return StandInDriver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def driver(compiled_driver, monkeypatch):
    for name, value in compiled_driver.env.items():
        monkeypatch.setenv(name, value)
    compiled_driver.report()
    return compiled_driver
