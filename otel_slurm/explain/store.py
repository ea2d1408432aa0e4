"""Asks a Prometheus for what the node agents measured of runs."""

from collections.abc import Mapping, Sequence

import msgspec
import requests
from msgspec import Struct

from otel_slurm.config.schema import Prometheus
from otel_slurm.explain.measured import GpuTime, Window
from otel_slurm.export.authorization import request_headers
from otel_slurm.support.errors import ConfigError, SourceError
from otel_slurm.support.http import DeadlineAdapter, new_session, read_body, root_cause
from otel_slurm.support.text import one_line
from otel_slurm.support.tls import check_tls_files
from otel_slurm.support.units import MIB

_BUSY = "slurm_node_job_gpu_busy_time_seconds_total"
_MEASURED = "slurm_node_job_gpu_measured_time_seconds_total"
_MEMORY = "slurm_node_job_memory_usage_peak_bytes"
_LONGEST_ANSWER = 16 * MIB


class _Series(Struct):
    metric: dict[str, str]
    value: tuple[float, float]


class _Data(Struct):
    result: list[_Series]


class _Answer(Struct):
    data: _Data


class PrometheusStore:
    """Each query raises SourceError. Only numbers go into a query; names are compared here."""

    def __init__(self, settings: Prometheus, cluster: str | None) -> None:
        self._settings = settings
        self._cluster = cluster

    def gpu_times(self, windows: Sequence[Window]) -> dict[int, list[GpuTime]]:
        """By job id, of which each window must have its own."""
        busy, measured = self._totals(_BUSY, windows), self._totals(_MEASURED, windows)
        times: dict[int, list[GpuTime]] = {}
        for gpu in sorted(busy):
            if measured.get(gpu):
                times.setdefault(gpu[0], []).append(GpuTime(*gpu[1:], busy[gpu], measured[gpu]))
        return times

    def peak_memory(self, windows: Sequence[Window]) -> dict[int, int]:
        """That of each job's fullest node, without cache."""
        found = self._query("max by (cluster, job_id) (max_over_time({0}))", _MEMORY, windows)
        return {_job_id(series): int(series.value[1]) for series in found}

    def _totals(self, counter: str, windows: Sequence[Window]) -> Mapping[tuple[int, str, str], float]:
        """A counter starts at 0 with the run, and again when its agent restarts."""
        total = "(increase({0}) and resets({0}) > 0) or max_over_time({0})"
        found = self._query(f"max by (cluster, job_id, node, gpu_uuid) ({total})", counter, windows)
        return {
            (_job_id(s), s.metric.get("node", ""), s.metric.get("gpu_uuid", "")): s.value[1] for s in found
        }

    def _query(self, expression: str, metric: str, windows: Sequence[Window]) -> list[_Series]:
        """Asks for all windows at once. `expression` has {0} for the samples of one."""
        if not windows:
            return []
        latest = max(window.end for window in windows)
        query = " or ".join(expression.format(_samples(metric, window, latest)) for window in windows)
        body = self._send({"query": query, "time": str(latest)}, "GET" if len(windows) == 1 else "POST")
        try:
            found = msgspec.json.decode(body, type=_Answer, strict=False).data.result
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise SourceError(f"{self._settings.url} did not answer as Prometheus does") from None
        found = [series for series in found if 0 <= series.value[1] < 2**63]
        if self._cluster:
            return [s for s in found if s.metric.get("cluster", "").lower() == self._cluster.lower()]
        if len({series.metric.get("cluster") for series in found}) > 1:
            raise SourceError("several clusters had a job with this id; name yours with --cluster")
        return found

    def _send(self, parameters: dict[str, str], method: str) -> bytes:
        settings = self._settings
        url = settings.url.rstrip("/") + "/api/v1/query"
        try:
            headers = request_headers(settings)
            check_tls_files(settings.ca_file, settings.cert_file, settings.key_file)
        except ConfigError as error:  # an ordinary user may not be able to read the site's secret
            raise SourceError(str(error)) from None
        connection = DeadlineAdapter(settings.timeout)
        try:
            with new_session(settings.ca_file) as session:
                for scheme in ("http://", "https://"):
                    session.mount(scheme, connection)
                if settings.cert_file and settings.key_file:
                    session.cert = (settings.cert_file, settings.key_file)
                proxy = settings.proxy
                session.proxies = {"all": proxy} if proxy else requests.utils.get_environ_proxies(url)
                in_url, in_body = (parameters, None) if method == "GET" else (None, parameters)
                answer = session.request(
                    method, url, in_url, in_body, headers, timeout=settings.timeout, stream=True
                )
                body = read_body(answer, _LONGEST_ANSWER)
                if connection.hung_up:
                    raise requests.Timeout
        except (requests.RequestException, OSError) as error:
            if connection.hung_up or isinstance(error, requests.Timeout):
                raise SourceError(f"{settings.url} gave no answer within {settings.timeout:g} s") from None
            raise SourceError(f"cannot reach {settings.url}: {root_cause(error)}") from None
        if answer.status_code != requests.codes.ok:
            raise SourceError(f"{settings.url} answered HTTP {answer.status_code}: {one_line(body, 200)}")
        return body


def _samples(name: str, window: Window, now: int) -> str:
    offset = f" offset {now - window.end:d}s" if window.end < now else ""
    return f'{name}{{job_id="{window.job_id:d}"}}[{max(1, window.end - window.start):d}s]{offset}'


def _job_id(series: _Series) -> int:
    text = series.metric.get("job_id", "")
    return int(text) if text.isdecimal() else 0
