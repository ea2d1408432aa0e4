"""One real node agent's request, sent again under the names of many nodes."""

import gzip
from concurrent.futures import ThreadPoolExecutor

from tests.support.agent import session
from tests.support.node_agent import RunningNodeAgent
from tests.support.receiver import Receiver


def node_request(tree, *flags, env=None):
    """The second one, which also has the busy CPUs."""
    with Receiver() as receiver:
        flags = ("--config", tree.config_file, "--interval", 1, "--otlp-endpoint", receiver.url, *flags)
        with RunningNodeAgent(tree.folder, "--no-listen", *flags, env=env) as agent:
            return agent.wait_until(lambda: receiver.requests[1:], "two readings")[0]


def renamed(request, node):
    """The compressed body that `node` would send."""
    message = request.message
    [resource] = message.resource_metrics
    metrics = resource.scope_metrics[0].metrics
    points = [point for metric in metrics for point in getattr(metric, metric.WhichOneof("data")).data_points]
    for holder in (resource.resource, *points):
        for attribute in holder.attributes:
            if attribute.key in ("node", "service.instance.id"):
                attribute.value.string_value = node
    return gzip.compress(message.SerializeToString())


def push_all(url, bodies):
    """Each on a connection of its own, and many at a time, since the gateway answers when a batch is full."""

    def push(body):
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}
        with session() as plain:
            plain.post(f"{url}/v1/metrics", body, headers=headers, timeout=60).raise_for_status()

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(push, bodies))
