"""The names that each tool publishes."""

from pathlib import Path

_HISTOGRAMS = ("armada_job_queued_seconds", "armada_job_run_time_seconds")


def metric_names(profile):
    return Path(__file__).with_name(f"{profile}.txt").read_text().split()


def series_names(profile):
    """As on the page, where a histogram has three names."""
    return {
        name + part
        for name in metric_names(profile)
        for part in (("_bucket", "_sum", "_count") if name in _HISTOGRAMS else ("",))
    }
