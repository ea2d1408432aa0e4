"""`record --anonymize` on a cluster where every name is easy to spot."""

import re
import socket
import zipfile

import pytest

from tests.slurm.recording.test_recordings import FAMILIES, assert_same_numbers
from tests.support.agent import cli
from tests.support.daemons import wait_until
from tests.support.readings import replay
from tests.support.slurm import USERS, Node, Site, Slurm

MARK = "zq"  # in every name but those of the users, who must exist
PASSWORD = "swordfish"


@pytest.fixture(scope="module")
def slurm(needs_slurm):
    site = Site(
        name="zqcluster",
        nodes=[
            Node("zqnode-a01", more="Features=zqfast,zqbig"),
            Node("zqnode-a02", more="Features=zqfast"),
            Node("zqgpu7", gres="gpu:a100:2", more="Features=zqbig"),
        ],
        partitions=[
            "zqbatch Nodes=ALL Default=YES",
            "zqhidden Nodes=zqgpu7 Hidden=YES AllowAccounts=zqchild",
        ],
        accounts={
            "zqparent": "description=zqabout organization=zqorg",
            "zqchild": "parent=zqparent GrpJobs=9",
        },
        qos={"zqqos": "priority=5 MaxJobsPerUser=7 MaxJobsPerAccount=8 description=zqabout"},
        settings={
            "Licenses": "zqlicense:4,zqother@zqserver:2",
            "AccountingStorageTRES": "gres/gpu,license/zqlicense",
            "JobCompPass": PASSWORD,
            "JobAcctGatherFrequency": 1,
        },
    )
    with Slurm(site) as cluster:
        wait_until(lambda: "zqlicense" in cluster.run("sacctmgr -nP show tres"), "slurmdbd to learn the TRES")
        cluster.run("sacctmgr -i modify account zqparent set GrpTRES=license/zqlicense=3")
        cluster.run(
            "scontrol create reservation reservationname=zqreserved starttime=now duration=120 "
            "nodes=zqnode-a02 accounts=zqchild"
        )
        typed = f"-J zqjob --comment='zqcomment {PASSWORD}' -D {cluster.folder} --mail-user=zqmail@zq.example"
        done = cluster.submit(f"{typed} -A zqchild -q zqqos -L zqlicense", "uucp", f"sleep 1 # {PASSWORD}")
        for options, user in (
            ("-A zqparent -C zqfast&zqbig -L zqlicense:2,zqother@zqserver", "games"),
            ("-A zqchild -q zqqos --reservation=zqreserved", "uucp"),
            ("-A zqchild -p zqhidden --gres=gpu:1", "games"),
        ):
            cluster.start(f"{typed} {options}", user)
        cluster.wait_for(done, "COMPLETED")
        cluster.run("scontrol update nodename=zqgpu7 state=drain 'reason=zqfan broke, ask zqbob'")
        cluster.run("scontrol update nodename=zqnode-a01 'comment=zqrack Arch=zqarch' extra=zqextra")
        cluster.submit(f"{typed} -A zqchild -p zqbatch,zqhidden -w zqgpu7 --array=1-5", "news")
        cluster.submit(f"{typed} -A zqparent --hold -C 'zqfast|zqbig' -x zqgpu7", "news")
        wait_until(lambda: "None" not in cluster.run("squeue -ah -t PD -o %r"), "the reasons")
        wait_until(lambda: "COMPLETED" in cluster.run(f"sacct -nX -j {done} -o State"), "accounting")
        yield cluster


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return "\n".join(f"{name}\n{archive.read(name).decode()}" for name in archive.namelist())


@pytest.mark.parametrize("way", ["commands", "rest"])
def test_no_name_is_left_and_every_number_is(slurm, tmp_path, way):
    token = slurm.token()
    env = slurm.env if way == "commands" else {"SLURM_JWT": token, "OTEL_SLURM_REST_URL": slurm.rest_url}

    def record(name, *flags):
        (tmp_path / name).unlink(missing_ok=True)
        done = cli("record", tmp_path / name, "--enable", ",".join(FAMILIES), *flags, env=env)
        assert (done.returncode, done.stderr) == (0, "")
        return replay(tmp_path / name, enable=FAMILIES)

    # Accounting is read up to two seconds ago.
    wait_until(lambda: any("efficiency" in name for name in record("plain.zip").names), "the finished job")
    plain = contents(tmp_path / "plain.zip")
    for name in (
        "zqcluster",
        "zqnode",
        "zqchild",
        "zqqos",
        "zqlicense",
        "zqreserved",
        "zqfast",
        "zqfan",
        "uucp",
    ):
        assert name in plain
    assert not [secret for secret in (PASSWORD, *token.split(".")) if secret in plain]
    assert_same_numbers(tmp_path / "plain.zip", tmp_path)

    page = record("anonymous.zip", "--anonymize")
    assert page.total("slurm_cluster_job_count", state="running") == 3
    assert set(page.by("slurm_agent_source_up", "source").values()) == {1}
    text = contents(tmp_path / "anonymous.zip")
    text = re.sub(
        r"(\x1f|\\u001f)[A-Za-z]{2}|(\x1e|\\u001e)[A-Za-z]{8}", " ", text
    )  # squeue's random delimiters
    assert not re.findall(
        rf".{{0,60}}(?:{MARK}|{slurm.folder.name}|{PASSWORD}).{{0,20}}", text, re.IGNORECASE
    )
    assert not {*USERS, socket.gethostname().split(".")[0]} & set(
        re.findall(r"[\w-]+", re.sub(r'"\w+":', "", text))
    )
