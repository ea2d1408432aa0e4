"""Which devices each job holds: those that Slurm named by UUID, and those that its indexes lead to."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from otel_slurm.model.node_jobs import NodeJob
from otel_slurm.node.gpu_order import Slot, slurm_order
from otel_slurm.node.gres_conf import GpuConf
from otel_slurm.node.nvml import Device

_NO_ORDER = (
    "Slurm's GPU indexes cannot be matched to devices, so GPUs that no process uses are absent; "
    "the agent must see the GPUs that slurmd sees, and in [node], slurm_conf must have gres.conf beside it "
    "and name must be the NodeName"
)
_WRONG_ORDER = (
    "a job uses a GPU that gres.conf does not lead to, so GPUs that no process uses are absent; "
    "restart slurmd if gres.conf or the devices have changed, and set ConstrainDevices=yes in cgroup.conf"
)
_NOT_FOUND = (
    "a job holds a GPU that cannot be matched to a device, so it is absent unless a process uses it; "
    "check the files in gres.conf, and restart slurmd if the MIG instances have changed"
)


class Held(NamedTuple):
    uuid: str
    slurm_index: int
    type: str | None = None  # as the node's Gres has it


class Holdings(NamedTuple):
    slots: list[Slot] | None  # by Slurm's index, followed by those of the host's other slurmd
    held: dict[str, list[Held]]  # by the job's cgroup
    shortfalls: dict[str, str]


class GpuHoldings:
    """Maps the jobs' GPU indexes to devices, and remembers when a process has shown that to be wrong."""

    def __init__(self) -> None:
        self._doubted: set[Held] = set()  # what the mapping gave to jobs that then used other GPUs

    def match(
        self, gpus: Sequence[Device], jobs: Sequence[NodeJob], conf: GpuConf, used: Mapping[str, Set[str]]
    ) -> Holdings:
        """Finds the devices that each job holds.

        `used` has the UUIDs on which each job has processes, by the job's cgroup.
        """
        uuids = [device.uuid for gpu in gpus for device in gpu.instances or [gpu] if device.uuid]
        confs = [conf, *conf.others.values()]
        if conf.others and not conf.knows_gres and all(job.node != conf.node for job in jobs):
            confs.remove(conf)  # the host's name, under which no slurmd runs
        if any(job.in_container for job in jobs):
            confs = [replace(each, in_container=True) for each in confs]
        orders = {each.node: slurm_order(each, gpus) for each in confs}
        slots_of = {job.cgroup: orders.get(job.node) for job in jobs}
        if self._doubted and gpus:  # another mapping starts afresh
            self._doubted &= {
                _in_slot(slots, i) for slots in orders.values() for i in range(len(slots or ()))
            }
        self._check_mapping(jobs, slots_of, used)

        shortfalls = {}
        if None in orders.values():
            shortfalls["gpu_order_unknown"] = _NO_ORDER
        if self._doubted:
            shortfalls["gpu_order_wrong"] = _WRONG_ORDER
        holdings = {}
        for job in jobs:
            slots = None if self._doubted else slots_of[job.cgroup]
            found = [_find(index, uuid, slots, uuids) for index, uuid in job.identity.gpus]
            holdings[job.cgroup] = list(filter(None, found))
            # A GPU that does not answer has a flag of its own.
            if None in found and slots is not None and all(gpu.uuid for gpu in gpus):
                shortfalls["gpu_not_found"] = _NOT_FOUND
        if self._doubted or None in orders.values():
            return Holdings(None, holdings, shortfalls)
        return Holdings([slot for slots in orders.values() for slot in slots or ()], holdings, shortfalls)

    def _check_mapping(
        self, jobs: Sequence[NodeJob], slots_of: Mapping[str, list[Slot] | None], used: Mapping[str, Set[str]]
    ) -> None:
        """Checks the mapping against the GPUs that the jobs' processes use.

        A process outside its job's GPUs puts those GPUs in doubt, until a job is seen to use only them.
        """
        disproved: set[Held] = set()
        for job in jobs:
            identity, in_use = job.identity, used.get(job.cgroup, frozenset())
            mapped = [_in_slot(slots_of[job.cgroup], index) for index, _ in identity.gpus]
            own = set(filter(None, mapped))
            if not in_use or None in mapped or not identity.knows_all_gpus:
                continue
            if in_use <= {held.uuid for held in own}:
                self._doubted -= own
            else:
                disproved |= own
        self._doubted |= disproved


def _in_slot(slots: Sequence[Slot] | None, index: int) -> Held | None:
    device, kind = slots[index] if slots and index < len(slots) else Slot(None)
    return Held(device.uuid, index, kind) if device and device.uuid else None


def _find(index: int, uuid: str | None, slots: Sequence[Slot] | None, uuids: Sequence[str]) -> Held | None:
    """Finds the device of one of a job's GPUs, by its UUID or else by its index.

    A UUID that the driver does not show leads to no device, since the index is then stale too.
    """
    by_index = _in_slot(slots, index)
    if uuid is None or (by_index and by_index.uuid == uuid):
        return by_index
    # CUDA accepts the start of a UUID.
    matches = [uuid] if uuid in uuids else [whole for whole in uuids if whole.startswith(uuid)]
    return Held(matches[0], index) if len(matches) == 1 else None
