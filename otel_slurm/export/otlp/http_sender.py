"""OTLP over HTTP."""

import email.utils
import gzip
import time

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from otel_slurm.config import Destination
from otel_slurm.export.authorization import request_headers
from otel_slurm.export.otlp import sender
from otel_slurm.export.otlp.sender import DestinationFault, Outcome, Rejected, Retryable
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.support.http import DeadlineAdapter, new_session, read_body, root_cause
from otel_slurm.support.text import one_line

_RETRYABLE = (429, 502, 503, 504)
_ABOUT_THE_DATA = (400, 409, 413, 422)
_PROTOBUF = ("application/x-protobuf", "application/protobuf")
_PLAIN_TO_TLS = b"HTTP request to an HTTPS server"  # from a Collector or Mimir, for a wrong http://
_HINTS = {
    401: sender.WRONG_CREDENTIALS,
    403: sender.WRONG_CREDENTIALS,
    404: "check the endpoint, which is a base URL without the path of a signal, and what it takes",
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
        self._connection = DeadlineAdapter(destination.timeout)
        self._connection.stop_clock()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, self._connection)
        if destination.cert_file and destination.key_file:
            self._session.cert = (destination.cert_file, destination.key_file)
        proxy = destination.proxy
        self._session.proxies = {"all": proxy} if proxy else requests.utils.get_environ_proxies(self._url)

    def send(self, gzipped: bytes) -> Outcome:
        self._connection.start_clock()
        try:
            with self._post(gzipped) as response:
                return _outcome(response, self._body(response), self._signal)
        except (requests.RequestException, OSError) as error:
            if self._connection.hung_up or isinstance(error, requests.Timeout):
                return Retryable(f"{self._url} timed out: no whole answer in {self._destination.timeout:g} s")
            return Retryable(f"cannot reach {self._url}: {root_cause(error)}")
        finally:
            self._connection.stop_clock()

    def close(self) -> None:
        self._connection.close()

    def _post(self, gzipped: bytes) -> requests.Response:
        headers = request_headers(self._destination) | {"content-type": "application/x-protobuf"}
        compress = self._destination.compression == "gzip"
        return self._session.post(
            self._url,
            data=gzipped if compress else gzip.decompress(gzipped),
            headers=headers | ({"content-encoding": "gzip"} if compress else {}),
            timeout=self._destination.timeout,
            stream=True,
        )

    def _body(self, response: requests.Response) -> bytes | None:
        try:
            body = read_body(response, sender.LONGEST_ANSWER)
            if self._connection.hung_up:  # headers, or a body without a length, end quietly when we hang up
                raise requests.Timeout
        except (requests.RequestException, OSError):
            if response.status_code < 300:
                raise
            return None  # a failure's status alone settles whether the request may be sent again
        return body


def _outcome(response: requests.Response, whole_body: bytes | None, signal: Signal) -> Outcome:
    status, body = response.status_code, whole_body or b""
    content_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if 200 <= status < 300:
        return _success(body, content_type, signal)
    if 300 <= status < 400:
        target = one_line(response.headers.get("Location", "").partition("?")[0])
        return DestinationFault(
            f"HTTP {status} redirects to {target or 'nowhere'}; set the endpoint to the final URL",
            str(status),
        )
    reason = f"HTTP {status}: {_explanation(body, content_type) or one_line(response.reason or '')}"
    if status in _RETRYABLE:
        return Retryable(reason, _retry_after(response.headers.get("Retry-After", "")))
    if status in _HINTS:
        reason += f"; {_HINTS[status]}"
    # A TLS port says so to plain HTTP and hangs up, sometimes before its words can be read.
    is_from_a_tls_port = whole_body is None or _PLAIN_TO_TLS in body
    is_from_a_web_server = status == 400 and (content_type == "text/html" or is_from_a_tls_port)
    if status in _ABOUT_THE_DATA and not is_from_a_web_server:
        return Rejected(reason)
    return DestinationFault(reason, str(status))


def _success(body: bytes, content_type: str, signal: Signal) -> Outcome:
    """A login page in front of the destination answers 200 too."""
    if len(body) > sender.LONGEST_ANSWER and content_type != "text/html":
        return Rejected("the answer is too long to read, so what was accepted is unknown")
    if not body or content_type in _PROTOBUF:
        return sender.read_response(body, signal)
    try:
        response = json_format.Parse(body, signal.response_type(), ignore_unknown_fields=True)
    except (json_format.ParseError, ValueError):
        return sender.not_otlp(body)
    return sender.outcome_of(response, signal)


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
