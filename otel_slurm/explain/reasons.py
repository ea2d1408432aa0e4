"""Says in a plain sentence what each of Slurm's reasons for waiting means."""

from otel_slurm.model import words
from otel_slurm.model.jobs import JobSpec

_SENTENCES = {
    "None": "The scheduler has not looked at it yet.",
    "Resources": "It waits for enough resources to become free in partition {partition}.",
    "Priority": "Jobs with a higher priority go first in partition {partition}.",
    "Licenses": "It waits for licences to become free.",
    "ReqNodeNotAvail": "Nodes that it needs are down, drained or reserved.",
    "NodeDown": "A node that it needs is down.",
    "Constraints": "No node with the features that it asks for is available now.",
    "BadConstraints": "No node of partition {partition} can meet what it asks for.",
    "Dependency": "It waits for another job.",
    "DependencyNeverSatisfied": (
        "A job that it depends on ended in the wrong way, so it will never start. "
        "Cancel it, or run `scontrol update jobid={id} dependency=`."
    ),
    "JobHeldUser": "It is held. Its owner can release it with `scontrol release {id}`.",
    "JobHeldAdmin": "An administrator has held it, and only an administrator can release it.",
    "JobHoldMaxRequeue": "It was requeued too often, and is held until an administrator releases it.",
    "JobLaunchFailure": "It failed to launch on its node, and is held until someone releases it.",
    "BeginTime": "Its begin time has not come yet.",
    "Cleaning": "Its previous run is still being cleaned up.",
    "SchedDefer": "The scheduler has put off looking at new jobs.",
    "Prolog": "Its prolog is still running.",
    "Reservation": "It waits for reservation {reservation} to begin, or to have room.",
    "ReservationDeleted": "Its reservation was deleted or has ended, so it is held.",
    "ReservationInvalid": "It cannot use reservation {reservation}.",
    "PartitionDown": "Partition {partition} is down, and starts no jobs.",
    "PartitionInactive": "Partition {partition} is inactive, and starts no jobs.",
    "PartitionConfig": "It asks for more than the nodes or the limits of partition {partition} allow.",
    "PartitionNodeLimit": "It asks for a number of nodes that partition {partition} does not allow.",
    "PartitionTimeLimit": "Its time limit is longer than partition {partition} allows.",
    "MaxMemPerLimit": "It asks for more memory for each CPU or node than partition {partition} allows.",
    "JobArrayTaskLimit": "As many tasks of the array are running as its limit (%N) allows.",
    "InvalidAccount": "Account {account} does not exist any more, or the user may not use it.",
    "InvalidQOS": "QOS {qos} does not exist any more, or the user may not use it.",
    "AccountNotAllowed": "Partition {partition} does not allow account {account} or the user's group.",
    "QOSNotAllowed": "Partition {partition} does not allow QOS {qos}.",
    "QOSUsageThreshold": "The fair share of account {account} is below the threshold of QOS {qos}.",
    "AccountingPolicy": "A limit of account {account} or QOS {qos} holds it back.",
    "BurstBufferResources": "It waits for burst buffer space.",
    "BurstBufferStageIn": "Its files are being copied to the burst buffer.",
    "BurstBufferOperation": "It waits for a burst buffer operation, or one has failed.",
    "FedJobLock": "Another cluster of the federation is trying to start it.",
    "MaxPoweredUpNodes": "It needs nodes powered up, and as many are up as the site allows.",
    "MpiPortsBusy": "It waits for MPI ports to become free.",
}


def explain_reason(spec: JobSpec, job_id: str) -> str:
    return _sentence(spec.reason).format(
        id=job_id,
        partition=words.either(spec.partitions),
        account=spec.account,
        qos=words.either(spec.qos),
        reservation=spec.reservation,
    )


def _sentence(reason: str) -> str:
    if reason in _SENTENCES:
        return _SENTENCES[reason]
    if reason.startswith("Assoc"):
        return "A limit of account {account}, or of the user in it, holds it back."
    if reason.startswith("QOSMin"):
        return "It asks for less than the minimum of QOS {qos} or of its partition's QOS."
    if reason.startswith(("QOS", "Max")):
        return "A limit of QOS {qos}, or of its partition's QOS, holds it back."
    return "Slurm gives no more than this reason."
