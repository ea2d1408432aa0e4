"""OTLP receivers that answer as they are told, for what a Collector cannot be made to answer."""

import gzip
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

OK = (200, {"Content-Type": "application/x-protobuf"}, b"")


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    time: float

    @property
    def message(self):
        return ExportMetricsServiceRequest.FromString(self.body)

    @property
    def log_records(self):
        resources = ExportLogsServiceRequest.FromString(self.body).resource_logs
        return [record for logs in resources for scope in logs.scope_logs for record in scope.log_records]


class Receiver(ThreadingHTTPServer):
    """Gives the `answers` in turn, then `usual`. An answer is (status, headers, body), or a function."""

    def __init__(self, *answers, usual=OK):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.usual, self.requests = list(answers), usual, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The agent hangs up on an answer that is held back."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body, time.monotonic())
        answer = self.server.answers.pop(0) if self.server.answers else self.server.usual
        self.server.requests.append(request)
        status, headers, body = answer(request) if callable(answer) else answer
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class GrpcReceiver:
    """`answer(body, context)` returns the response's bytes, or aborts."""

    def __init__(self, answer):
        import grpc  # only here, as the benchmarks and most tests have no use for it

        self.bodies = []

        def export(body, context):
            self.bodies.append(body)
            return answer(body, context)

        service = grpc.method_handlers_generic_handler(
            "opentelemetry.proto.collector.metrics.v1.MetricsService",
            {"Export": grpc.unary_unary_rpc_method_handler(export)},
        )
        self._server = grpc.server(ThreadPoolExecutor(2), [service])
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
