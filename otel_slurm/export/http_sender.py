"""OTLP over HTTP."""

import email.utils
import gzip
import time

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse

from otel_slurm.config import Destination
from otel_slurm.export import sender
from otel_slurm.export.sender import Away, Outcome, Refused
from otel_slurm.http import new_session, root_cause
from otel_slurm.text import one_line

_RETRYABLE = (408, 429, 502, 503, 504)
_LONGEST_ANSWER = 65536
_HINTS = {
    401: sender.WRONG_CREDENTIALS,
    403: sender.WRONG_CREDENTIALS,
    404: "check the endpoint, which is a base URL without /v1/metrics",
    413: "lower batch_size",
}


class HttpSender:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._url = destination.endpoint
        if destination.metrics_path:
            self._url = (
                self._url.rstrip("/").removesuffix(destination.metrics_path) + destination.metrics_path
            )
        self._session = new_session(destination.ca_file)
        if destination.cert_file and destination.key_file:
            self._session.cert = (destination.cert_file, destination.key_file)
        proxy = destination.proxy
        self._session.proxies = {"all": proxy} if proxy else requests.utils.get_environ_proxies(self._url)

    def send(self, gzipped: bytes) -> Outcome:
        headers = sender.request_headers(self._destination) | {"content-type": "application/x-protobuf"}
        compress = self._destination.compression == "gzip"
        try:
            with self._session.post(
                self._url,
                data=gzipped if compress else gzip.decompress(gzipped),
                headers=headers | ({"content-encoding": "gzip"} if compress else {}),
                timeout=self._destination.timeout,
                allow_redirects=False,
                stream=True,
            ) as response:
                return _outcome(response, _answer(response))
        except (requests.RequestException, OSError) as error:
            return Away(f"cannot reach {self._url}: {root_cause(error)}")


def _answer(response: requests.Response) -> bytes:
    body = b""
    for chunk in response.iter_content(_LONGEST_ANSWER):
        body += chunk
        if len(body) >= _LONGEST_ANSWER:
            break
    return body


def _outcome(response: requests.Response, body: bytes) -> Outcome:
    status, content_type = response.status_code, response.headers.get("Content-Type", "")
    if 200 <= status < 300:
        if "json" in content_type and body:
            return _json_outcome(body)
        return sender.read_response(body) if "protobuf" in content_type or not body else sender.not_otlp(body)
    if 300 <= status < 400:
        target = one_line(response.headers.get("Location", "").partition("?")[0])
        return Refused(f"HTTP {status} redirects to {target or 'nowhere'}; set the endpoint to the final URL")
    reason = f"HTTP {status}: {_explanation(body, content_type) or one_line(response.reason or '')}"
    if status in _RETRYABLE:
        return Away(reason, _retry_after(response.headers.get("Retry-After", "")))
    return Refused(f"{reason}; {_HINTS[status]}" if status in _HINTS else reason)


def _json_outcome(body: bytes) -> Outcome:
    try:
        partial = json_format.Parse(body, ExportMetricsServiceResponse()).partial_success
    except (json_format.ParseError, ValueError):
        return sender.not_otlp(body)
    return sender.partial_outcome(partial.rejected_data_points, partial.error_message)


def _explanation(body: bytes, content_type: str) -> str:
    try:
        return one_line(Status.FromString(body).message if "protobuf" in content_type else body)
    except DecodeError:
        return one_line(body)


def _retry_after(header: str) -> float | None:
    if header.strip().isdecimal():
        return float(header)
    date = email.utils.parsedate_tz(header)
    try:
        return email.utils.mktime_tz(date) - time.time() if date else None
    except (ValueError, OverflowError):
        return None
