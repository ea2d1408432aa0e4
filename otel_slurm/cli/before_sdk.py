"""Imported before the SDK's tracing, which the OTLP encoder loads although the agent makes no spans."""

import os

# The SDK reads this while it is imported, and raises if it is not a number.
os.environ.pop("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", None)
