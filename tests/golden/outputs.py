"""What the real program serves and pushes for a recording, as text that can be compared.

`make golden` runs this file, to store the outputs after a change that was meant.
"""

import difflib
import gzip
import re
import tempfile
from pathlib import Path

from google.protobuf.text_format import MessageToString

from tests.support.agent import RECORDINGS, ROOT, RunningAgent, cli
from tests.support.receiver import Receiver

FOLDER = Path(__file__).parent / "expected"
ALL_RECORDINGS = [ROOT / "otel_slurm/demo.zip", *sorted(RECORDINGS.glob("*.zip"))]

# vpenso and ubccr share metric names, so no single run can have both.
RUNS = (
    ("--enable", "efficiency,usage,users,nodes,job_detail", "--profile", "armada,vpenso"),
    ("--disable", "native", "--profile", "ubccr"),
)
_ENVIRONMENT = {"OTEL_RESOURCE_ATTRIBUTES": "service.instance.id=golden"}
# These follow the clock, not the recording. Their series are compared, but not their values.
_TIMED = re.compile(r"slurm.(agent.source.(age|duration)|reservation.(start|end).time|ping.latency)")
_VERSION = re.compile(r"""((?:service|sdk).version="?| version: ")[^", ]+""")
_VERSION_ATTRIBUTE = re.compile(r'(key: "[\w.]+\.version" value { string_value: ")[^"]+')


def actual(recording):
    parts = []
    for flags in RUNS:
        arguments = ("--replay", recording, *flags)
        parts += [f"==== page: {' '.join(flags)}", *_page(arguments)]
        parts += [f"==== OTLP: {' '.join(flags)}", *_pushed(arguments)]
    return "".join(f"{line}\n" for line in parts)


def expected(recording):
    path = _path(recording)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as stream:
        return stream.read()


def difference(old, new):
    return "\n".join(difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm=""))


def _path(recording):
    """The demo's output is plain, to be read in a review. The others are much like it, so they are packed."""
    return FOLDER / (recording.stem + (".txt" if recording.stem == "demo" else ".txt.gz"))


def _page(arguments):
    done = cli("once", "--format", "prometheus", *arguments, env=_ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    for section in done.stdout.split("# HELP ")[1:]:
        help_line, type_line, *samples = section.splitlines()
        yield from (f"# HELP {help_line}", type_line)
        for sample in sorted(samples):
            yield sample.rpartition(" ")[0] if _TIMED.match(sample) else _VERSION.sub(r"\1*", sample)


def _pushed(arguments):
    with Receiver() as receiver, tempfile.TemporaryDirectory() as folder:
        flags = ("--no-listen", "--otlp-endpoint", receiver.url, "--interval", 3600)
        with RunningAgent(Path(folder), *arguments, *flags, env=_ENVIRONMENT) as agent:
            agent.wait_until(lambda: receiver.requests, "a push")
            assert agent.terminate() == 0, agent.log
    for request in receiver.requests:
        [resource] = request.message.resource_metrics
        [scope] = resource.scope_metrics
        yield f"POST {request.path} {request.headers['content-type']}"
        yield _VERSION_ATTRIBUTE.sub(r"\1*", _one_line(resource.resource))
        yield _VERSION.sub(r"\1*", _one_line(scope.scope))
        for metric in scope.metrics:
            points = getattr(metric, metric.WhichOneof("data")).data_points
            lines = sorted(_point(metric.name, point) for point in points)
            del points[:]
            yield from (_one_line(metric), *lines)


def _point(name, point):
    attributes = ",".join(f"{pair.key}={pair.value.string_value}" for pair in point.attributes)
    times = "start and time" if point.start_time_unix_nano else "time" if point.time_unix_nano else "no time"
    for field in ("attributes", "start_time_unix_nano", "time_unix_nano"):
        point.ClearField(field)
    return f"  {{{attributes}}} ({times}) {'*' if _TIMED.match(name) else _one_line(point)}"


def _one_line(message):
    return MessageToString(message, as_one_line=True, as_utf8=True)


def store():
    FOLDER.mkdir(exist_ok=True)
    for recording in ALL_RECORDINGS:
        path, text = _path(recording), actual(recording)
        if changes := difference(expected(recording) if path.exists() else "", text):
            print(f"{path.name}:\n{changes}")
            path.write_bytes(gzip.compress(text.encode(), mtime=0) if path.suffix == ".gz" else text.encode())


if __name__ == "__main__":
    store()
