"""A private Slurm cluster of real daemons on loopback. It needs root.

OTEL_SLURM_TEST_PREFIX names a Slurm that is installed elsewhere than Debian's.
"""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.daemons import SYSTEM_PATH, Daemon, free_port, is_listening, missing_programs, wait_until

_PREFIX = os.environ.get("OTEL_SLURM_TEST_PREFIX")
PATH = f"{_PREFIX}/bin:{_PREFIX}/sbin:{SYSTEM_PATH}" if _PREFIX else SYSTEM_PATH
USERS = ("daemon", "bin", "games", "man", "lp", "mail", "news", "uucp")  # every Debian has them
SLEEP = "sleep 7200"


def why_unavailable():
    if os.geteuid() != 0:
        return "a live Slurm cluster needs root"
    programs = ("munged", "slurmctld", "slurmd", "slurmdbd", "slurmrestd", "squeue", "mariadbd", "setpriv")
    missing = missing_programs(*programs, path=PATH)
    return f"not installed: {', '.join(missing)}; .ci/packages lists Debian's packages" if missing else None


def release():
    """Such as (22, 5)."""
    words = subprocess.run(["slurmctld", "-V"], env={"PATH": PATH}, capture_output=True, text=True).stdout
    return tuple(map(int, words.split()[-1].split(".")[:2]))


@dataclass
class Node:
    name: str
    cpus: int = 32
    memory_mib: int = 131072
    gres: str = ""
    more: str = ""  # further words of its line in slurm.conf


@dataclass
class Site:
    nodes: list[Node]  # each gets a slurmd
    partitions: list[str]  # lines of slurm.conf, without "PartitionName="
    name: str = "lab"
    accounting: bool = True
    accounts: dict[str, str] = field(default_factory=dict)  # to their options for sacctmgr
    qos: dict[str, str] = field(default_factory=dict)
    settings: dict[str, object] = field(default_factory=dict)  # of slurm.conf; None removes a default
    extra_lines: list[str] = field(default_factory=list)


