"""The OpenTelemetry metrics agent for Slurm clusters. docs/guides/library.md describes this API."""

from typing import TYPE_CHECKING

from otel_slurm.config import Cluster, Config, Rest, load_config
from otel_slurm.support.errors import AgentError, ConfigError
from otel_slurm.version import __version__

if TYPE_CHECKING:
    from otel_slurm.runtime.library import Instrumentation, instrument, views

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

if not TYPE_CHECKING:  # or a type checker would take any misspelled name for one of these

    def __getattr__(name: str) -> object:
        """Loads the library on its first use, so that the commands do not wait for the SDK."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from otel_slurm.runtime import library

        return getattr(library, name)
