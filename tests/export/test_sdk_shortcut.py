"""The agent's shortcut for text attributes changes nothing that the SDK reports."""

import contextlib
from dataclasses import make_dataclass
from unittest.mock import Mock, patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.metrics import Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics._internal import _view_instrument_match as matching
from opentelemetry.sdk.metrics._internal import instrument, measurement
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from otel_slurm.support.private_api import LibraryChanged, shortcut_text_attributes


@contextlib.contextmanager
def shortcut():
    """Gives the two functions of the SDK that it bypasses, and undoes it afterwards."""
    clean, make_key = Mock(wraps=measurement._clean_attribute_value), Mock(wraps=matching._hash_attributes)
    with (
        patch.object(measurement, "_clean_attribute_value", clean),
        patch.object(matching, "_hash_attributes", make_key),
        patch.object(instrument, "Measurement", instrument.Measurement),
    ):
        shortcut_text_attributes()
        yield clean, make_key


def collected(readings):
    """For each list of attribute sets, the points of a gauge that observes them."""
    reader, observations, points = InMemoryMetricReader(), [], []
    meter = MeterProvider([reader], shutdown_on_exit=False).get_meter("test")
    meter.create_observable_gauge("jobs", [lambda options: observations])
    for reading in readings:
        observations[:] = [Observation(value, attributes) for value, attributes in enumerate(reading)]
        [scope] = (
            s for s in reader.get_metrics_data().resource_metrics[0].scope_metrics if s.scope.name == "test"
        )
        points.append([(repr(point.attributes), point.value) for point in scope.metrics[0].data.data_points])
    return points


# Names and values overlap, and so do values that Python holds equal.
values = st.sampled_from(["", "a", "b", "ab", "pool", "queue", "1", 1, 1.0, True, b"a", ["a"], None])
attribute_sets = st.dictionaries(st.sampled_from(["a", "pool", "queue"]), values).map(
    lambda attributes: dict(sorted(attributes.items()))
)


@given(st.lists(st.lists(attribute_sets, min_size=1, max_size=8), min_size=1, max_size=3))
def test_the_points_are_those_of_the_plain_sdk(readings):
    expected = collected(readings)
    with shortcut():
        assert collected(readings) == expected


def test_the_sdk_takes_the_shortcut_for_text_and_for_nothing_else():
    """If this fails for a new SDK, the shortcut may no longer be needed."""
    with shortcut() as (clean, make_key):
        collected([[{"queue": "physics"}]])
        collected([[{"queue": 7}]])
    for bypassed in (clean, make_key):
        given_to_it = [call.args[0] for call in bypassed.call_args_list]
        assert {"queue": 7} in given_to_it
        assert {"queue": "physics"} not in given_to_it


def test_an_sdk_without_these_functions_is_named(monkeypatch):
    monkeypatch.delattr(matching, "_hash_attributes")
    with pytest.raises(LibraryChanged, match="opentelemetry-sdk"):
        shortcut_text_attributes()


def test_an_sdk_whose_measurements_have_another_field_is_named(monkeypatch):
    wider = make_dataclass("Measurement", [("unit", str, "")], bases=(measurement.Measurement,), frozen=True)
    monkeypatch.setattr(measurement, "Measurement", wider)
    with pytest.raises(LibraryChanged, match="other fields"):
        shortcut_text_attributes()
