"""A job's size, state and reason, from the text of either source to the metrics."""

import pytest

from otel_slurm.slurm.commands import job_list, squeue
from otel_slurm.slurm.formats.job_fields import Federation
from otel_slurm.slurm.formats.job_ids import count_tasks
from tests.slurm.formats.replies import jobs_by_commands, jobs_by_rest, nonzero, only, reply, squeue_reply
from tests.support.readings import GIB, Families

UNSET = {"set": False, "infinite": False, "number": 0}
_NAMES = {
    "id": ("JobID", "job_id"),
    "state": ("State", "job_state"),
    "partition": ("Partition", "partition"),
    "tres": ("tres_alloc", "tres_req_str"),
    "tasks": ("NumTasks", "tasks"),
    "nodes": ("NumNodes", "node_count"),
    "sockets": ("Sockets", "sockets_per_node"),
    "array": ("ArrayTaskID", "array_task_string"),
    "reason": ("Reason", "state_description"),
    "licenses": ("Licenses", "licenses"),
}


@pytest.fixture(params=["commands", "rest"])
def parse(request):
    rest = request.param == "rest"

    def parsed(*rows):
        named = [{_NAMES.get(key, (key, key))[rest]: cell for key, cell in row.items()} for row in rows]
        return (jobs_by_rest if rest else jobs_by_commands)(*named)

    return parsed


TRACKED = {
    "only in the TRES": ({"tres": "cpu=4,mem=32G,node=1,gres/gpu=1"}, {"any": 1}),
    "not times the nodes": ({"tres": "gres/gpu=2", "nodes": 2, "tres_per_node": "gres/gpu:1"}, {"any": 2}),
    "typed alone": ({"tres": "gres/gpu:a100=2"}, {"a100": 2}),
    "typed and untyped": ({"tres": "gres/gpu=2,gres/gpu:a100=2"}, {"a100": 2}),
    "one type of two": ({"tres": "gres/gpu=3,gres/gpu:a100=2"}, {"a100": 2, "any": 1}),
    "measurements": ({"tres": "cpu=1,gres/gpumem=40G,gres/gpuutil=99"}, {}),
    "type from the request": ({"tres": "gres/gpu=2", "tres_per_job": "gres/gpu:a100:2"}, {"a100": 2}),
}
UNTRACKED = {
    "old spelling": ({"nodes": 3, "tres_per_node": "gres:gpu:2"}, {"any": 6}),
    "no count": ({"tres_per_node": "gres/gpu:a100"}, {"a100": 1}),
    "type like a count": ({"tres_per_node": "gres/gpu:1g.10gb:2"}, {"1g.10gb": 2}),
    "per task": ({"tasks": 3, "tres_per_task": "cpu=4,gres/gpu:a100=2"}, {"a100": 6}),
    "per socket": ({"nodes": 2, "sockets": 2, "tres_per_socket": "gres/gpu:2"}, {"any": 8}),
    "sockets not set": ({"sockets": 65534, "tres_per_socket": "gres/gpu:2"}, {"any": 2}),
    "tasks not set": ({"tasks": 2**32 - 2, "tres_per_task": "gres/gpu=2"}, {"any": 2}),
    "per job first": ({"nodes": 2, "tres_per_job": "gres/gpu:3", "tres_per_node": "gres/gpu:1"}, {"any": 3}),
}


@pytest.mark.parametrize("case", TRACKED | UNTRACKED)
def test_gpus_of_a_job(parse, case):
    row, gpus = (TRACKED | UNTRACKED)[case]
    spec = only(parse(row)).spec
    assert (spec.gpus, spec.gpus_estimated) == (gpus, case in UNTRACKED)
    assert spec.resources.get("gpu") == (sum(gpus.values()) or None)
    assert not {"gpumem", "gpuutil"} & spec.resources.keys()


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("62.50G", 67_108_864_000),
        ("40000M", 40000 * 2**20),
        ("1.50T", 3 * 2**39),
        ("512", 512 * 2**20),
        ("0", None),
        (f"{2**63 + 4096}M", None),
        (f"{2**64 - 2}", None),
    ],
)
def test_memory_is_in_powers_of_1024_and_never_a_flag(parse, text, size):
    assert only(parse({"tres": f"cpu=2,mem={text},node=1"})).spec.resources.get("memory") == size


