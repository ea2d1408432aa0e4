"""Every use of another library's private API. Each raises if the library no longer behaves as expected.

pyproject.toml caps the versions of these libraries.
"""

import socket
from collections.abc import Callable
from dataclasses import fields
from importlib import import_module
from typing import Any

from msgspec import Struct
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, MetricsData
from opentelemetry.sdk.metrics.view import View
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry, Metric


class LibraryChanged(RuntimeError):
    def __init__(self, library: str, detail: str) -> None:
        super().__init__(f"this version of {library} does not work with otel-slurm: {detail}")


def _private(owner: object, name: str, library: str) -> Any:
    if not hasattr(owner, name):
        raise LibraryChanged(library, f"it has no {name}")
    return getattr(owner, name)


class OnDemandReader(MetricReader):
    """A reader that collects when it is asked. The SDK hands over its data through a private hook."""

    _collected: MetricsData | None = None

    def take(self, timeout_millis: float) -> MetricsData | None:
        self.collect(timeout_millis)
        collected, self._collected = self._collected, None
        return collected

    def shutdown(self, timeout_millis: float = 0, **kwargs: Any) -> None:
        pass

    # The hook is abstract, so the SDK refuses to make this reader if it is ever renamed.
    def _receive_metrics(self, metrics_data: MetricsData, timeout_millis: float = 0, **kwargs: Any) -> None:
        self._collected = metrics_data


class FallbackView(View):
    """A view for the instruments that no other view of their provider selects.

    The SDK makes a stream for every view that matches, so an ordinary one would undo a view that drops.
    """

    LIBRARY = "opentelemetry-sdk"

    def _match(self, instrument: Any) -> bool:
        if not super()._match(instrument):
            return False
        consumer = _private(instrument, "_measurement_consumer", self.LIBRARY)
        views = _private(consumer, "_sdk_config", self.LIBRARY).views
        return not any(view._match(instrument) for view in views if not isinstance(view, FallbackView))


class PrometheusTranslator:
    """The official Prometheus reader, fed with data that another reader has collected."""

    LIBRARY = "opentelemetry-exporter-prometheus"

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        reader = PrometheusMetricReader(scope_info_enabled=False, registry=self._registry)
        # The reader works only as part of a provider. This one has no instruments, so it adds nothing.
        MeterProvider([reader], Resource.get_empty(), AlwaysOffExemplarFilter(), shutdown_on_exit=False)
        self._receive = _private(reader, "_receive_metrics", self.LIBRARY)

    def translate(self, data: MetricsData) -> tuple[Metric, Metric]:
        """target_info, and the one metric in `data`."""
        self._receive(data)
        families = list(self._registry.collect())
        if len(families) != 2 or families[0].name != "target":
            raise LibraryChanged(self.LIBRARY, f"one metric became {[family.name for family in families]}")
        return families[0], families[1]


class _TextMeasurement(Struct, gc=False):
    """The fields of the SDK's Measurement, which is slow to make."""

    value: float
    time_unix_nano: int
    instrument: Any
    context: Any
    attributes: Any


def shortcut_text_attributes() -> None:
    """Has every MeterProvider of the process take attributes that are all text as they are.

    The SDK copies them value by value at each collection, and keeps a key of nested tuples for each series.
    That is half of its time and of its memory. The same attributes must now always come in the same order.
    """
    library = "opentelemetry-sdk"
    measuring: Any = import_module("opentelemetry.sdk.metrics._internal.instrument")
    matching: Any = import_module("opentelemetry.sdk.metrics._internal._view_instrument_match")
    _private(measuring, "Measurement", library)
    measurement = import_module("opentelemetry.sdk.metrics._internal.measurement").Measurement
    if tuple(field.name for field in fields(measurement)) != _TextMeasurement.__struct_fields__:
        raise LibraryChanged(library, "its Measurement has other fields")
    make_key = _private(matching, "_hash_attributes", library)

    def is_all_text(attributes: Any) -> bool:
        try:
            return bool("".join(attributes.values()))
        except (AttributeError, TypeError):
            return False

    def quick_measurement(
        value: float, time_unix_nano: int, instrument: Any, context: Any, attributes: Any = None
    ) -> Any:
        kind = _TextMeasurement if is_all_text(attributes) else measurement
        return kind(value, time_unix_nano, instrument, context, attributes)

    def quick_key(attributes: Any) -> Any:
        return (*attributes, *attributes.values()) if is_all_text(attributes) else make_key(attributes)

    measuring.Measurement, matching._hash_attributes = quick_measurement, quick_key


def intercept_sockets(pool: Any, intercept: Callable[[Callable[[], socket.socket]], socket.socket]) -> None:
    """Has a urllib3 pool get its sockets from `intercept`, which is given the usual way to open one."""
    open_socket = _private(pool.ConnectionCls, "_new_conn", "urllib3")

    def new_conn(connection: Any) -> socket.socket:
        return intercept(lambda: open_socket(connection))

    pool.ConnectionCls = type("InterceptedConnection", (pool.ConnectionCls,), {"_new_conn": new_conn})
