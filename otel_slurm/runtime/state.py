"""Opens the state directory, and says when it holds the history of other clusters than those configured."""

import logging

from otel_slurm.config import Config
from otel_slurm.state.file import StateFile

log = logging.getLogger(__name__)


def open_state(config: Config) -> StateFile | None:
    if not config.state_dir:
        return None
    state = StateFile(config.state_dir)
    log_unmatched_clusters(state, config)
    return state


def log_unmatched_clusters(state: StateFile, config: Config) -> None:
    saved = set(state.clusters())
    configured = {cluster.name or "" for cluster in config.clusters if not cluster.replay}
    for name in sorted(configured - saved):
        log.info("%s has no history of %s yet, so its counters start at 0", state.path, _described(name))
    for name in sorted(saved - configured):
        log.warning(
            "%s holds the history of %s, which is not read now; it is kept", state.path, _described(name)
        )


def _described(name: str) -> str:
    return f"the cluster {name}" if name else "the cluster without a name setting"
