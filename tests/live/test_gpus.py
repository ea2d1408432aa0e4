"""Every way of asking for GPUs, whether or not accounting tracks them."""

import pytest

from tests.live.ways import WAYS, nonzero, read, shortfalls
from tests.support.slurm import Node, Site, Slurm, release

TRACKED = {
    "untracked": None,
    "untyped": "gres/gpu",
    "typed": "gres/gpu,gres/gpu:a100,gres/gpu:h100,gres/shard",
}
# The options, the demand while pending, and what the job holds once it runs. The name is the job's account.
JOBS = {
    "gres": ("--gres=gpu:2", {"any": 2}, {"a100": 2}),
    "gres-bare": ("--gres=gpu", {"any": 1}, {"a100": 1}),
    "gres-typed": ("-N2 --gres=gpu:a100:2", {"a100": 4}, {"a100": 4}),
    "gpus": ("--gpus=3", {"any": 3}, {"a100": 3}),
    "gpus-typed": ("-N2 --gpus=a100:3", {"a100": 3}, {"a100": 3}),
    "node": ("-N2 --gpus-per-node=2", {"any": 4}, {"a100": 4}),
    "node-typed": ("-N2 --gpus-per-node=a100:1", {"a100": 2}, {"a100": 2}),
    "node-range": ("-N1-2 --gpus-per-node=1", {"any": 1}, {"a100": 2}),
    "task": ("-n3 --gpus-per-task=1", {"any": 3}, {"a100": 3}),
    "task-typed": ("-N2 --ntasks-per-node=2 --gpus-per-task=a100:1", {"a100": 4}, {"a100": 4}),
    "socket": ("-N1 -n2 --sockets-per-node=2 --gpus-per-socket=2", {"any": 4}, {"a100": 4}),
    "socket-typed": ("-N1 -n2 --sockets-per-node=2 --gpus-per-socket=a100:1", {"a100": 2}, {"a100": 2}),
    "ratio": ("--gpus=2 --ntasks-per-gpu=2", {"any": 2}, {"a100": 2}),
    "ratio-typed": ("--gres=gpu:a100:2 --ntasks-per-gpu=2", {"a100": 2}, {"a100": 2}),
    "ratio-alone": ("-n4 --ntasks-per-gpu=2", {"any": 2}, {"a100": 2}),
    "exclusive": ("-p whole --exclusive --gres=gpu:1", {"h100": 4}, {"h100": 4}),
    "exclusive-alone": ("-p whole --exclusive", {"h100": 4}, {"h100": 4}),
    "two-types": ("-p mixed --gres=gpu:a100:1,gpu:h100:2", {"a100": 1, "h100": 2}, {"a100": 1, "h100": 2}),
    "the-rest": ("-p mixed --gpus=3", {"any": 3}, {"a100": 1, "h100": 2}),
    "typeless": ("-p shared --gres=gpu:1", {"any": 1}, {"any": 1}),
    "shards": ("-p shared --gres=shard:3", {}, {}),
    "more-shards": ("-p shared --gres=shard:2", {}, {}),  # they do not fit on the same GPU
}


@pytest.fixture(scope="module", params=TRACKED)
def tracking(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(needs_slurm, tracking):
    site = Site(
        [
            *(Node(name, 64, gres="gpu:a100:32") for name in ("a1", "a2")),
            *(Node(name, gres="gpu:h100:4") for name in ("w1", "w2")),
            Node("m1", gres="gpu:a100:2,gpu:h100:4"),
            Node("s1", gres="gpu:4,shard:16"),
        ],
        ["gpu Nodes=a[1-2] Default=YES", "whole Nodes=w[1-2]", "mixed Nodes=m1", "shared Nodes=s1"],
        accounting=tracking != "untracked",
        settings={"AccountingStorageTRES": TRACKED[tracking], "AccountingStorageEnforce": None},
    )
    with Slurm(site) as slurm:
        started = [slurm.submit(f"-A {name} {options}") for name, (options, _, _) in JOBS.items()]
        for name, (options, _, _) in JOBS.items():
            slurm.submit(f"-A {name} {options} --hold")
        slurm.wait_for(",".join(started), "RUNNING")
        yield slurm


@pytest.fixture(scope="module", params=WAYS)
def way(request):
    return request.param


@pytest.fixture(scope="module")
def page(cluster, way):
    return read(cluster, way)


def gpus(page, state):
    found = {name: page.by("slurm_job_gpu_amount", "gpu_type", queue=name, state=state) for name in JOBS}
    totals = page.by("slurm_job_resource_amount", "queue", resource_type="gpu", state=state)
    assert totals == nonzero({name: sum(types.values()) for name, types in found.items()})
    return found


def test_pending_jobs_count_what_they_ask_for(page, tracking, way):
    expected = {name: asked for name, (_, asked, _) in JOBS.items()}
    if tracking == "untracked" and (way == "commands" or release() < (23, 2)):
        expected["ratio-alone"] = {}  # no field tells of --ntasks-per-gpu
    assert gpus(page, "pending") == expected


def test_running_jobs_count_what_they_hold(page, tracking, way):
    expected = {name: held for name, (_, _, held) in JOBS.items()}
    if (tracking, way) == ("untracked", "commands"):  # squeue has only the request
        expected["ratio-alone"] = {}
    assert gpus(page, "running") == expected


def test_nodes_have_the_true_count_in_any_case(page):
    held = sum(held["a100"] for options, _, held in JOBS.values() if "-p " not in options)
    assert nonzero(page.by("slurm_pool_gpu_amount", "pool", "gpu_type", "state")) == {
        ("gpu", "a100", "allocated"): held,
        ("gpu", "a100", "idle"): 64 - held,
        ("whole", "h100", "allocated"): 8,
        ("mixed", "a100", "allocated"): 2,
        ("mixed", "h100", "allocated"): 4,
        ("shared", "any", "allocated"): 3,  # one whole, two with shards in use
        ("shared", "any", "idle"): 1,
    }


def hides_shard_counts(tracking):
    return release() < (23, 11) and tracking != "typed"


def test_shards(page, tracking):
    assert page.by("slurm_job_resource_amount", "state", resource_type="shard") == {
        "pending": 5,
        "running": 5,
    }
    used = 2 if hides_shard_counts(tracking) else 5
    states = nonzero(page.by("slurm_cluster_resource_amount", "state", resource_type="shard"))
    assert states == {"allocated": used, "stranded": 4, "idle": 12 - used}


def test_short_counts_are_reported(page, tracking):
    short = {"jobs": tracking == "untracked", "nodes": hides_shard_counts(tracking)}
    assert shortfalls(page) == {(source, "gpu_estimated") for source in nonzero(short)}
    assert page.log.count("AccountingStorageTRES") == sum(short.values())
