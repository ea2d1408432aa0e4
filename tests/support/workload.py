"""A small cluster with jobs of every common kind, and the values that follow from them."""

import time

from tests.support.accounting import wait_for_ends, wait_for_starts
from tests.support.daemons import wait_until
from tests.support.slurm import Node, Site

GIB = 1024**3


def standard_site(accounting=True):
    tracked = "gres/gpu,gres/gpu:a100,gres/gpu:h100,license/matlab"
    return Site(
        nodes=[
            *(Node(f"cpu0{n}", more="Features=epyc") for n in (1, 2, 3, 4)),
            Node("gpu01", 64, 524288, "gpu:a100:4", "Features=nvlink"),
            Node("gpu02", 64, 524288, "gpu:h100:2,gpu:1g.10gb:2", "Features=nvlink"),
            Node("spare", 8, 16384, more="Features=old"),  # in no partition
        ],
        partitions=[
            "batch Nodes=cpu[01-04] Default=YES MaxTime=2-00:00:00 DefaultTime=1-00:00:00",
            "debug Nodes=cpu[01-02] MaxTime=INFINITE",
            "gpu Nodes=gpu[01-02] MaxTime=7-00:00:00",
            "gpu-preempt Nodes=gpu[01-02] MaxTime=INFINITE Hidden=YES",
        ],
        accounting=accounting,
        accounts={"physics,chem": "fairshare=30", "ml": "fairshare=40"},
        qos={"high": "priority=100", "low": "priority=1"},
        settings={"Licenses": "matlab:10,ansys:4", "AccountingStorageTRES": tracked if accounting else None},
    )


def submit_workload(slurm):
    if slurm.site.accounting:
        wait_until(lambda: "gres|gpu|" in slurm.run("sacctmgr -nP show tres"), "slurmdbd to learn of GPUs")
        slurm.run("sacctmgr -i modify account ml set GrpTRES=gres/gpu=8")
    completed = slurm.start("-A physics -w cpu01", script="true", until="COMPLETED")
    failed = slurm.start("-A physics -w cpu01", script="exit 3", until="FAILED")
    cancelled = slurm.start("-A ml -p gpu --gres=gpu:1", "games")
    slurm.run(f"scancel {cancelled}")
    slurm.wait_for(cancelled, "CANCELLED")
    slurm.run(f"scontrol suspend {slurm.start('-A chem -w cpu02 -c 2 --mem=2G', 'bin')}")
    running = [
        slurm.submit("-A physics -w cpu01 -c 16 --mem=64G -L matlab:4"),
        slurm.submit("-A physics -q high -w cpu[02-03] -N2 -n2 -c 8 --mem=8G"),
        slurm.submit("-A chem -p debug -w cpu01 -c 1 --mem=1500M --array=1-3", "bin"),
        slurm.submit("-A ml -q high -p gpu -w gpu01 -c 8 --mem=100G --gres=gpu:a100:3", "games"),
        slurm.submit("-A ml -q low -p gpu-preempt -w gpu02 -c 4 --mem=16G --gpus=h100:1", "man"),
    ]
    for job in running:
        slurm.wait_for(job, "RUNNING")
    slurm.run("scontrol update nodename=cpu03 state=drain 'reason=fan 2 failed, State=bad | ticket #7'")
    slurm.run("scontrol update nodename=cpu04 state=down 'reason=no power'")
    slurm.submit(f"-A physics -c 4 --mem=4G -d afterok:{running[0]}")
    slurm.submit("-A chem -c 2 --mem=1G --hold --array=0-999%10", "bin")
    slurm.submit("-A chem -c 1 --mem=1G --begin=now+2days -J 'a|b c=d'", "bin")
    blocked = [
        slurm.submit("-A physics -p batch,debug -c 32 --mem=10G -t 60"),
        slurm.submit("-A ml -q high -p gpu -c 8 --mem=32G --gres=gpu:a100:2 -t 60", "games"),
        slurm.submit("-A physics -p gpu -N2 -n2 -c 2 --mem=8G --gpus-per-node=4 -t 60", "man"),
    ]
    slurm.run(
        "scontrol create reservation reservationname=upgrade starttime=now+400days duration=120 "
        "nodes=cpu[01-02] users=root flags=maint,ignore_jobs"
    )
    wait_until(
        lambda: "None" not in slurm.run("squeue -ah -t PD -o %r"), "every pending job to have a reason"
    )
    wait_until(lambda: "N/A" not in slurm.run(f"squeue -ah -j {','.join(blocked[:2])} -o %S"), "backfill")
    time.sleep(2)  # the last job's turn in backfill
    if slurm.site.accounting:
        wait_for_ends(slurm, completed, failed, cancelled)
        wait_for_starts(slurm, *running)


