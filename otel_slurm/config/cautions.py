"""Settings that the agent does not follow as they are written, and says so."""

from typing import NamedTuple

from otel_slurm.config.schema import Config, changed
from otel_slurm.support.errors import ConfigError

SHORTEST_INTERVAL = 1  # seconds between two readings of a real cluster
_SHORTEST_REPLAY_INTERVAL = 0.001


class Caution(NamedTuple):
    problem: str
    remedy: str
    fails_check: bool = False

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


def reads_slurm(config: Config) -> bool:
    return any(not cluster.replay for cluster in config.clusters)


def at_safe_pace(config: Config, variable: str | None = None) -> tuple[Config, list[Caution]]:
    """Holds the interval to what slurmctld can bear. `variable` is the one that gave it, in milliseconds."""
    if config.interval >= SHORTEST_INTERVAL:
        return config, []
    if variable:
        problem = f"{variable} is in milliseconds, so it asks for a reading every {config.interval:g} s"
        remedy = "write 60000 for a minute"
    else:
        problem = f"interval is in seconds, so it asks for a reading every {config.interval:g} s"
        remedy = "write 60 for a minute"
    if not reads_slurm(config):
        if config.interval < _SHORTEST_REPLAY_INTERVAL:
            raise ConfigError(f"{problem}; {remedy}")
        return config, [Caution(problem, remedy)] if variable else []
    caution = Caution(f"{problem}, but Slurm is read at most once a second", remedy, fails_check=True)
    return changed(config, interval=SHORTEST_INTERVAL), [caution]
