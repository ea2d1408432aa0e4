"""A node's agent that is limited to some accounts or partitions."""

import pytest

from tests.support.agent import cli


@pytest.mark.parametrize(
    "settings",
    [
        'exclude_queues = ["secret"]',
        'exclude_pools = ["secret"]',
        'queue = "partition"\nexclude_queues = ["secret"]',
        'queue = "user"\nexclude_pools = ["secret"]',
    ],
)
def test_a_job_that_may_be_excluded_names_nobody(tree, open_reader, settings):
    pid = tree.add_job(4711, "secret", SLURM_JOB_PARTITION="secret")
    (tree.proc / f"{pid}/environ").write_text("")  # as after `exec env -i`
    tree.configure(settings)
    page = open_reader(tree).read()
    assert not {"daemon", "4711"} & {value for _, labels, _ in page.samples for value in labels.values()}
    assert set(page.by("slurm_node_queue_usage", "queue", resource_type="memory")) == {"(unknown)"}


def test_the_table_names_nobody_either(tree):
    (tree.proc / f"{tree.add_job(4711, 'secret')}/environ").write_text("")
    tree.configure('exclude_queues = ["secret"]')
    done = cli("node", "once", "--config", tree.config_file)
    assert done.returncode == 0
    assert "daemon" not in done.stdout and "4711" not in done.stdout


@pytest.mark.parametrize("settings", ["", 'queue = "user"\nexclude_queues = ["bob"]'])
def test_a_job_that_cannot_be_an_excluded_one_keeps_its_user(tree, open_reader, settings):
    (tree.proc / f"{tree.add_job(4711)}/environ").write_text("")
    tree.configure(settings)
    assert set(open_reader(tree).read().by("slurm_node_job_cpu_time_seconds_total", "user")) == {"daemon"}


def test_a_partition_that_slurm_conf_lacks_is_flagged(tree, open_reader):
    def reasons():
        return {shortfall.reason for shortfall in open_reader(tree).monitor.take().shortfalls}

    tree.configure('include_pools = ["bacth"]')
    assert reasons() == set()  # this slurm.conf tells of no partition
    with (tree.folder / "slurm.conf").open("a") as conf:
        conf.write("PartitionName=DEFAULT MaxTime=60\nPartitionName=batch Nodes=ALL\n")
    assert reasons() == {"no_match"}
    done = cli("node", "check", "--config", tree.config_file, "--listen", "127.0.0.1:0")
    assert (done.returncode, "'bacth', which matches no partition" in done.stdout) == (1, True)
    tree.configure('include_pools = ["batch"]')
    assert reasons() == set()
