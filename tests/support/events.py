"""Events of made-up snapshots, taken inside the test's own process."""

from msgspec.structs import replace

from otel_slurm.config import Cluster, Config
from otel_slurm.events.records import unpack
from otel_slurm.families.catalogue import choose_families
from otel_slurm.model.runs import Run
from otel_slurm.runtime.monitor import ClusterMonitor
from tests.support.readings import GIB, NOW, Families, agent_state


class Events(Families):
    """Gives the events of each of a sequence of snapshots, with no family that needs history."""

    def __init__(self, state=None, **settings):
        super().__init__()
        config, poller = Config(disable=["native"], **settings), self.monitor.poller
        self.monitor = ClusterMonitor(config, Cluster(), choose_families(config), poller, True, events=True)
        self.monitor.keep_in(agent_state(state))

    def batches(self, time=NOW, failed=(), **sources):
        """Of one reading, whose history is left unsaved."""
        self._next = time, failed, (), (), sources
        self.monitor.evaluate(self.monitor.read())
        return self.monitor.events.take_batches()

    def read_as_agent(self, status, time, **sources):
        """The metrics of one reading, given what the agent's queues hold."""
        self._next = time, (), (), (), sources
        return self.monitor.evaluate(self.monitor.read(), status)

    def __call__(self, time=NOW, **sources):
        batches = self.batches(time, **sources)
        self.monitor.tables.save()
        return [event for batch in batches for event in unpack(batch).events]


def record(id=1, state="completed", *, start=NOW + 10, end=NOW + 40, **more):
    """A run as accounting has it."""
    usual = Run(
        id=id,
        submit=start - 5,
        eligible=start - 4,
        account="physics",
        partition="batch",
        qos="normal",
        user="ann",
        state=state,
        nodes="n1",
        start=start,
        end=end,
        elapsed=end - start,
        resources={"cpu": 2, "memory": GIB, "node": 1},
        exit_code=0,
        signal=0,
    )
    return replace(usual, **more)
