"""Reads a job's options, and the rules of partitions and QOS, from slurmrestd."""

from typing import Any

import msgspec

from otel_slurm.model.scheduling import JobOptions, PartitionRules, QosRules, SchedulerSettings
from otel_slurm.slurm.formats import job_options, values
from otel_slurm.slurm.rest import fields
from otel_slurm.slurm.rest.accounting import Tres
from otel_slurm.slurm.rest.fields import Number, Words, decode_object, decode_rows
from otel_slurm.slurm.rest.replies import Envelope, rows

Record = dict[str, Any]

_UNSET_IN_15_BITS = 0x7FFE  # some versions give a mark for "not set" as a number
# The options that `job` does not model, and the fields that are set if a job has one.
_OTHER_COUNTS = {
    "--core-spec": ("core_spec", "thread_spec"),
    "--sockets-per-node": ("sockets_per_node",),
    "--extra-node-info or --hint": ("cores_per_socket", "threads_per_core", "sockets_per_board"),
    "--ntasks-per-socket or --ntasks-per-core": ("tasks_per_socket", "tasks_per_core", "tasks_per_board"),
    "--ntasks-per-gpu": ("tasks_per_tres",),
    "--switches": ("required_switches", "minimum_switches"),
    "--segment": ("segment_size",),
}
_OTHER_NUMBERS = {
    "--tmp": "minimum_tmp_disk_per_node",
    "--deadline": "deadline",
    "--time-min": "time_minimum",
}
_OTHER_TEXTS = {
    "--contiguous": "contiguous",
    "--cpus-per-gpu": "cpus_per_tres",
    "--gpus-per-socket": "tres_per_socket",
    "--mcs-label": "mcs_label",
    "--network": "network",
    "--prefer": "prefer",
    "--batch": "batch_features",
    "--extra": "extra",
    "--bb": "burst_buffer",
    "--reboot": "reboot",
    "--clusters": "federation_origin",
}
_OTHER_WORDS = {
    "--gres-flags": {"GRES_BINDING_ENFORCED", "GRES_ENFORCE_BIND"},
    "--spread-job": {"SPREAD_JOB"},
    "--exclusive=user, mcs or topo": {"user", "mcs", "topo"},
    "--oversubscribe": {"shared", "oversubscribe"},
}
_QOS_FLAGS = {  # where they differ from sacctmgr's by more than their underscores
    "OVERRIDE_PARTITION_QOS": "overpartqos",
    "OVER_PART_QOS": "overpartqos",
    "PARTITION_MAXIMUM_NODE": "partitionmaxnodes",
    "PARTITION_MINIMUM_NODE": "partitionminnodes",
    "REQUIRED_RESERVATION": "requiresreservation",
}


def _at(record: Record, *places: str) -> Any:
    """The value in the first of these places, such as qos/allowed, that has one. Versions differ."""
    for place in places:
        found: Any = record
        for key in place.split("/"):
            found = found.get(key) if isinstance(found, dict) else None
        if found is not None:
            return found
    return None


def _number(record: Record, *places: str) -> float:
    return fields.number(msgspec.convert(_at(record, *places), Number)) or 0


def _count(record: Record, *places: str) -> int:
    """Of a field of 16 bits."""
    number = int(_number(record, *places))
    return number if number < _UNSET_IN_15_BITS else 0


def _words(record: Record, *places: str) -> tuple[str, ...]:
    found = _at(record, *places)
    return () if isinstance(found, int) else fields.words(msgspec.convert(found, Words))


def _text(record: Record, *places: str) -> str:
    return ",".join(_words(record, *places))


def parse_options(found: list[msgspec.Raw]) -> dict[int, JobOptions]:
    def build(job: Record) -> tuple[int, JobOptions]:
        return int(_number(job, "job_id")), _options(job)

    return dict(decode_rows(found, Record, build).value)


