"""Arithmetic in Slurm's notations, where round examples would hide a mistake."""

import pytest

from otel_slurm.model.scheduler import RpcTotal
from otel_slurm.slurm.formats.diag import add_rpc_total
from otel_slurm.slurm.formats.gres import node_gres
from otel_slurm.slurm.formats.values import duration, shared_hosts


def test_every_part_of_a_duration_counts():
    assert duration("2-03:04:05.5") == 2 * 86400 + 3 * 3600 + 4 * 60 + 5.5


@pytest.mark.parametrize(("shards", "gpus"), [(0, 0), (1, 1), (4, 1), (5, 2)])
def test_shards_on_unnamed_devices_take_the_fewest_gpus_that_hold_them(shards, gpus):
    gres = node_gres("gpu:2,shard:8", f"gpu:0,shard:{shards}")
    assert {each.name: each.used for each in gres} == {"gpu": gpus, "shard": shards}


def test_rpc_rows_of_one_name_add_up():
    table = {}
    add_rpc_total(table, "nobody", RpcTotal(2, 300))
    add_rpc_total(table, "nobody", RpcTotal(5, 40))
    assert table == {"nobody": RpcTotal(7, 340)}


@pytest.mark.parametrize(("hosts", "is_shared"), [(b"n1", True), (b"n[1-2]", False), (b"n1,m7", False)])
def test_only_single_host_names_are_kept_for_sharing(hosts, is_shared):
    first, second = shared_hosts(hosts.decode()), shared_hosts(hosts.decode())
    assert first == second == hosts.decode()
    assert (first is second) == is_shared
