"""OTLP over HTTP."""

import email.utils
import gzip
import time

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from otel_slurm.config import Destination
from otel_slurm.export.otlp import sender
from otel_slurm.export.otlp.sender import Outcome, Rejected, Retryable
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.support.http import new_session, read_body, root_cause
from otel_slurm.support.text import one_line

_RETRYABLE = (408, 429, 502, 503, 504)
_PROTOBUF = ("application/x-protobuf", "application/protobuf")
_LONGEST_ANSWER = 65536
_HINTS = {
    401: sender.WRONG_CREDENTIALS,
    403: sender.WRONG_CREDENTIALS,
    404: "check the endpoint, which is a base URL without the path of a signal",
    413: "lower batch_size",
}


class HttpSender:
    def __init__(self, destination: Destination, signal: Signal) -> None:
        self._destination = destination
        self._signal = signal
        path = signal.http_path(destination)
        self._url = (
            destination.endpoint.rstrip("/").removesuffix(path) + path if path else destination.endpoint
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
                return _outcome(response, read_body(response, _LONGEST_ANSWER), self._signal)
        except (requests.RequestException, OSError) as error:
            return Retryable(f"cannot reach {self._url}: {root_cause(error)}")


def _outcome(response: requests.Response, body: bytes, signal: Signal) -> Outcome:
    status = response.status_code
    content_type = response.headers.get("Content-Type", "").partition(";")[0].strip()
    if 200 <= status < 300:
        return _success(body, content_type, signal)
    if 300 <= status < 400:
        target = one_line(response.headers.get("Location", "").partition("?")[0])
        return Rejected(
            f"HTTP {status} redirects to {target or 'nowhere'}; set the endpoint to the final URL"
        )
    reason = f"HTTP {status}: {_explanation(body, content_type) or one_line(response.reason or '')}"
    if status in _RETRYABLE:
        return Retryable(reason, _retry_after(response.headers.get("Retry-After", "")))
    return Rejected(f"{reason}; {_HINTS[status]}" if status in _HINTS else reason)


def _success(body: bytes, content_type: str, signal: Signal) -> Outcome:
    """A login page in front of the destination answers 200 too."""
    if not body or content_type in _PROTOBUF:
        return sender.read_response(body, signal)
    try:
        return sender.outcome_of(json_format.Parse(body, signal.response_type()), signal)
    except (json_format.ParseError, ValueError):
        return sender.not_otlp(body)


def _explanation(body: bytes, content_type: str) -> str:
    try:
        return one_line(Status.FromString(body).message if content_type in _PROTOBUF else body)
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
