"""Made-up replies of Slurm, read by the real parsers."""

import json

import msgspec

from otel_slurm.slurm.commands import job_list, nodes, squeue
from otel_slurm.slurm.rest import jobs as rest_jobs
from otel_slurm.slurm.rest import nodes as rest_nodes
from otel_slurm.slurm.transport import Reply, Stream
from otel_slurm.support.errors import SourceError
from tests.support.readings import NOW

_SQUEUE_CELLS = {
    "JobID": 100,
    "ArrayJobID": 100,
    "State": "PENDING",
    "Partition": "batch",
    "Account": "physics",
    "QOS": "normal",
    "UserID": 1001,
    "UserName": "ann",
    "SubmitTime": NOW - 100,
    "TimeUsed": "0:00",
    "TimeLimit": "1:00:00",
    "RestartCnt": 0,
    "NumNodes": 1,
    "NumTasks": 1,
    "NodeList": "",
    "tres-alloc": "cpu=1,mem=1G,node=1",
    "Reason": "Priority",
}
_NODE_FIELDS = {
    "NodeName": "n1",
    "CoresPerSocket": 16,
    "CPUAlloc": 0,
    "CPUTot": 32,
    "CPULoad": "0.50",
    "Gres": "(null)",
    "GresUsed": "",
    "OS": "Linux 6.1 #1 SMP",
    "RealMemory": 1024,
    "AllocMem": 0,
    "FreeMem": 512,
    "State": "IDLE",
    "Partitions": "batch",
}


def reply(text, request=("scontrol",)):
    return Reply(request, 0, text if isinstance(text, bytes) else text.encode())


def in_pieces(whole, size, fails_after=None):
    """A reply as it would arrive. Its command may fail after this share of it."""

    def pieces():
        body = whole.body if fails_after is None else whole.body[: int(len(whole.body) * fails_after)]
        yield from (body[start : start + size] for start in range(0, len(body), size))
        if fails_after is not None:
            raise SourceError("the command failed")

    return Stream(whole.request, pieces())


def squeue_reply(*rows):
    """Each row gives the cells that differ from the usual; `tres_alloc` stands for tres-alloc."""
    request = squeue.jobs_command(user_names=True)
    layout = squeue.Layout.of(reply(b"", request))
    body = b""
    for row in rows:
        given = _SQUEUE_CELLS | {key.replace("_", "-"): cell for key, cell in row.items()}
        cells = [given.get(field, "N/A") for field in layout.fields]
        body += layout.separator.join(c if isinstance(c, bytes) else str(c).encode() for c in cells)
        body += layout.row_end
    return reply(body, request)


def node_line(**fields):
    return " ".join(f"{key}={value}" for key, value in (_NODE_FIELDS | fields).items()) + "\n"


def raw_rows(usual, rows):
    return [msgspec.Raw(json.dumps(usual | row)) for row in rows]


def jobs_by_commands(*rows):
    return job_list.parse_jobs(squeue_reply(*rows))


def nodes_by_commands(*rows):
    return nodes.parse_nodes(reply("".join(node_line(**row) for row in rows)))


def jobs_by_rest(*rows):
    usual = {"job_id": 100, "job_state": ["PENDING"], "partition": "batch", "tres_req_str": "cpu=1,mem=1G"}
    return rest_jobs.parse_jobs(raw_rows(usual, rows), NOW)


def nodes_by_rest(*rows):
    usual = {"name": "n1", "state": ["IDLE"], "partitions": ["batch"], "cpus": 32, "real_memory": 1024}
    return rest_nodes.parse_nodes(raw_rows(usual | {"alloc_cpus": 0, "alloc_memory": 0}, rows))


def only(parsed):
    assert not parsed.shortfalls
    [value] = parsed.value
    return value


def nonzero(amounts):
    return {key: amount for key, amount in amounts.items() if amount}
