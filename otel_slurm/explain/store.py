"""Asks a Prometheus for what the node agents measured of a run."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import requests
from msgspec import Struct

from otel_slurm.config.schema import Prometheus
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


class _Window(NamedTuple):
    """When one run's series were written."""

    job_id: int
    start: int
    end: int


class GpuTime(NamedTuple):
    node: str
    uuid: str
    busy: float
    measured: float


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

    def gpu_times(self, job_id: int, start: int, end: int) -> list[GpuTime]:
        window = _Window(job_id, start, end)
        busy, measured = self._totals(_BUSY, window), self._totals(_MEASURED, window)
        return [GpuTime(*gpu, busy[gpu], measured[gpu]) for gpu in sorted(busy) if measured.get(gpu)]

    def peak_memory(self, job_id: int, start: int, end: int) -> int | None:
        """That of the fullest node, without cache."""
        window = _Window(job_id, start, end)
        found = self._query(f"max_over_time({_samples(_MEMORY, window)})", window)
        return max((int(series.value[1]) for series in found), default=None)

    def _totals(self, counter: str, window: _Window) -> Mapping[tuple[str, str], float]:
        """A counter starts at 0 with the run, and again when its agent restarts."""
        samples = _samples(counter, window)
        total = f"(increase({samples}) and resets({samples}) > 0) or max_over_time({samples})"
        found = self._query(f"max by (cluster, node, gpu_uuid) ({total})", window)
        return {(s.metric.get("node", ""), s.metric.get("gpu_uuid", "")): s.value[1] for s in found}

    def _query(self, expression: str, window: _Window) -> list[_Series]:
        body = self._get({"query": expression, "time": str(window.end)})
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

    def _get(self, parameters: dict[str, str]) -> bytes:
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
                answer = session.get(
                    url, params=parameters, headers=headers, timeout=settings.timeout, stream=True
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


def _samples(name: str, window: _Window) -> str:
    return f'{name}{{job_id="{window.job_id:d}"}}[{max(1, window.end - window.start):d}s]'
