"""A one-node Slurm with real cgroups, in a user-mode Linux kernel.

The guest is an ordinary process. It sees this machine's files read-only, and has its own cgroups and network.
"""

import itertools
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.daemons import SYSTEM_PATH, Daemon, missing_programs
from tests.support.page import Page

PREFIX = os.environ.get("OTEL_SLURM_TEST_PREFIX", "/usr")
PATH = f"{PREFIX}/bin:{PREFIX}/sbin:{SYSTEM_PATH}"

_SLURM_CONF = """
ClusterName=Guest
SlurmctldHost=n1(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.sock
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmdParameters=config_overrides
MessageTimeout=60
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/cgroup
JobAcctGatherFrequency=0
PrologFlags=Contain
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
DefMemPerCPU=40
GresTypes=gpu
NodeName=n1 NodeAddr=127.0.0.1 CPUs=16 RealMemory=2000 Gres=gpu:a100:4
PartitionName=batch Nodes=n1 Default=YES
PartitionName=gpu Nodes=n1
"""
# Out of order, because Slurm numbers the devices by their files and not by these lines.
_GRES_CONF = """
Name=gpu Type=a100 File=/dev/nvidia[2-3]
Name=gpu Type=a100 File=/dev/nvidia[0-1]
"""
_START_SLURM = """
mkdir state spool
for minor in 0 1 2 3; do mknod -m 666 /dev/nvidia$minor c 195 $minor; done
(umask 077; head -c 128 /dev/urandom >munge.key)
munged --force --key-file=/run/munge.key --socket=/run/munge.sock --pid-file=/run/munged.pid \\
    --seed-file=/run/munge.seed --log-file=/run/munged.log
slurmctld -D >$SHARED/slurmctld.log 2>&1 &
(
    [ $CGROUPS = v1 ] || echo $BASHPID >/sys/fs/cgroup/system.slice/slurmd.service/cgroup.procs
    exec slurmd -D >$SHARED/slurmd.log 2>&1
) &
"""


def why_unavailable():
    if os.geteuid() != 0:
        return "the guest's Slurm needs root"
    missing = missing_programs("linux.uml", "ip", "slurmd", "slurmctld", "munged", "cc", path=PATH)
    return f"not installed: {', '.join(missing)}; .ci/packages names Debian's packages" if missing else None


def cgroup_versions():
    """Debian 13's kernel is built without v1's memory controller. There, only the captured trees test v1."""
    if why_unavailable():
        return ["v2", "v1"]
    built_with = subprocess.run(["linux.uml", "--showconfig"], env={"PATH": PATH}, capture_output=True).stdout
    return ["v2"] if b"CONFIG_MEMCG_V1 is not set" in built_with else ["v2", "v1"]


class Guest(Daemon):
    """`cgroups` is v1 or v2. The folder `shared` has the same path inside and outside."""

    def __init__(self, cgroups):
        self.cgroups = cgroups
        self.shared = Path(tempfile.mkdtemp(prefix="otel-slurm-guest-"))
        self._numbers = itertools.count()
        self._write_settings()
        command = [
            *("linux.uml", "mem=1200M", "root=/dev/root", "rootfstype=hostfs", "ro", "quiet"),
            *("con=null", "con0=null,fd:1", f"uml_dir={self.shared}"),
            f"init={Path(__file__).with_name('guest_init.sh')}",
            *(f"SHARED={self.shared}", f"CGROUPS={cgroups}"),
        ]
        # The guest's memory is a file in TMPDIR.
        super().__init__(command, self.shared / "kernel.log", {"PATH": SYSTEM_PATH, "TMPDIR": "/dev/shm"})
        try:
            self.run(_START_SLURM)
            self.wait_until(lambda: self.run("sinfo -h -p batch -o %t || true") == "idle", "the node", 180)
        except BaseException:
            self.__exit__()
            raise

    def _write_settings(self):
        self.shared.chmod(0o755)
        (self.shared / "commands").mkdir()
        constraints = "ConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n"
        if self.cgroups == "v1":  # v2 would need eBPF, which this kernel lacks
            constraints += "ConstrainDevices=yes\n"
        files = {
            "hosts": "127.0.0.1 localhost n1\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            "slurm.conf": _SLURM_CONF,
            "gres.conf": _GRES_CONF,
            "cgroup.conf": f"CgroupPlugin=cgroup/{self.cgroups}\nIgnoreSystemd=yes\n{constraints}",
        }
        for name, text in files.items():
            (self.shared / name).write_text(text)

    def run(self, script, status=0):
        """Runs a bash script as root in the guest, and returns its output."""
        command = self.shared / f"commands/{next(self._numbers)}"
        variables = f"export PATH={PATH} SLURM_CONF={self.shared}/slurm.conf LANG=C.UTF-8 TMPDIR=/run\n"
        command.write_text(variables + script)
        command.rename(command.with_suffix(".sh"))
        ended = command.with_suffix(".status")
        self.wait_until(lambda: ended.exists() and ended.read_text(), script, 180)
        output = command.with_suffix(".output").read_text(errors="replace")
        assert int(ended.read_text()) == status, f"{script}\n{output}"
        return output.strip()

    def submit(self, options, script="exec sleep 1h", user="daemon"):
        """Returns the job's id."""
        sbatch = f"sbatch --parsable --output=/dev/null {options} --wrap {shlex.quote(script)}"
        return self.run(f"{as_user(user)} {sbatch}").splitlines()[-1]

    def page(self, port):
        """What an agent in the guest serves; empty until it has a reading."""
        return Page.parse(self.page_text(port))

    def page_text(self, port):
        request = f"exec 3<>/dev/tcp/127.0.0.1/{port} && printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3"
        head, _, body = self.run(f"({request} && cat <&3) || true").partition("\n\n")
        return body + "\n" if " 200 " in head.partition("\n")[0] else ""

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.shared)


def as_user(user):
    return f"setpriv --reuid={user} --regid={user} --clear-groups"
