"""What the server answers to a request."""

import hmac
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from otel_slurm.config import Server
from otel_slurm.export.authorization import authorization
from otel_slurm.export.prometheus import privacy
from otel_slurm.export.prometheus.page import Content, Page
from otel_slurm.support.errors import ConfigError

log = logging.getLogger(__name__)

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ACCEPTS_GZIP = re.compile(r"(?:^|,)\s*gzip\s*(?:,|$|;\s*q=(?!0(?:\.0*)?\s*(?:,|$)))", re.IGNORECASE)
_STATUS_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

# Gets the name of a cluster, or "" for all. Gives the status page, or None if there is no such cluster.
RenderStatus = Callable[[str], bytes | None]


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)


_NO_READING = Answer(503, b"there is no reading yet\n")


class Routes:
    def __init__(
        self, settings: Server, page: Page, is_healthy: Callable[[], bool], render_status: RenderStatus
    ) -> None:
        self._settings = settings
        self._page = page
        self._is_healthy = is_healthy
        self._render_status = render_status
        self._secret_is_unreadable = self._status_has_failed = False
        self._logged_refusal = ""

    def answer(self, method: str, target: str, headers: Mapping[str, str]) -> Answer:
        path, _, query = target.partition("?")
        content = self._page.content
        if method not in ("GET", "HEAD"):
            return Answer(501, b"only GET and HEAD are served\n")
        if path == "/healthz":
            return Answer(200, b"ok\n") if self._is_healthy() else Answer(503, b"readings have stopped\n")
        if path == "/readyz":
            return Answer(200, b"ok\n") if content else _NO_READING
        if path not in ("/", "/metrics"):
            return Answer(404, b"see /, /metrics, /healthz and /readyz\n")
        if not self._is_authorized(headers.get("Authorization", "")):
            challenge = f'{"Basic" if self._settings.username else "Bearer"} realm="otel-slurm"'
            return Answer(401, b"wrong or missing credentials\n", {"WWW-Authenticate": challenge})
        if refusal := self._refusal(content):
            return refusal
        if path == "/":
            status = self._status(dict(parse_qsl(query)).get("cluster", ""))
            return self._refusal(self._page.content) or status  # it may show a reading that came meanwhile
        if content is None:
            return _NO_READING
        if _ACCEPTS_GZIP.search(headers.get("Accept-Encoding", "")):
            return Answer(200, content.gzipped, {"Content-Type": _METRICS_TYPE, "Content-Encoding": "gzip"})
        return Answer(200, content.plain, {"Content-Type": _METRICS_TYPE})

    def _status(self, cluster: str) -> Answer:
        try:
            html = self._render_status(cluster)
        except Exception:
            if not self._status_has_failed:  # or any client could fill the log
                log.exception("the status page failed; please report this")
            self._status_has_failed = True
            return Answer(500, b"the status page failed, and the log says why; /metrics is not affected\n")
        return Answer(200, html, _STATUS_HEADERS) if html else Answer(404, b"there is no such cluster\n")

    def _refusal(self, content: Content | None) -> Answer | None:
        if not (content and content.private_data and privacy.heeds_private_data(self._settings)):
            return None
        refusal = f"{privacy.refusal(content.private_data)}; {privacy.REMEDY}"
        if refusal != self._logged_refusal:
            log.warning("%s", refusal)
            self._logged_refusal = refusal
        return Answer(403, f"{refusal}\n".encode())

    def _is_authorized(self, header: str) -> bool:
        try:
            expected = authorization(self._settings)
        except ConfigError as error:
            if not self._secret_is_unreadable:  # or any client could fill the log
                log.error("refusing scrapes: %s", error)
            self._secret_is_unreadable = True
            return False
        self._secret_is_unreadable = False
        scheme, _, given = header.partition(" ")
        return expected is None or hmac.compare_digest(
            f"{scheme.title()} {given}".encode(), expected.encode()
        )
