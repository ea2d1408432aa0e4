"""Reads a job's options from `scontrol show job`, and the rules of partitions and QOS.

squeue lacks some options, such as --exclude before 24.05, and cannot tell --mem from --mem-per-cpu.
"""

import re
from collections.abc import Mapping
from itertools import pairwise

from otel_slurm.model.scheduling import JobOptions, PartitionRules, QosRules, SchedulerSettings
from otel_slurm.slurm.commands.records import key_values
from otel_slurm.slurm.formats import job_options, values
from otel_slurm.slurm.formats.tres import split_tres
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.units import MIB

QOS_RULES = ("sacctmgr", "-nP", "show", "qos", "format=Flags,MinTRES,UsageThres,LimitFactor,Name")

_RECORD_START = re.compile(r"^JobId=(\d{1,10}) (?:(?:Array|Het)\w+=\S+ )*JobName=", re.MULTILINE)
_SETTING = re.compile(rf"^({'|'.join(job_options.SCHEDULER_KEYS)}) *= *(.*)", re.MULTILINE)
# The options that `job` does not model, and what a record holds if the job has one. The user's own text
# could hold the same, and then only costs a claim.
_OTHER_OPTIONS = {
    "--contiguous": r" Contiguous=1",
    "--tmp": r" MinTmpDiskNode=[1-9]",
    "--core-spec": r" (?:Core|Thread)Spec=\d",
    "--sockets-per-node": r" Socks/Node=\d",
    "--extra-node-info or --hint": r" ReqB:S:C:T=(?![0*]:[0*]:\*:\* )",
    "--ntasks-per-socket or --ntasks-per-core": r" NtasksPerN:B:S:C=[\d*]+:(?![0*]:\*:\* )",
    "--ntasks-per-gpu": r" NtasksPerTRES(?:=|:)[1-9]",
    "--cpus-per-gpu": r" CpusPerTres=",
    "--gpus-per-socket": r" TresPerSocket=",
    "--gpus-per-task": r" TresPerTask=\S*gres",
    "--gres-flags": r" GresEnforceBind=Yes| GresOneTaskPerSharing=Yes",
    "--exclusive=user, mcs or topo": r" (?:OverSubscribe|Exclusive)=(?:USER|MCS|TOPO)",
    "--mcs-label": r" MCS_label=(?!N/A )",
    "--oversubscribe": r" OverSubscribe=YES",
    "--switches": r" Switches=[1-9]",
    "--segment": r" SegmentSize=[1-9]",
    "--spread-job": r" SpreadJob=Yes",
    "--network": r" Network=(?!\(null\))",
    "--prefer": r" Prefer=(?!\(null\))",
    "--batch": r" BatchFeatures=",
    "--extra": r" Extra=",
    "--bb": r" BurstBuffer=",
    "--resv-ports": r" ResvPorts=",
    "--reboot": r" Reboot=1",
    "--deadline": r" Deadline=\d",
    "--time-min": r" TimeMin=\d",
    "a choice of licences": r" Licenses=\S*\|",
    "--clusters": r" FedOrigin=",
}


def command(number: int) -> tuple[str, ...]:
    return ("scontrol", "--all", "--local", "--oneliner", "show", "job", str(number))


def parse_options(reply: Reply, names: Mapping[int, str]) -> dict[int, JobOptions]:
    """By job id. A job's name comes first and may imitate any key, so it is cut off as squeue gave it."""
    text = reply.text
    starts, names_end = [], 0
    for match in _RECORD_START.finditer(text):
        name = names.get(int(match[1]))
        if match.start() >= names_end and name is not None and text.startswith(f"{name} ", match.end()):
            names_end = match.end() + len(name)
            starts.append((match.start(), int(match[1]), names_end))
    records = pairwise([*starts, (len(text), 0, 0)])
    found = [(job, _options(text[start:end])) for (_, job, start), (end, _, _) in records]
    return dict(reversed(found))


def _options(record: str) -> JobOptions:
    fields = key_values(record.partition(" Command=")[0])

    def number(text: str) -> int:
        return values.quantity(text) if text[:1].isdigit() else 0

    # From 26.05 on, OverSubscribe=NO no longer means that the job takes whole nodes.
    exclusive = fields["Exclusive"] == "NODE" if "Exclusive" in fields else fields["OverSubscribe"] == "NO"
    return JobOptions(
        cpus_per_task=number(fields["CPUs/Task"]) or 1,
        tasks_per_node=number(fields["NtasksPerN:B:S:C"].partition(":")[0]),
        least_cpus=number(fields["MinCPUsNode"]) or 1,
        most_nodes=number(fields["NumNodes"].partition("-")[2]) or None,
        least_time=values.optional_duration(fields["TimeMin"]),
        excluded=values.name(fields["ExcNodeList"]),
        exclusive=exclusive,
        memory_per="gpu" if " MemPerTres=" in record else "cpu" if "MinMemoryCPU" in fields else "node",
        group=fields["GroupId"].partition("(")[0],
        others=tuple(option for option, sign in _OTHER_OPTIONS.items() if re.search(sign, record)),
    )


def parse_partition_rules(reply: Reply) -> list[PartitionRules]:
    """`reply` is that of `scontrol show partition`."""
    records = (key_values(line) for line in reply.text.splitlines() if line.startswith("PartitionName="))
    return [_partition_rules(fields) for fields in records]


def _partition_rules(fields: dict[str, str]) -> PartitionRules:
    return PartitionRules(
        name=fields["PartitionName"],
        tier=values.count(fields.get("PriorityTier", "1")),
        qos=values.name(fields.get("QoS")),
        least_nodes=values.optional_count(fields.get("MinNodes")) or 0,
        allowed_accounts=job_options.allowed(fields.get("AllowAccounts")),
        denied_accounts=values.names(fields.get("DenyAccounts")),
        allowed_qos=job_options.allowed(fields.get("AllowQos")),
        denied_qos=values.names(fields.get("DenyQos")),
        allowed_groups=job_options.allowed(fields.get("AllowGroups")),
        limits_submit_hosts=bool(job_options.allowed(fields.get("AllocNodes"))),
        most_memory_per_cpu=values.mebibytes(values.optional_count(fields.get("MaxMemPerCPU")) or None),
        most_memory_per_node=values.mebibytes(values.optional_count(fields.get("MaxMemPerNode")) or None),
        default_memory=f"{fields.get('DefMemPerCPU')}/{fields.get('DefMemPerNode')}",
        billing_weights=fields.get("TRESBillingWeights", ""),
        has_gpu_defaults=bool(values.name(fields.get("JobDefaults"))),
        has_topology=bool(values.name(fields.get("Topology"))),
        select_parameters=job_options.select_parameters(values.names(fields.get("SelectTypeParameters"))),
    )


def parse_scheduler_settings(reply: Reply) -> SchedulerSettings:
    """`reply` is that of `scontrol show config`."""
    return job_options.scheduler_settings(dict(reversed(_SETTING.findall(reply.text))))


def parse_qos_rules(reply: Reply) -> dict[str, QosRules]:
    found = {}
    for line in filter(None, reply.text.splitlines()):
        flags, least, threshold, factor, name = line.split("|", 4)
        amounts = (
            (tres, values.quantity(text, MIB) // MIB if tres == "mem" else values.quantity(text))
            for tres, text in split_tres(least).items()
        )
        found[name] = QosRules(
            flags=frozenset(values.names(flags.lower())),
            minimums=job_options.minimums(amounts),
            has_factors=bool(values.ratio(threshold) or values.ratio(factor)),
        )
    return found
