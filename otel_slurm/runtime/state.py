"""Opens the agent's state: in `state_dir`, in the default directory, or nowhere."""

import logging
from typing import NamedTuple

from otel_slurm.config import Config
from otel_slurm.config.cautions import reads_slurm
from otel_slurm.model.snapshot import Shortfall
from otel_slurm.state.clusters import ClusterTables
from otel_slurm.state.default_directory import open_default_state
from otel_slurm.state.file import StateFile
from otel_slurm.state.lock import UnusableDirectory

log = logging.getLogger(__name__)

LOST_WITHOUT_STATE = (
    "a restart sets the counters to 0, and loses what ended meanwhile and any unsent readings"
)


class AgentState(NamedTuple):
    file: StateFile | None = None
    clusters: ClusterTables | None = None
    shortfalls: tuple[Shortfall, ...] = ()  # why there is no file, if there should be one


def uses_default_directory(config: Config) -> bool:
    """Whether the state goes in the default directory.

    A recording has nothing to keep, and its queued readings must not reach a later agent's destination.
    """
    return config.state_dir is None and reads_slurm(config)


def open_state(config: Config, config_file: str | None) -> AgentState:
    if config.state_dir:
        file = StateFile(config.state_dir)
    elif uses_default_directory(config):
        try:
            file = open_default_state(config, config_file)
        except UnusableDirectory as error:
            remedy = f"{error.problem}, so {LOST_WITHOUT_STATE}; {error.remedy}"
            return AgentState(shortfalls=(Shortfall("state", "not_kept", remedy),))
    else:
        return AgentState()
    log.info("keeping the state in %s", file.path)
    return AgentState(file, ClusterTables(file))
