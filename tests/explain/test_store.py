"""A store that misbehaves costs one line of the answer, and never shows a secret."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.agent import cli
from tests.support.job_reports import only_job, report_of

TOKEN = "hunter2-hunter2"
GPU_JOB = 10


def series(cluster, value):
    labels = {"cluster": cluster, "job_id": str(GPU_JOB), "node": "gpu01", "gpu_uuid": "GPU-1"}
    return {"metric": labels, "value": [0, str(value)]}


def vector(*found):
    return 200, json.dumps({"status": "success", "data": {"resultType": "vector", "result": found}})


def ask(tmp_path, answer, timeout=60):
    """About a running job of the demo that has GPUs. `answer` gets the request, and None makes it hang."""
    released = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not (reply := answer(self)):
                released.wait()
                return
            self.send_response(reply[0])
            self.end_headers()
            self.wfile.write(reply[1].encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/prom"
        config = f'[prometheus]\nurl = "{url}"\ntoken_env = "KEY"\ntimeout = {timeout}\n'
        (tmp_path / "job.toml").write_text(config)
        options = ("--config", tmp_path / "job.toml", "--format", "json", "--log-level", "debug")
        done = cli("job", GPU_JOB, "--demo", *options, env={"KEY": TOKEN})
        released.set()
        server.shutdown()
    assert TOKEN not in done.stdout + done.stderr
    report = report_of(done)
    return only_job(report)["runs"][0], report["unknown"].get("store")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda request: (401, f"bad {request.headers['Authorization']}"), "HTTP 401: bad Bearer [hidden]"),
        (lambda _: (200, "<html>Sign in</html>"), "did not answer as Prometheus does"),
        (lambda _: None, "gave no answer within 3 s"),
        (lambda _: vector(), "has no series"),
        (lambda _: vector(series("demo", "NaN")), "has no series"),
        (lambda _: vector(series("another", 50)), "has no series"),
    ],
)
def test_a_store_that_tells_nothing(tmp_path, answer, cause):
    run, unknown = ask(tmp_path, answer, timeout=3 if "no answer" in cause else 60)
    assert cause in unknown
    assert (run["state"], run["gpu_utilization"], run["gpus"]) == ("running", None, [])


def test_the_mean_is_the_busy_time_over_the_measured_time(tmp_path):
    def answer(request):
        assert request.path.startswith("/prom/api/v1/query?")
        return vector(series("demo", 15 if "busy" in request.path else 60), series("another", 60))

    run, unknown = ask(tmp_path, answer)
    assert (run["gpu_utilization"], unknown) == (0.25, None)
