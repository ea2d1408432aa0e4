"""What the real program prints and pushes for a recording, with every family and profile."""

import re
import tempfile
from pathlib import Path

from google.protobuf.text_format import MessageToString

from tests.support.agent import RunningAgent, cli
from tests.support.receiver import Receiver

# vpenso and ubccr share metric names, so no single run can have both.
_RUNS = {
    "native": ("--enable", "efficiency,usage,users,nodes,job_detail", "--profile", "armada,vpenso"),
    "ubccr": ("--disable", "native", "--profile", "ubccr"),
}
_ENVIRONMENT = {"OTEL_RESOURCE_ATTRIBUTES": "service.instance.id=golden"}
# These follow the clock, not the recording. Their series are compared, but not their values.
_TIMED = re.compile(r"slurm.(agent.source.(age|duration)|reservation.(start|end).time|ping.latency)")
_VERSION = re.compile(r"""((?:service|sdk).version="?|version: ")[^", ]+""")


def output_of(recording):
    """Maps (heading, item) to a value. A heading names a metric of the page or of OTLP; an item, a series."""
    rows = []
    for run, flags in _RUNS.items():
        arguments = ("--replay", recording, *flags)
        rows += [(f"{run} page {metric}", *rest) for metric, *rest in _page_rows(arguments)]
        rows += [(f"{run} otlp {metric}", *rest) for metric, *rest in _request_rows(_first_push(arguments))]
    output = {(heading, item): value for heading, item, value in rows}
    assert len(output) == len(rows), "a series stands twice"
    return output


def _first_push(arguments):
    with Receiver() as receiver, tempfile.TemporaryDirectory() as folder:
        flags = ("--no-listen", "--otlp-endpoint", receiver.url, "--interval", 3600)
        with RunningAgent(Path(folder), *arguments, *flags, env=_ENVIRONMENT) as agent:
            agent.wait_until(lambda: receiver.requests, "a push")
            assert agent.terminate() == 0, agent.log
    [request] = receiver.requests
    return request


def _page_rows(arguments):
    """From `once`, which shows Slurm's own totals where a running agent's counters start at 0."""
    done = cli("once", "--format", "prometheus", *arguments, env=_ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    for section in done.stdout.split("# HELP ")[1:]:
        help_line, type_line, *samples = section.splitlines()
        name, _, description = help_line.partition(" ")
        yield name, "help", description
        yield name, "type", type_line.removeprefix(f"# TYPE {name} ")
        for sample in sorted(samples):
            series, _, value = _VERSION.sub(r"\1*", sample).rpartition(" ")
            yield name, series.removeprefix(name), "*" if _TIMED.match(name) else repr(float(value))


def _request_rows(request):
    [resource] = request.message.resource_metrics
    [scope] = resource.scope_metrics
    yield "request", "POST", f"{request.path} {request.headers['content-type']}"
    yield "request", "scope", _VERSION.sub(r"\1*", _one_line(scope.scope))
    for pair in resource.resource.attributes:
        yield "resource", pair.key, "*" if pair.key.endswith(".version") else _one_line(pair.value)
    for metric in scope.metrics:
        name, points = metric.name, getattr(metric, metric.WhichOneof("data")).data_points
        series = sorted(_point(name, point) for point in points)
        del points[:]
        metric.ClearField("name")
        yield name, "metric", _one_line(metric)
        yield from ((name, *row) for row in series)


def _point(name, point):
    attributes = ",".join(f"{pair.key}={pair.value.string_value}" for pair in point.attributes)
    times = " (with start)" if point.start_time_unix_nano else "" if point.time_unix_nano else " (no time)"
    for field in ("attributes", "start_time_unix_nano", "time_unix_nano"):
        point.ClearField(field)
    return f"{{{attributes}}}", ("*" if _TIMED.match(name) else _one_line(point)) + times


def _one_line(message):
    return MessageToString(message, as_one_line=True, as_utf8=True)
