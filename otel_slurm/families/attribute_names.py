"""Keeps a site's own attributes apart from the agent's."""

import re
from collections.abc import Iterable

from otel_slurm.config import Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.family import Family
from otel_slurm.events.declarations import EVENTS, OF_EVERY_EVENT
from otel_slurm.support.errors import ConfigError

_OF_EVENTS = {*OF_EVERY_EVENT, *(name for event in EVENTS for name in event.attributes)}
_OF_NODE_MODE = "gpu_uuid gpu_index"
# Prometheus and the backends that take OTLP put these on every series themselves.
_OF_BACKENDS = """
    le job instance service_name service_namespace service_instance_id service_version
    otel_scope_name otel_scope_version otel_scope_schema_url
"""


def check_attribute_names(config: Config, families: Iterable[Family]) -> None:
    """Refuses a site's attribute that clashes with one of the agent's, or with another of the site's.

    Families that are off count too, so that turning one on never breaks the settings.
    """
    declared = {name for family in families for metric in family.metrics for name in metric.attributes}
    ours = {"cluster", *map(_as_label, declared), *_OF_EVENTS, *f"{_OF_NODE_MODE} {_OF_BACKENDS}".split()}
    for cluster in config.clusters:
        settings = ClusterSettings(config, cluster)
        constant = [("attributes", name) for name in settings.attributes]
        # Each of these lists stands on one series.
        for names in (
            constant + [("account_attributes", name) for name in settings.account_attributes],
            constant + [("node_attributes", name) for name in settings.node_attributes],
        ):
            taken: dict[str, str] = {}
            for table, name in names:
                key, label = f"{table}.{name}", _as_label(name)
                if label in ours:
                    raise ConfigError(f"{key} clashes with the agent's own {label!r}; choose another name")
                if label in taken:
                    raise ConfigError(f"{key} clashes with {taken[label]}: both are the label {label!r}")
                taken[label] = key


def _as_label(name: str) -> str:
    """The attribute's name as Prometheus spells it."""
    return re.sub(r"[._-]+", "_", name)