def _options(job: Record) -> JobOptions:
    words = {*_words(job, "flags"), *_words(job, "shared")}
    others = [
        *(option for option, keys in _OTHER_COUNTS.items() if any(_count(job, key) for key in keys)),
        *(option for option, key in _OTHER_NUMBERS.items() if _number(job, key)),
        *(option for option, key in _OTHER_TEXTS.items() if job.get(key)),
        *(option for option, signs in _OTHER_WORDS.items() if signs & words),
    ]
    if "gres" in _text(job, "tres_per_task"):
        others.append("--gpus-per-task")
    if "|" in _text(job, "licenses"):
        others.append("a choice of licences")
    if "shared" not in job:
        others.append("--exclusive, which this API does not show")
    least_cpus = _count(job, "minimum_cpus_per_node") or 1
    # v0.0.38 leaves cpus_per_task null.
    cpus_per_task = min(least_cpus, int(_number(job, "cpus") // (_number(job, "tasks") or 1))) or 1
    return JobOptions(
        cpus_per_task=_count(job, "cpus_per_task") or cpus_per_task,
        tasks_per_node=_count(job, "tasks_per_node"),
        least_cpus=least_cpus,
        most_nodes=int(_number(job, "max_nodes")) or None,
        least_time=int(_number(job, "time_minimum")) * 60 or None,
        excluded=str(job.get("excluded_nodes") or ""),
        exclusive="none" in words,
        memory_per="gpu"
        if job.get("memory_per_tres")
        else "cpu"
        if _number(job, "memory_per_cpu")
        else "node",
        group=_text(job, "group_name"),
        others=tuple(others),
    )


def parse_partition_rules(envelope: Envelope) -> list[PartitionRules]:
    return decode_rows(rows(envelope.partitions, "partitions"), Record, _partition_rules).value


def _partition_rules(pool: Record) -> PartitionRules:
    def memory(*places: str) -> int | None:
        return values.mebibytes(int(_number(pool, *places)) or None)

    defaults = ("memory_per_cpu", "partition_memory_per_cpu", "partition_memory_per_node")
    default_memory = [
        _at(pool, f"defaults/{key}", f"default_{key}") for key in (*defaults, "memory_per_node")
    ]
    return PartitionRules(
        name=str(pool["name"]),
        tier=int(_number(pool, "priority/tier", "priority_tier")),
        qos=pool["qos"] if isinstance(pool.get("qos"), str) else _text(pool, "qos/assigned"),
        least_nodes=int(_number(pool, "minimums/nodes", "min nodes per job")),
        allowed_accounts=job_options.allowed(_text(pool, "accounts/allowed", "allowed_accounts")),
        denied_accounts=_words(pool, "accounts/deny", "denied_accounts"),
        allowed_qos=job_options.allowed(_text(pool, "qos/allowed", "allowed_qos")),
        denied_qos=_words(pool, "qos/deny", "denied_qos"),
        allowed_groups=job_options.allowed(_text(pool, "groups/allowed", "allowed_groups")),
        limits_submit_hosts=bool(
            job_options.allowed(_text(pool, "nodes/allowed_allocation", "allowed_allocation_nodes"))
        ),
        most_memory_per_cpu=memory("maximums/partition_memory_per_cpu", "maximum_memory_per_cpu"),
        most_memory_per_node=memory("maximums/partition_memory_per_node", "maximum_memory_per_node"),
        default_memory=str(default_memory),
        billing_weights=_text(pool, "tres/billing_weights", "billing_weights"),
        has_gpu_defaults=bool(_at(pool, "defaults/job")),
        shows_flags="flags" in pool,
        has_topology=bool(pool.get("topology")),
        select_parameters=job_options.select_parameters(_words(pool, "select_type")),
    )


def parse_scheduler_settings(envelope: Envelope) -> SchedulerSettings:
    conf = decode_object(envelope.slurm_conf, Record, "configuration")
    lines = {key: conf.get(key) or "" for key in job_options.SCHEDULER_KEYS}
    return job_options.scheduler_settings(
        {
            key: ",".join(map(str, said)) if isinstance(said, list) else str(said)
            for key, said in lines.items()
        }
    )


def parse_qos_rules(envelope: Envelope) -> dict[str, QosRules]:
    def build(qos: Record) -> tuple[str, QosRules]:
        least = msgspec.convert(_at(qos, "limits/min/tres/per/job") or [], list[Tres])
        return str(qos["name"]), QosRules(
            flags=frozenset(_QOS_FLAGS.get(f, f.lower().replace("_", "")) for f in _words(qos, "flags")),
            minimums=job_options.minimums((tres.key, fields.integer(tres.count) or 0) for tres in least),
            has_factors=bool(_number(qos, "usage_threshold") or _number(qos, "limits/factor")),
        )

    return dict(decode_rows(rows(envelope.old_qos or envelope.qos, "QOS"), Record, build).value)