def test_memory_per_cpu_counts_as_the_jobs_total():
    job = only(jobs_by_rest({"memory_per_cpu": 2**63 + 4096, "tres_req_str": "cpu=2,mem=8G"}))
    assert job.spec.resources == {"cpu": 2, "memory": 8 * GIB}


@pytest.mark.parametrize(("text", "asked"), [("a:2,b", {"a": 2, "b": 1}), ("a@db:3|b:4", {"a@db": 3})])
def test_licences_count_without_accounting(parse, text, asked):
    resources = only(parse({"tres": "cpu=1", "licenses": text})).spec.resources
    assert resources == {"cpu": 1} | {f"license/{name}": number for name, number in asked.items()}


@pytest.mark.parametrize(
    ("array", "tasks"), [("1-10", 10), ("4-10%2", 7), ("0-98:2", 50), ("1-5,9", 6), ("0", 1)]
)
def test_a_pending_array_counts_as_its_tasks(parse, array, tasks):
    page = Families()(jobs=[only(parse({"array": array, "tres": "cpu=2"}))])
    assert page.total("slurm_job_count") == tasks
    assert page.total("slurm_job_resource_amount", resource_type="cpu") == 2 * tasks


@pytest.mark.parametrize("array", ["1-3,7,10-1...", "1-3,7,...%4", "1-3,7,10-...%4"])
def test_a_cut_array_is_a_reported_lower_bound(parse, array):
    parsed = parse({"array": array})
    assert (parsed.value[0].tasks, list(parsed.shortfalls)) == (5, ["truncated_array"])


@pytest.mark.parametrize("array", ["5-1", "1-9:0", "1,,2", "0x1F", "-3"])
def test_an_impossible_array_is_refused(array):
    with pytest.raises(ValueError, match="is not a"):
        count_tasks(array)


def test_finished_jobs_are_asked_for_and_hold_nothing(parse):
    assert "--states=all" in squeue.jobs_command(user_names=False)
    page = Families()(jobs=parse({"state": "FAILED"}, {"id": 2, "state": "OUT_OF_MEMORY"}).value)
    assert nonzero(page.by("slurm_cluster_job_count", "state")) == {"failed": 1, "out_of_memory": 1}
    assert page.total("slurm_job_resource_amount") is None


def test_a_flag_wins_over_the_base_state():
    assert only(jobs_by_rest({"job_state": ["CANCELLED", "COMPLETING"]})).spec.state == "completing"
    assert only(jobs_by_rest({"job_state": ["PENDING", "LAUNCH_FAILED"]})).spec.state == "pending"


def test_demand_is_not_allocation(parse):
    page = Families()(jobs=parse({"state": "RUNNING", "tres": "cpu=4"}, {"id": 2, "tres": "cpu=64"}).value)
    assert page.by("slurm_job_resource_amount", "state") == {"running": 4, "pending": 64}


def test_a_job_in_two_pools_is_one_job_of_the_cluster(parse):
    page = Families()(jobs=parse({"partition": "short,long"}).value)
    assert page.total("slurm_cluster_job_count") == 1
    assert page.by("slurm_job_count", "pool") == {"short": 1}
    assert page.by("slurm_pool_pending_count", "pool") == {"short": 1, "long": 1}