def assert_workload_values(page):
    """Worked out from the jobs above. They hold for every release and source, with or without accounting."""
    jobs = {state: n for state, n in page.by("slurm_cluster_job_count", "state").items() if n}
    assert jobs == {
        "pending": 1005,
        "running": 7,
        "suspended": 1,
        "completed": 1,
        "failed": 1,
        "cancelled": 1,
    }
    assert page.by("slurm_job_count", "state") == jobs

    held = page.by("slurm_job_resource_amount", "resource_type", state="running")
    memory = (64 + 16 + 100 + 16) * GIB + 3 * 1500 * 2**20
    assert held == {"cpu": 47, "gpu": 4, "node": 8, "memory": memory, "license/matlab": 4}
    assert page.by("slurm_job_gpu_amount", "gpu_type", state="running") == {"a100": 3, "h100": 1}
    asked = page.by("slurm_job_resource_amount", "resource_type", state="pending")
    assert asked == {"cpu": 2049, "gpu": 10, "node": 1006, "memory": (4 + 1000 + 1 + 10 + 32 + 16) * GIB}
    assert page.by("slurm_job_gpu_amount", "gpu_type", state="pending") == {"a100": 2, "any": 8}

    causes = page.by("slurm_job_pending_count", "cause")
    assert causes == {"held": 1000, "dependency": 1, "deferred": 1, "capacity": 3}
    assert page.by("slurm_pool_pending_count", "pool") == {
        "batch": 1003,
        "debug": 1,
        "gpu": 2,
        "gpu-preempt": 0,
    }

    cpus = page.by("slurm_cluster_resource_amount", "state", resource_type="cpu")
    assert {state: n for state, n in cpus.items() if n} == {"allocated": 47, "idle": 153, "unavailable": 64}
    gpus = page.by("slurm_cluster_gpu_amount", "state")
    assert {state: n for state, n in gpus.items() if n} == {"allocated": 4, "idle": 4}
    assert page.by("slurm_cluster_gpu_amount", "gpu_type") == {"a100": 4, "h100": 2, "1g.10gb": 2}
    nodes = page.by("slurm_cluster_node_count", "state")
    assert {state: n for state, n in nodes.items() if n} == {"mixed": 4, "draining": 1, "down": 1, "idle": 1}
    assert set(page.by("slurm_node_fault_age_seconds", "node", "state", "reason")) == {
        ("cpu03", "draining", "fan 2 failed, State=bad | ticket #7"),
        ("cpu04", "down", "no power"),
    }

    assert page.by("slurm_license_count", "state", license="matlab") == {"used": 4, "free": 6, "reserved": 0}
    assert page.by("slurm_license_count", "state", license="ansys") == {"used": 0, "free": 4, "reserved": 0}
    assert page.by("slurm_reservation_node_count", "reservation", "state") == {("upgrade", "upcoming"): 2}
    assert page.by("slurm_pool_time_limit_seconds", "pool", "kind") == {
        ("batch", "max"): 2 * 86400,
        ("batch", "default"): 86400,
        ("gpu", "max"): 7 * 86400,
    }
    assert page.total("slurm_controller_up") == 1
    assert set(page.by("slurm_agent_source_up", "source").values()) == {1}
