"""The transport of the REST source: one GET with the token, within a deadline and a size limit."""

import io
from urllib.parse import quote

import requests
import requests_unixsocket

from otel_slurm.config import Rest
from otel_slurm.errors import SourceError
from otel_slurm.http import check_tls_files, new_session, root_cause
from otel_slurm.slurm.rest.replies import AuthError
from otel_slurm.slurm.rest.token import Token, claims, expires_within
from otel_slurm.slurm.source import Query, Reply, TimedOut, TooLarge

_MAY_BE_THE_TOKEN = (401, 403, 500, 511)


class RestClient:
    def __init__(self, settings: Rest, max_bytes: int) -> None:
        check_tls_files(settings.ca_file)
        self._settings = settings
        self._max_bytes = max_bytes
        self._token = Token(settings)
        self._base = settings.url.rstrip("/")
        if settings.url.startswith("unix:"):
            self._base = "http+unix://" + quote(settings.url.removeprefix("unix:"), safe="")

    def ask(self, name: str, request: tuple[str, ...], query: Query) -> Reply:
        token = self._token.get(query)
        reply = self._get(request[0], token, query)
        if reply.status in _MAY_BE_THE_TOKEN:
            self._token.distrust(token)
            if (renewed := self._token.get(query)) != token:
                return self._get(request[0], renewed, query)
            if expires_within(token, 0):
                raise AuthError(f"its expiry time has passed, and slurmrestd answered {reply.status}")
        return reply

    def close(self) -> None:
        self._token.close()

    def _get(self, path: str, token: str, query: Query) -> Reply:
        headers = {"X-SLURM-USER-TOKEN": token, "Accept": "application/json"}
        user = self._settings.user or claims(token).get("sun")  # 22.05 insists on a name
        if isinstance(user, str) and user.isascii() and user.isprintable():
            headers["X-SLURM-USER-NAME"] = user
        what = f"slurmrestd ({path.partition('?')[0]})"
        if (timeout := query.remaining()) <= 0:
            raise TimedOut(what, query)
        # A session for each request: sources run side by side, and slurmrestd drops idle connections.
        with new_session(self._settings.ca_file) as session:
            session.mount("http+unix://", requests_unixsocket.UnixAdapter(timeout))
            try:
                # A redirect would carry the token to another host.
                with session.get(
                    self._base + path, headers=headers, timeout=timeout, stream=True, allow_redirects=False
                ) as response:
                    return Reply((path,), response.status_code, self._body(response, what, query))
            except (requests.RequestException, OSError) as error:
                if query.remaining() <= 0.05:
                    raise TimedOut(what, query) from None
                raise SourceError(
                    f"cannot reach slurmrestd at {self._settings.url}: {root_cause(error)}"
                ) from None

    def _body(self, response: requests.Response, what: str, query: Query) -> bytes:
        length = response.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) > self._max_bytes:
            raise TooLarge(what, self._max_bytes)
        body = io.BytesIO()
        for chunk in response.iter_content(65536):
            body.write(chunk)
            if body.tell() > self._max_bytes:
                raise TooLarge(what, self._max_bytes)
            if query.remaining() <= 0:
                raise TimedOut(what, query)
        return body.getvalue()