@pytest.mark.parametrize(
    ("text", "reason", "cause"),
    [
        ("ReqNodeNotAvail, UnavailableNodes:n[1-9]", "ReqNodeNotAvail", "capacity"),
        ("Nodes required for job are DOWN, DRAINED or reserved for jobs in higher", "Resources", "capacity"),
        ("launch failed requeued held", "JobLaunchFailure", "held"),
        ("Reservation r7 was deleted", "ReservationDeleted", "held"),
        ("Job is at or exceeds QOS low's group wall limit of 5 with 7", "QOSResourceLimit", "limit"),
        ("AssocGrpGRES", "AssocGrpGRES", "limit"),
        ("JobArrayTaskLimit", "JobArrayTaskLimit", "limit"),
        ("Resources,JobHeldUser", "Resources", "capacity"),
        ("DependencyNeverSatisfied", "DependencyNeverSatisfied", "dependency"),
        ("BeginTime", "BeginTime", "deferred"),
        ("a plugin's sentence about job 4711", "Other", "other"),
    ],
)
def test_a_reason_is_a_word_of_a_bounded_set(parse, text, reason, cause):
    page = Families()(jobs=parse({"reason": text}).value)
    assert page.by("slurm_job_pending_count", "reason", "cause") == {(reason, cause): 1}


def test_no_default_series_names_a_user_or_a_job():
    rows = [{"JobID": n, "UserID": n, "UserName": f"u{n}"} for n in range(1, 200)]
    one, many = (Families()(jobs=jobs_by_commands(*some).value) for some in (rows[:1], rows))
    assert many.series().keys() == one.series().keys()
    assert many.total("slurm_job_count") == 199


def test_a_word_for_nothing_costs_only_that_value():
    words = {"StartTime": "N/A", "EligibleTime": "Unknown", "TimeLimit": "UNLIMITED", "Account": "(null)"}
    unset = {"start_time": UNSET, "eligible_time": 0, "time_limit": UNSET | {"infinite": True}, "account": ""}
    for parsed in (
        jobs_by_commands(words | {"UserName": "nobody"}),
        jobs_by_rest(unset | {"user_id": 1001, "user_name": ""}),
        jobs_by_rest({"time_limit": 2**32 - 2, "user_id": 1001}),
    ):
        job = only(parsed)
        assert (job.start, job.eligible, job.spec.time_limit) == (None, None, None)
        assert (job.spec.account, job.spec.user) == ("none", "1001")


def test_squeue_is_asked_for_every_partition_whole_fields_and_no_free_text():
    command = squeue.jobs_command(user_names=True)
    assert "--all" in command
    columns = dict(column.split(":", 1) for column in command[-1].split(","))
    assert all(width.startswith(("0\x1f", "0\x1e")) for width in columns.values())
    assert not columns.keys() & {"Name", "Comment", "Command", "WorkDir"}


@pytest.mark.parametrize("typed", [b"a | b", b"one\ntwo", b"caf\xff", b"a\x1fb\x1e\nc"])
def test_typed_text_shifts_no_column(typed):
    job = only(jobs_by_commands({"Account": typed, "Feature": typed, "tres_alloc": "cpu=2,mem=512M,node=1"}))
    assert job.spec.account == job.spec.constraints == typed.decode(errors="replace")
    assert (job.spec.resources, job.spec.reason) == ({"cpu": 2, "memory": GIB // 2, "node": 1}, "Priority")


def test_no_jobs_is_a_success(parse):
    parsed = parse()
    assert (parsed.value, parsed.shortfalls) == ([], {})
    assert Families()(jobs=parsed.value).total("slurm_cluster_job_count") == 0


def test_a_reply_of_many_megabytes_loses_no_row():
    one = squeue_reply({})
    assert len(job_list.parse_jobs(reply(one.body * 15000, one.request)).value) == 15000


@pytest.mark.parametrize(
    ("origin_shows", "viable", "active", "counted_by"),
    [
        ("PENDING", "a,b,c", "a,b,c", "b"),
        ("REVOKED", "c,a", "c,a", "a"),
        ("REVOKED", "c,a", "NA", "b"),
        ("PENDING", "c", "NA", "b"),
    ],
)
def test_one_of_three_federated_clusters_counts_a_pending_job(origin_shows, viable, active, counted_by):
    states = {"b": Federation("b", "b", viable, active).state_here(origin_shows)}
    for sibling in {"a", "c"} & set(active.split(",")):
        states[sibling] = Federation(sibling, "b", viable, "NA").state_here("PENDING")
    assert nonzero(states) == {counted_by: "PENDING"}
