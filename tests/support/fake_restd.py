"""A slurmrestd on loopback that serves recorded replies, for faults that a real one will not show."""

import base64
import contextlib
import json
import re
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from otel_slurm.config import Cluster, Config, Rest
from otel_slurm.families.catalogue import choose_families, sources_of
from otel_slurm.model.runs import AccountingQuery
from otel_slurm.runtime.poller import Poller
from otel_slurm.slurm.connect import connect
from otel_slurm.slurm.recording.file import Recording
from tests.support.agent import RECORDINGS

_PATH = re.compile(r"/(slurm|slurmdb)/v0\.0\.(\d+)/([^?]*).*")
_CONTROLLER_TIME = re.compile(rb'("req_time":\s*(?:\{[^}]*"number":\s*)?)\d+')
_NAMES = {
    ("slurmdb", "jobs"): "accounting",
    ("slurm", "jobs/state/"): "job_states",
    ("slurm", "conf"): "config",
}


def made_up_token(seconds=3600, **claims):
    parts = ({"alg": "HS256"}, {"exp": int(time.time() + seconds), "sun": "root", **claims}, "a signature")
    return ".".join(base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") for p in parts)


def rest_reader(rest, sources=None, **settings):
    """A reader in the test's own process, of the default families' sources unless told otherwise."""
    config = Config(clusters=[Cluster(rest=rest)], **settings)
    wanted = sources or sources_of(choose_families(config))
    backend, _ = connect(config, config.clusters[0], user_names=False)
    poller = Poller(backend, wanted, config)
    poller.read = partial(poller.read, lambda now: AccountingQuery(int(now) - 60, int(now)))
    return poller


def errors(snapshot):
    return {source: status.error for source, status in snapshot.status.items() if status.error}


class FakeRestd(ThreadingHTTPServer):
    """`answers` maps a reply's name, or "*", to (status, body) or to a function that gets the request."""

    def __init__(self, folder, recording="26.05-v0.0.45"):
        super().__init__(("127.0.0.1", 0), _Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token_file = folder / f"token-{self.server_port}"
        self.token_file.write_text(made_up_token())
        self.answers = {}
        self.clock_ahead = 0  # the controller's, in seconds
        self.requests = []  # (name, version, token)
        self.holding = threading.Event()
        self.released = threading.Event()
        self.install(recording)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    request_queue_size = 64

    def install(self, recording, versions=None):
        self.replies = Recording.load(RECORDINGS / f"{recording}.zip").replies
        self.versions = versions or {int(recording[-2:])}

    def document(self, name):
        return json.loads(self.replies[name].body)

    def reader(self, sources=None, rest=None, **settings):
        rest = {"token_file": str(self.token_file), **(rest or {})}
        return rest_reader(Rest(url=self.url, **rest), sources, **settings)

    def asked(self):
        """The names asked for since the last call, sorted. It can miss a request that is just arriving."""
        requests, self.requests = self.requests, []
        return sorted(name for name, _, _ in requests)

    def hold(self, request):
        self.holding.set()
        self.released.wait()
        request.as_recorded()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        group, version, name = _PATH.fullmatch(self.path).groups()
        self.name = _NAMES.get((group, name), name)
        self.token = self.headers["X-SLURM-USER-TOKEN"]
        server.requests.append((self.name, int(version), self.token))
        answer = server.answers.get(self.name) or server.answers.get("*") or _Request.as_recorded
        with contextlib.suppress(ConnectionError):  # the agent has hung up
            if int(version) not in server.versions:
                self.answer(404, b"Unable to find requested URL endpoint.")
            elif callable(answer):
                answer(self)
            else:
                self.answer(*answer)

    def as_recorded(self):
        reply = self.server.replies.get(self.name)
        if reply:  # a recorded time would set the agent's clock back at each reading
            now = int(time.time() + self.server.clock_ahead)
            self.answer(reply.status, _CONTROLLER_TIME.sub(rb"\g<1>%d" % now, reply.body))
        else:
            self.answer(404, b"Unable to find requested URL endpoint.")

    def answer(self, status, body, headers=None):
        """`body` is bytes or a document. A header of None is left out."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
