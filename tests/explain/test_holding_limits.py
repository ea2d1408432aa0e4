"""Slurm has about 150 reasons for limits. One of each shape must find its own limit among all kinds."""

from types import SimpleNamespace

import pytest

from otel_slurm.explain.limits import holding_limits, names_a_limit
from otel_slurm.model.accounts import Limit

ON_JOBS = "GrpJobs GrpSubmitJobs MaxJobs MaxSubmitJobs MaxJobsPU MaxJobsPA MaxSubmitJobsPU MaxSubmitJobsPA"
ON_TRES = """
    GrpTRES GrpTRESMins GrpTRESRunMins MaxTRESPJ MaxTRESPN MaxTRESMinsPJ MaxTRESPU MaxTRESPA MaxTRESRunMinsPU
"""
KINDS = [
    *((name, "job") for name in ON_JOBS.split()),
    *((name, "time") for name in ("GrpWall", "MaxWallPJ")),
    *(
        (name, r)
        for name in ON_TRES.split()
        for r in ("cpu", "memory", "node", "billing", "gpu", "license/x")
    ),
]
ALL_FULL = [
    Limit(scope=scope, owner="o", name=name, resource=resource, gpu_type="any", value=1, used=2)
    for scope in ("account", "qos")
    for name, resource in KINDS
]


@pytest.mark.parametrize(
    ("reason", "scope", "name", "resource", "requested"),
    [
        ("AssocGrpCpuLimit", "account", "GrpTRES", "cpu", 8),
        ("AssocGrpCPUMinutesLimit", "account", "GrpTRESMins", "cpu", 8 * 600),
        ("AssocGrpCPURunMinutesLimit", "account", "GrpTRESRunMins", "cpu", 8 * 600),
        ("AssocGrpBillingMinutes", "account", "GrpTRESMins", "billing", 9 * 600),
        ("AssocGrpGRES", "account", "GrpTRES", "gpu", 2),
        ("AssocGrpLicense", "account", "GrpTRES", "license/x", 3),
        ("AssocMaxMemPerNode", "account", "MaxTRESPN", "memory", 50),
        ("AssocMaxJobsLimit", "account", "MaxJobs", "job", 1),
        ("AssocMaxWallDurationPerJobLimit", "account", "MaxWallPJ", "time", 600),
        ("QOSGrpWallLimit", "qos", "GrpWall", "time", 600),
        ("QOSGrpNodeLimit", "qos", "GrpTRES", "node", 2),
        ("QOSMaxCpuMinutesPerJobLimit", "qos", "MaxTRESMinsPJ", "cpu", 8 * 600),
        ("QOSMaxNodePerJobLimit", "qos", "MaxTRESPJ", "node", 2),
        ("QOSMaxJobsPerUserLimit", "qos", "MaxJobsPU", "job", 1),
        ("QOSMaxGRESPerUser", "qos", "MaxTRESPU", "gpu", 2),
        ("MaxCpuPerAccount", "qos", "MaxTRESPA", "cpu", 8),
        ("MaxJobsPerAccount", "qos", "MaxJobsPA", "job", 1),
        ("MaxMemoryRunMinsPerUser", "qos", "MaxTRESRunMinsPU", "memory", 100 * 600),
    ],
)
def test_a_reason_finds_its_limit(reason, scope, name, resource, requested):
    resources = {"cpu": 8, "memory": 100, "node": 2, "gpu": 2, "license/x": 3}
    job = SimpleNamespace(reason=reason, resources=resources, gpus={"any": 2}, billing=9, time_limit=600)
    assert names_a_limit(reason)
    [found] = holding_limits(job, ALL_FULL)
    assert (found.scope, found.name, found.resource, found.requested) == (scope, name, resource, requested)


@pytest.mark.parametrize("reason", ["QOSMinCpuNotSatisfied", "QOSUsageThreshold"])
def test_a_limit_with_room_is_not_blamed_for_another_reason(reason):
    job = SimpleNamespace(reason=reason, resources={"cpu": 1}, gpus={}, billing=1, time_limit=600)
    roomy = Limit(scope="qos", owner="o", name="MaxJobsPU", resource="job", gpu_type="any", value=9, used=0)
    assert holding_limits(job, [roomy]) == []
