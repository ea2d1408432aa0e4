"""What a ping that timed out says about the controllers."""

from collections.abc import Sequence

from otel_slurm.model.scheduler import Controller
from otel_slurm.model.snapshot import SourceName
from otel_slurm.slurm.backend import PollContext

_ANSWERED_BY_CONTROLLER: tuple[SourceName, ...] = ("diag", "nodes", "jobs")


def controller_answered(poll: PollContext) -> bool:
    """A ping waits for every controller, so a frozen backup delays it although the primary is well."""
    return any(poll.wait_for(source) is not None for source in _ANSWERED_BY_CONTROLLER)


def all_down(last_seen: Sequence[Controller]) -> list[Controller]:
    """The controllers that were last seen, each as down.

    Only a ping names the controllers, and there may never have been one.
    """
    down = [Controller(controller.host, controller.mode, False, None) for controller in last_seen]
    return down or [Controller("unknown", "primary", False, None)]
