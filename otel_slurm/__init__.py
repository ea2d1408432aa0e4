"""The OpenTelemetry metrics agent for Slurm clusters. docs/develop.md describes this API."""

from otel_slurm.config import Cluster, Config, Rest, load_config
from otel_slurm.runtime.library import Instrumentation, instrument, views
from otel_slurm.support.errors import AgentError, ConfigError
from otel_slurm.version import __version__

__all__ = [
    "AgentError",
    "Cluster",
    "Config",
    "ConfigError",
    "Instrumentation",
    "Rest",
    "__version__",
    "instrument",
    "load_config",
    "views",
]
