"""Some backends refuse a series whose values change from integers to doubles."""

from otel_slurm.families.cluster.scheduler import RPC_CALLS, RPC_TIME
from otel_slurm.model.scheduler import Diag, RpcTotal
from tests.support.readings import Families


def test_a_counter_keeps_its_type_from_its_first_zero_on():
    families, values = Families(), {RPC_CALLS: [], RPC_TIME: []}
    for calls in (1, 2, 3):
        families(diag=Diag(rpcs={"REQUEST_PING": RpcTotal(calls, 1500 * calls)}))
        for metric, seen in values.items():
            seen.append(families.reading.series[metric]["REQUEST_PING",])
    assert values[RPC_TIME][0] == 0 < values[RPC_TIME][-1]
    assert set(map(type, values[RPC_TIME])) == {float}
    assert set(map(type, values[RPC_CALLS])) == {int}
