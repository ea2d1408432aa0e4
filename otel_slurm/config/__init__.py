"""The settings: their shape, the file and the environment."""

from otel_slurm.config.file import load_config
from otel_slurm.config.schema import Cluster, Config, Destination, GrafanaCloud, Rest, Server

__all__ = ["Cluster", "Config", "Destination", "GrafanaCloud", "Rest", "Server", "load_config"]
