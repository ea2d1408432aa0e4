"""What the /metrics server answers to a request."""

import hmac
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from otel_slurm.config import Server
from otel_slurm.export.authorization import authorization
from otel_slurm.export.prometheus import privacy
from otel_slurm.export.prometheus.page import Page
from otel_slurm.support.errors import ConfigError

log = logging.getLogger(__name__)

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ACCEPTS_GZIP = re.compile(r"(?:^|,)\s*gzip\s*(?:,|$|;\s*q=(?!0(?:\.0*)?\s*(?:,|$)))", re.IGNORECASE)


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)


class Routes:
    def __init__(self, settings: Server, page: Page, is_healthy: Callable[[], bool]) -> None:
        self._settings = settings
        self._page = page
        self._is_healthy = is_healthy
        self._secret_is_unreadable = False
        self._logged_refusal = ""

    def answer(self, method: str, target: str, headers: Mapping[str, str]) -> Answer:
        path, content = target.partition("?")[0], self._page.content
        if method not in ("GET", "HEAD"):
            return Answer(501, b"only GET and HEAD are served\n")
        if path == "/healthz":
            return Answer(200, b"ok\n") if self._is_healthy() else Answer(503, b"readings have stopped\n")
        if path not in ("/metrics", "/readyz"):
            return Answer(404, b"see /metrics, /healthz and /readyz\n")
        if path == "/metrics" and not self._is_authorized(headers.get("Authorization", "")):
            challenge = f'{"Basic" if self._settings.username else "Bearer"} realm="otel-slurm"'
            return Answer(401, b"wrong or missing credentials\n", {"WWW-Authenticate": challenge})
        if content is None:
            return Answer(503, b"there is no reading yet\n")
        if path == "/readyz":
            return Answer(200, b"ok\n")
        if content.private_data and privacy.heeds_private_data(self._settings):
            return self._refuse(content.private_data)
        if _ACCEPTS_GZIP.search(headers.get("Accept-Encoding", "")):
            return Answer(200, content.gzipped, {"Content-Type": _METRICS_TYPE, "Content-Encoding": "gzip"})
        return Answer(200, content.plain, {"Content-Type": _METRICS_TYPE})

    def _refuse(self, private_data: frozenset[str]) -> Answer:
        refusal = f"{privacy.refusal(private_data)}; {privacy.REMEDY}"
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
