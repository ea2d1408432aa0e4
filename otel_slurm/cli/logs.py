"""The log: one line an event on standard error, with no secret and no control character."""

import logging
import os

from otel_slurm.support.text import printable, redact

LEVELS = ("debug", "info", "warning", "warn", "error")


class _SafeFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(redact(super().formatMessage(record)))

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))  # a traceback too


def standard_level() -> str:
    """Other programs read OTEL_LOG_LEVEL too, so a level that we lack is no error."""
    level = os.environ.get("OTEL_LOG_LEVEL", "").strip().lower()
    return level if level in LEVELS else "info"


def start_logging(level: str, with_times: bool) -> None:
    handler = logging.StreamHandler()
    layout = f"{'%(asctime)s ' if with_times else ''}%(levelname)s %(message)s"
    handler.setFormatter(_SafeFormatter(layout, "%Y-%m-%dT%H:%M:%S%z"))
    # Libraries stay at warning: at debug level they print what they send.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("otel_slurm").setLevel(level.upper())
