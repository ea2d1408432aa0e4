"""What runs used, by commands and by REST, where Slurm's figures are odd or its replies are cut."""

from urllib.parse import parse_qs, urlsplit

import msgspec
import pytest

from otel_slurm.model.runs import AccountingQuery
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.commands import accounting as sacct
from otel_slurm.slurm.commands.backend import Caller, CommandBackend
from otel_slurm.slurm.recording.upgrade import with_todays_columns
from otel_slurm.slurm.rest import accounting as rest
from otel_slurm.slurm.rest.backend import RestBackend
from otel_slurm.slurm.rest.replies import Envelope
from otel_slurm.slurm.transport import Reply, Transport

T, MIB = 1_760_000_000, 2**20
HEADER = (
    "JobIDRaw|JobID|State|UID|Account|Partition|QOS|Submit|Start|End|ElapsedRaw|AllocTRES|"
    "TotalCPU|TRESUsageInTot|ConsumedEnergyRaw"
)


def clock(seconds):
    return f"{seconds // 86400}-{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def step(total=100, sampled=100, memory=MIB, start=0, end=3600):
    """Without `sampled`, it has not reported."""
    return {"total": total, "sampled": sampled, "memory": memory, "start": T + start, "end": T + end}


def rows(steps, id=7, energy=5000, shown=None, state="COMPLETED", submit=T, end=T + 3600):
    total = clock(sum(step["total"] for step in steps) % 2**64)
    held = "cpu=4,mem=4096M,node=1"
    yield f"{id}|{shown or id}|{state}|1|a|p|normal|{submit}|{T}|{end}|3600|{held}|{total}||{energy}"
    for n, s in enumerate(steps):
        used = "" if s["sampled"] is None else f"cpu={clock(s['sampled'])},mem={s['memory']}"
        yield f"{id}.{n}||COMPLETED||a||||{s['start']}|{s['end']}|0||{clock(s['total'])}|{used}|0"


def table(lines):
    return with_todays_columns(Reply(("sacct",), 0, "\n".join([HEADER, *lines]).encode()))


def rest_job(steps, id=7, energy=5000):
    def tres(**counts):
        return [{"type": kind, "count": count} for kind, count in counts.items()]

    return {
        "job_id": id,
        "state": {"current": ["COMPLETED"]},
        "time": {"submission": T, "start": T, "end": T + 3600, "elapsed": 3600},
        "tres": {"allocated": tres(cpu=4, mem=4096, node=1, energy=energy)},
        "steps": [
            {
                "time": {"start": s["start"], "end": s["end"], "total": {"seconds": s["total"]}},
                "tres": {
                    "requested": {
                        "total": []
                        if s["sampled"] is None
                        else tres(cpu=s["sampled"] * 1000, mem=s["memory"])
                    }
                },
            }
            for s in steps
        ],
    }


def by_commands(steps, **more):
    return sacct.parse_runs(table(rows(steps, **more)))


def by_rest(steps, **more):
    job = msgspec.Raw(msgspec.json.encode(rest_job(steps, **more)))
    return rest.parse_runs(Envelope(jobs=[job]), with_steps=True)


