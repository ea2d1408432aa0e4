"""A node's cgroups and /proc as plain files: captured from a guest, or made up from a captured job."""

import gzip
import json
import shutil
import subprocess
from types import SimpleNamespace

from otel_slurm.node.prolog import script_text
from tests.support.agent import ROOT
from tests.support.daemons import wait_for_file_clock

TREES = ROOT / "tests/node/trees"
LAYOUTS = sorted(path.name.removesuffix(".json.gz") for path in TREES.glob("*.json.gz"))


def _captured(layout):
    return json.loads(gzip.decompress((TREES / f"{layout}.json.gz").read_bytes()))


def _write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="latin-1")


class NodeTree:
    def __init__(self, folder):
        self.folder, self.cgroup, self.proc = folder, folder / "cgroup", folder / "proc"
        self.config_file = folder / "node.toml"
        self.proc.mkdir(parents=True)
        self.configure()
        self.write_slurm_conf()

    def configure(self, top="", node=""):
        paths = 'cgroup_root = "cgroup"\nproc_root = "proc"\nslurm_conf = "slurm.conf"\nnotes_dir = "notes"'
        self.config_file.write_text(f"{top}\n[node]\n{paths}\n{node}\n")

    def write_slurm_conf(self, gres_conf="", gres="gpu:a100:4"):
        wait_for_file_clock()  # the agent notices a change by the file's time
        _write(
            self.folder,
            {"slurm.conf": f"ClusterName=Guest\nNodeName=n1 Gres={gres}\n", "gres.conf": gres_conf},
        )


class CapturedTree(NodeTree):
    """The workload of node_workload.py, whose ids are in `jobs`."""

    def __init__(self, folder, layout):
        super().__init__(folder)
        captured = _captured(layout)
        self.jobs = SimpleNamespace(**captured["jobs"])
        _write(folder, captured["files"])


class MadeUpTree(NodeTree):
    """cgroup v2, to which jobs are added. They have the files of a captured job."""

    def __init__(self, folder):
        super().__init__(folder)
        self.scope = self.cgroup / "system.slice/n1_slurmstepd.scope"
        _write(self.cgroup, {"cgroup.controllers": "cpu memory\n"})
        _write(self.scope, {"cgroup.controllers": "cpu memory\n"})
        captured = _captured("22.05-v2")
        model = f"cgroup/system.slice/n1_slurmstepd.scope/job_{captured['jobs']['holder']}/"
        names = (
            "cgroup.events",
            "cpu.stat",
            *(f"memory.{n}" for n in ("current", "events", "max", "peak", "stat")),
        )
        self._files = {name: captured["files"][model + name] for name in names}
        self._pids = {}
        self._last_pid = 1000

    def add_job(self, job, account="physics", step="batch", **variables):
        """Also adds a step to a job. Returns the pid of the step's one process."""
        pid = self._last_pid = self._last_pid + 1
        self._pids.setdefault(job, []).append(pid)
        task = f"job_{job}/step_{step}/user/task_0"
        _write(self.scope / f"job_{job}", self._files)
        _write(self.scope / task, {"cgroup.procs": f"{pid}\n"})
        usual = {"SLURM_JOB_ID": job, "SLURM_JOB_ACCOUNT": account, "SLURM_JOB_PARTITION": "batch"}
        variables = usual | {"SLURM_JOB_QOS": "normal", "SLURM_CPUS_ON_NODE": 2} | variables
        process = {
            "environ": "".join(f"{name}={value}\0" for name, value in variables.items()),
            "status": "Name:\tsleep\nUid:\t1\t1\t1\t1\n",
            "cgroup": f"0::/system.slice/{self.scope.name}/{task}\n",
        }
        _write(self.proc / str(pid), process)
        return pid

    def run_script(self, script, job, **variables):
        """The real prolog or epilog, as slurmd runs it."""
        usual = {"SLURM_JOB_ID": job, "SLURM_JOB_UID": 2, "SLURM_JOB_USER": "bin", "SLURMD_NODENAME": "n1"}
        usual |= {"SLURM_JOB_ACCOUNT": "chem", "SLURM_JOB_PARTITION": "gpu", "SLURM_JOB_CPUS_PER_NODE": 4}
        env = {name: str(value) for name, value in (usual | variables).items()}
        wait_for_file_clock()  # notes are ordered by their time
        subprocess.run(
            ["/bin/sh", "-c", script_text(script, str(self.folder / "notes"))], env=env, check=True
        )

    def add_settings(self, *lines):
        wait_for_file_clock()
        with (self.folder / "slurm.conf").open("a") as conf:
            conf.writelines(f"{line}\n" for line in lines)

    def add_slurmd(self, *arguments, uid=0, pid=7, nested=False):
        status = f"Uid:\t{uid}\t{uid}\t{uid}\t{uid}\nNSpid:\t{pid}" + ("\t1\n" if nested else "\n")
        command = "".join(f"{word}\0" for word in (self.folder / "sbin/slurmd", *arguments))
        _write(self.proc / str(pid), {"comm": "slurmd\n", "status": status, "cmdline": command})

    def move_to_pod(self, pod):
        """Moves Slurm's scope, which then names no node, to below that folder."""
        scope = self.cgroup / pod / "system.slice/slurmstepd.scope"
        scope.parent.mkdir(parents=True)
        self.scope = self.scope.rename(scope)

    def write(self, job, name, text):
        (self.scope / f"job_{job}" / name).write_text(text)

    def replace_job(self, job, new_job, account):
        """Quicker than removing one and adding another. It must have one step and no process on a GPU."""
        [pid] = self._pids[new_job] = self._pids.pop(job)
        environ = self.proc / f"{pid}/environ"
        kept = environ.read_text().split("\0", 2)[2]
        environ.write_text(f"SLURM_JOB_ID={new_job}\0SLURM_JOB_ACCOUNT={account}\0{kept}")
        (self.scope / f"job_{job}").rename(self.scope / f"job_{new_job}")

    def remove_job(self, job):
        # All at once, since a running agent may take a sample at any moment.
        shutil.rmtree((self.scope / f"job_{job}").rename(self.folder / "removed"))
        for pid in self._pids.pop(job):
            shutil.rmtree(self.proc / str(pid))