class Slurm:
    def __init__(self, site, database_of=None, parent=None):
        """`database_of` is a cluster whose munge and slurmdbd this one shares, as in a federation."""
        self.site = site
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir=parent or "/tmp"))  # short: it holds sockets
        self.folder.chmod(0o755)
        self.conf = self.folder / "slurm.conf"
        self.env = {"PATH": PATH, "SLURM_CONF": str(self.conf)}
        self.daemons = {}
        self.port, self.rest_port = free_port(), free_port()
        self.rest_url = f"http://127.0.0.1:{self.rest_port}"
        self.rest_socket = f"unix:{self.folder}/rest/socket"
        self._shared = database_of or self
        self._dbd_port = database_of._dbd_port if database_of else free_port()
        self._node_ports = {node.name: free_port() for node in site.nodes}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        # Job steps outlive their slurmd, so Slurm itself has to end them.
        with contextlib.suppress(Exception):
            assert self.daemons["slurmctld"].process.poll() is None
            for pool in self.run("sinfo -ah -o %R").split():
                self.run(f"scontrol update partitionname={pool} state=down")
            for state in ("RUNNING", "SUSPENDED"):
                self.run(f"scancel --state={state}", check=False)
            wait_until(lambda: not self.run("squeue -ah --local -t R,S,CG"), "jobs to end", 15)
        for daemon in reversed(self.daemons.values()):
            daemon.kill()
        self._kill_leftover_steps()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _kill_leftover_steps(self):
        """Our slurmd's steps and their jobs, known by this cluster's own SLURM_CONF or working folder."""
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                environment = (process / "environ").read_bytes().split(b"\0")
                is_job = f"SLURM_CONF={self.conf}".encode() in environment and any(
                    variable.startswith(b"SLURM_JOB_ID=") for variable in environment
                )
                if is_job or (process / "cwd").readlink() == self.folder:
                    os.kill(int(process.name), signal.SIGKILL)

    def run(self, command, user=None, check=True):
        words = shlex.split(command) if isinstance(command, str) else command
        done = subprocess.run(words, env=self.env, cwd="/", user=user, capture_output=True, timeout=120)
        assert not (check and done.returncode), f"{command}: {done.stderr or done.stdout}"
        return done.stdout.decode(errors="replace").strip()

    def submit(self, options, user="daemon", script=SLEEP, check=True):
        words = shlex.split(options) if isinstance(options, str) else options
        script = f"echo >{self.folder}/begun/$SLURM_JOB_ID; {script}"
        command = ["sbatch", "--parsable", "-o", "/dev/null", *words, "--wrap", script]
        return self.run(command, user, check).split(";")[0]

    def start(self, options, user="daemon", script=SLEEP, until="RUNNING"):
        return self.wait_for(self.submit(options, user, script), until)

    def wait_for(self, job, state):
        """For RUNNING, it also waits for the script: Slurm says so before the node has launched the job."""

        def rows_in_state():
            rows = [row.split("|") for row in self.run(f"squeue -ah -t all -j {job} -o %T|%A|%i").split()]
            return {row[0] for row in rows} == {state} and rows

        rows = wait_until(rows_in_state, f"{job} {state}")
        for _, number, shown in rows if state == "RUNNING" else ():
            if shown.partition("+")[2] in ("", "0"):  # only the first component has a script
                wait_until((self.folder / "begun" / number).exists, f"the script of {shown}")
        return job

    def make_eligible(self, job):
        """Ends a requeued job's wait, but not on a whole minute: that is how a scrontab entry is told."""
        wait_until(lambda: 1 <= time.time() % 60 < 55, "a time away from the whole minute")
        self.run(f"scontrol update jobid={job} starttime=now", check=False)

    def has_steps(self, job):
        """Whether a node still has one, which may be so when the controller has given the job up."""
        return any((self.folder / "spool").glob(f"*/*_{job}.*"))

    def token(self, user="root", seconds=86400):
        return self.run(f"scontrol token username={user} lifespan={seconds}").partition("=")[2]

    def rpc_counts(self):
        """Calls by type, this sdiag's own not included."""
        rows = [
            line.split() for line in self.run("sdiag").splitlines() if line.strip().startswith("REQUEST_")
        ]
        return {row[0]: int(word[6:]) for row in rows for word in row if word.startswith("count:")}

    def start_controller(self):
        if "slurmctld" in self.daemons:
            self.daemons["slurmctld"].start()
        else:
            self._spawn("slurmctld", "slurmctld -D")
        self.daemons["slurmctld"].wait_until(
            lambda: is_listening(self.port) and "is UP" in self.run("scontrol ping", check=False),
            "slurmctld",
            300,
        )

    def restart_controller(self, **settings):
        self.daemons["slurmctld"].terminate()
        self.site.settings.update(settings)
        self._write_slurm_conf()
        self.start_controller()

    def reconfigure(self):
        self._write_slurm_conf()
        self.run("scontrol reconfigure")

    def start_rest(self, **env):
        """Starts slurmrestd, or starts it again with these variables."""
        if "slurmrestd" in self.daemons:
            self.daemons["slurmrestd"].kill()
            (self.folder / "rest/socket").unlink(missing_ok=True)
        # The database plugins do not load without slurmdbd.
        plugins = "" if self.site.accounting else "-s v0.0.38" if release() < (23, 2) else "-s slurmctld"
        self._spawn(
            "slurmrestd",
            f"slurmrestd {plugins} -a rest_auth/jwt 127.0.0.1:{self.rest_port} {self.rest_socket}",
            user="daemon",
            SLURM_JWT="daemon",
            SLURMRESTD_SECURITY="disable_unshare_sysv,disable_unshare_files",
            **env,
        ).wait_until(
            lambda: is_listening(self.rest_port) and (self.folder / "rest/socket").exists(), "slurmrestd"
        )

    def _spawn(self, name, command, user=None, **env):
        self.daemons[name] = Daemon(shlex.split(command), self.folder / f"{name}.log", self.env | env, user)
        return self.daemons[name]

    def _write(self, name, content, mode=0o644):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else "\n".join([*content, ""]).encode())
        path.chmod(mode)

    def _start(self):
        for name in (
            "state",
            "rest",
            "devices",
            "begun",
            *(f"spool/{node.name}" for node in self.site.nodes),
        ):
            (self.folder / name).mkdir(parents=True)
        (self.folder / "begun").chmod(0o777)
        shutil.chown(self.folder / "rest", "daemon")
        self._write_slurm_conf()
        self._write_device_confs()
        if self._shared is self:
            self._start_munge()
            if self.site.accounting:
                self._start_database()
        if self.site.accounting:
            self._add_associations()
        self.start_controller()
        for node in self.site.nodes:
            self._spawn(f"slurmd-{node.name}", f"slurmd -D -N {node.name}")
        self.start_rest()
        for node in self.site.nodes:
            self.daemons[f"slurmd-{node.name}"].wait_until(
                lambda name=node.name: " State=IDLE " in self.run(f"scontrol -o show node {name}"), node.name
            )

    def _authentication(self):
        folder = self._shared.folder
        return {
            "SlurmUser": "root",
            "AuthType": "auth/munge",
            "AuthInfo": f"socket={folder}/munge.socket",
            "AuthAltTypes": "auth/jwt",
            "AuthAltParameters": f"jwt_key={folder}/jwt.key",
        }

    def _write_slurm_conf(self):
        folder, site = self.folder, self.site
        settings = {
            "ClusterName": site.name,
            "SlurmctldHost": f"{socket.gethostname().split('.')[0]}(127.0.0.1)",
            "SlurmctldPort": self.port,
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            **self._authentication(),
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool/%n",
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdPidFile": folder / "slurmd-%n.pid",
            "SlurmdParameters": "config_overrides",  # the nodes are larger than this machine
            "SlurmdTimeout": 0,
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "JobAcctGatherType": "jobacct_gather/linux",
            "MpiDefault": "none",
            "MailProg": "/bin/true",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_Core_Memory",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,bf_interval=2",
            "PriorityType": "priority/multifactor",
            "PriorityWeightQOS": 1000,
            "GresTypes": "gpu,shard",
            "DefMemPerCPU": 1024,
            "MaxJobCount": 5_000_000,
            "MaxArraySize": 4_000_001,
            "MinJobAge": 86400,
        }
        if site.accounting:
            settings |= {
                "AccountingStorageType": "accounting_storage/slurmdbd",
                "AccountingStorageHost": "127.0.0.1",
                "AccountingStoragePort": self._dbd_port,
                "AccountingStoragePass": self._shared.folder / "munge.socket",
                "AccountingStorageEnforce": "associations,limits,qos",
            }
        nodes = [
            f"NodeName={node.name} NodeAddr=127.0.0.1 Port={self._node_ports[node.name]} Sockets=2 "
            f"CoresPerSocket={node.cpus // 2} ThreadsPerCore=1 RealMemory={node.memory_mib} "
            f"{'Gres=' + node.gres if node.gres else ''} {node.more}"
            for node in site.nodes
        ]
        lines = [f"{key}={value}" for key, value in (settings | site.settings).items() if value is not None]
        self._write(
            "slurm.conf",
            [*lines, *nodes, *site.extra_lines, *(f"PartitionName={p}" for p in site.partitions)],
        )

    def _write_device_confs(self):
        lines = []
        for node in self.site.nodes:
            for item in filter(None, node.gres.split(",")):
                name, *kind, count = item.split(":")
                line = f"NodeName={node.name} Name={name}" + "".join(f" Type={word}" for word in kind)
                if name != "gpu":
                    lines.append(f"{line} Count={count}")
                for _ in range(int(count) if name == "gpu" else 0):
                    device = self.folder / f"devices/gpu{len(lines)}"
                    os.mknod(device, 0o020666, os.makedev(1, 3))  # Slurm only checks that it is a device
                    lines.append(f"{line} File={device}")
        self._write("gres.conf", lines)
        self._write("cgroup.conf", [f"CgroupPlugin={'disabled' if release() >= (24, 5) else 'cgroup/v1'}"])

    def _start_munge(self):
        folder = self.folder
        self._write("munge.key", os.urandom(128), 0o600)
        self._write("jwt.key", os.urandom(32), 0o600)
        self._spawn(
            "munged",
            f"munged --foreground --force --key-file={folder}/munge.key --socket={folder}/munge.socket "
            f"--pid-file={folder}/munged.pid --seed-file={folder}/munge.seed",
        ).wait_until((folder / "munge.socket").exists, "munged")

    def _start_database(self):
        folder, port = self.folder, free_port()
        options = f"--no-defaults --datadir={folder}/db --tmpdir={folder} --user=root"
        options += " --innodb-flush-log-at-trx-commit=0"
        self.run(f"mariadb-install-db {options} --skip-test-db")
        self._spawn(
            "mariadbd",
            f"mariadbd {options} --bind-address=127.0.0.1 --port={port} --socket={folder}/db.socket "
            "--skip-grant-tables",
        ).wait_until((folder / "db.socket").exists, "MariaDB")
        # With Debian 13's MariaDB library, slurmdbd dies on its first start if it has to create this itself.
        self.run(f"mariadb --no-defaults --socket={folder}/db.socket -e 'create database slurm_acct_db'")
        settings = self._authentication() | {
            "DbdHost": "localhost",
            "DbdAddr": "127.0.0.1",
            "DbdPort": self._dbd_port,
            "CommunicationParameters": "NoInAddrAny",
            "PidFile": folder / "slurmdbd.pid",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": "127.0.0.1",
            "StoragePort": port,
            "StorageUser": "root",
        }
        self._write("slurmdbd.conf", [f"{key}={value}" for key, value in settings.items()], 0o600)
        self._spawn("slurmdbd", "slurmdbd -D").wait_until(
            lambda: "normal" in self.run("sacctmgr -nP show qos", check=False), "slurmdbd"
        )

    def _add_associations(self):
        site = self.site
        self.run(f"sacctmgr -i add cluster {site.name}")
        for name, options in site.qos.items():
            self.run(f"sacctmgr -i add qos {name} {options}")
        for names, options in site.accounts.items():
            self.run(f"sacctmgr -i add account {names} cluster={site.name} {options}")
        if site.accounts:
            accounts = ",".join(site.accounts)
            self.run(
                f"sacctmgr -i add user {','.join(USERS)} cluster={site.name} account={accounts} "
                f"defaultaccount={accounts.split(',')[0]} qos={','.join(['normal', *site.qos])}"
            )