@pytest.mark.parametrize("read", [by_commands, by_rest])
@pytest.mark.parametrize(
    ("steps", "cpu_time", "memory"),
    [
        pytest.param([step(0, 13800), step(2, 1)], 13802, 2 * MIB, id="TotalCPU left at 0"),
        pytest.param([step(2**32 - 5), step()], None, 2 * MIB, id="TotalCPU wrapped in 32 bits"),
        pytest.param([step(2**64 - 5), step()], None, 2 * MIB, id="TotalCPU wrapped in 64 bits"),
        pytest.param([step(2**64 - 2), step()], None, 2 * MIB, id="TotalCPU not set"),
        pytest.param([step(sampled=2**64 // 1000)], 100, MIB, id="the sample wrapped"),
        pytest.param([step(0, 2**64 // 1000)], None, MIB, id="only a wrapped sample"),
        pytest.param([step(memory=2**64 - 4096), step()], 200, None, id="memory wrapped"),
        pytest.param([step(memory=-4096), step()], 200, None, id="memory below 0"),
        pytest.param([step(0, None), step()], None, None, id="a step never reported"),
        pytest.param([step(0, None, end=0), step()], 100, MIB, id="a step failed to start"),
        pytest.param([step(0, None)], None, None, id="nothing is gathered"),
        pytest.param([], None, None, id="no steps"),
    ],
)
def test_only_the_odd_figure_is_unknown(read, steps, cpu_time, memory):
    found = read(steps)
    assert not found.shortfalls
    assert [(r.elapsed, r.cpu_time, r.peak_memory, r.energy) for r in found.value] == [
        (3600, cpu_time, memory, 5000)
    ]


@pytest.mark.parametrize("read", [by_commands, by_rest])
@pytest.mark.parametrize("energy", [2**64 - 2, 2**64 - 5000, 2**63, 2**32 - 5000, -5000, 0])
def test_a_wrapped_energy_is_unknown(read, energy):
    assert [(run.cpu_time, run.energy) for run in read([step()], energy=energy).value] == [(100, None)]


class Sacct(Transport):
    """Has these rows for any query of steps, and their first rows for a window."""

    def __init__(self, *jobs):
        self.jobs, self.asked = [list(job) for job in jobs], []
        self._backend = CommandBackend(self, Caller(0), False, 0)

    def ask(self, name, request, poll):
        if request[0] == "sacctmgr":
            return Reply(request, 0, b"PrivateData = none")
        if "--allocations" in request:
            return table(job[0] for job in self.jobs)
        [ids] = (word[7:].split(",") for word in request if word.startswith("--jobs="))
        self.asked.append(ids)
        return table(row for job in self.jobs if job[0].split("|")[1] in ids for row in job)

    def read(self):
        poll = PollContext(30, accounting=AccountingQuery(T, T + 4000, steps=True))
        return self._backend.read("accounting", poll).value.runs


def test_steps_are_asked_for_in_batches_and_again_only_while_one_is_missing():
    late = rows([step(0, None)], id=1, state="CANCELLED")
    database = Sacct(late, *(rows([step()], id=id) for id in range(2, 1201)))
    assert [run.cpu_time for run in database.read()] == [None] + [100] * 1199
    database.jobs[0] = list(rows([step(7, 7)], id=1, state="CANCELLED"))
    assert [run.cpu_time for run in database.read()] == [7] + [100] * 1199
    database.read()
    assert list(map(len, database.asked)) == [1000, 200, 1]


def test_the_task_that_has_its_arrays_id_does_not_fetch_the_whole_array():
    database = Sacct(rows([step()], shown="7_9"))
    assert ([run.cpu_time for run in database.read()], database.asked) == ([100], [["7_9"]])


def test_an_older_job_of_the_same_id_keeps_its_own_use():
    database = Sacct(rows([step(5, 5)], submit=T - 9, end=T + 9), rows([step()]))
    assert [run.cpu_time for run in database.read()] == [5, 100]


def test_no_run_of_a_job_has_use_once_a_resize_has_lost_a_step():
    before = rows([step(0, None, end=50)], state="RESIZING", end=T + 50)
    database = Sacct(before, rows([step(start=60)], submit=T + 50))
    assert [(run.cpu_time, run.peak_memory) for run in database.read()] == [(None, None)] * 2


class Slurmrestd:
    def __init__(self):
        self.paths = []

    def ask(self, name, request, poll):
        search = parse_qs(urlsplit(request[0]).query)
        self.paths += [request[0]] * ("step" in search)
        jobs = [rest_job([step()], id=int(id)) for id in search.get("step", ())]
        if "skip_steps" in search:
            jobs = [rest_job([], id=60_000_000 + n) for n in range(1000)]
        return Reply(request, 200, msgspec.json.encode({"meta": {"slurm": {"cluster": "c"}}, "jobs": jobs}))


def test_a_thousand_runs_take_three_short_requests_by_rest():
    server, poll = Slurmrestd(), PollContext(30, accounting=AccountingQuery(T, T + 4000, steps=True))
    runs = RestBackend(server, 10**6).read("accounting", poll).value.runs
    assert [run.cpu_time for run in runs] == [100] * 1000
    assert [len(path) < 8000 for path in server.paths] == [True] * 3


def test_by_rest_the_peaks_of_gpus_and_of_the_fullest_node():
    def tres(memory, utilization, on_gpus):
        gpu = [("gpuutil", utilization), ("gpumem", on_gpus)]
        return [{"type": "mem", "count": memory}, *({"type": "gres", "name": n, "count": c} for n, c in gpu)]

    job = rest_job([step()])
    job["steps"][0] |= {
        "tasks": {"count": 4},
        "nodes": {"count": 3},
        "tres": {"requested": {"total": tres(900, 200, 70), "max": tres(300, 60, 20)}},
    }
    [run] = rest.parse_runs(Envelope(jobs=[msgspec.Raw(msgspec.json.encode(job))]), with_steps=True).value
    assert (run.peak_node_memory, run.gpu_utilization_peak, run.gpu_memory_peak) == (600, 60, 70)
