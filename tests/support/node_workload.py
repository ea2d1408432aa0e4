"""The jobs that run in the guest, for the live tests and for the trees in tests/node/trees/."""

import shlex
import sys
from types import SimpleNamespace

from tests.support.agent import ROOT
from tests.support.daemons import wait_until
from tests.support.guest import as_user

MIB = 1024 * 1024
FILE_MIB = 150
SECRET = "not-for-metrics"
HOSTILE_ACCOUNT = 'a"}\\\n# \x1b[2J\ufffd'

# Stopped until a test lets it spin, since the guest has one CPU.
SPIN = "kill -STOP $$; while :; do :; done"
HOLD_100_MIB = "dd if=/dev/zero bs=100M count=1 | sleep 1h"
OUT_OF_MEMORY = "dd if=/dev/zero of=/dev/null bs=100M count=1; exec sleep 1h"
_LIAR = r"""
export SLURM_JOB_ACCOUNT=$'a"}\\\n# \e[2J\xff' SLURM_JOB_QOS=$(printf '%05000d' 0)
export SLURM_JOB_GPUS=999,-1,x SLURM_CPUS_ON_NODE=99999999999999999999999 SLURM_JOB_USER=root
exec -a 'slurmstepd: [4242.batch]' sleep 1h
"""


def submit_workload(guest):
    """Returns the jobs' ids, once each has done what it is for."""
    with (guest.shared / "large").open("wb") as large:
        large.truncate(FILE_MIB * MIB)
    # The file stays open, or this file system would drop its cache.
    read_file = f"exec 3<{guest.shared}/large; cat <&3 >/dev/null; exec sleep 1h"
    odd_name = shlex.quote('[9.batch] "\n\x1b')
    jobs = SimpleNamespace(
        spinner=guest.submit("-A physics -c 2", SPIN),
        holder=guest.submit("-A chem --mem=200", f"exec env TOKEN={SECRET} sh -c '{HOLD_100_MIB}'", "bin"),
        reader=guest.submit("-A chem --mem=300", read_file, "bin"),
        killed=guest.submit("-A bio --mem=50", OUT_OF_MEMORY),
        two_gpus=guest.submit("-A ml -p gpu --gres=gpu:2", user="games"),
        one_gpu=guest.submit("-A vision -p gpu --gres=gpu:1", user="man"),
        liar=guest.submit(f"-A physics -J {odd_name}", f"exec bash -c {shlex.quote(_LIAR)}"),
        silent=guest.submit("-A physics", "exec env -i sleep 1h"),
    )
    wait_for_sleepers(guest, 7)
    guest.run(f"{as_user('news')} srun -J srun -A ml -p gpu -n 2 --gres=gpu:1 sleep 1h >/dev/null 2>&1 &")
    guest.run(f"{as_user('lp')} salloc -J salloc -A physics --no-shell")
    wait_for_sleepers(guest, 9)
    jobs.srun, jobs.salloc = (guest.run(f"squeue -h -n {name} -o %i") for name in ("srun", "salloc"))
    return jobs


def wait_for_sleepers(guest, count):
    """Until that many processes run `sleep 1h`. Asking more often would slow their start."""
    # srun, env and setpriv have those words too, before any task has begun.
    script = "sleep 1; grep -lszx 1h /proc/[0-9]*/cmdline | xargs -r grep -LszxE 'srun|env|setpriv' || true"
    wait_until(lambda: len(guest.run(script).split()) >= count, f"{count} jobs to sleep", 600)


def first_pid(guest, job):
    paths = guest.run(f"grep -lszx SLURM_JOB_ID={job} /proc/[0-9]*/environ || true")
    return min(int(path.split("/")[2]) for path in paths.split())


def agent_command(*arguments, capabilities=("dac_read_search", "sys_ptrace"), env=None):
    """As an ordinary user with just these capabilities, or as root without any."""
    granted = ",".join(f"+{name}" for name in capabilities)
    privileges = f"{as_user('mail')} --inh-caps={granted} --ambient-caps={granted}"
    if not capabilities:  # only its owner may be able to read the checkout
        privileges = "setpriv --bounding-set=-all --inh-caps=-all"
    variables = [f"{name}={value}" for name, value in {"PYTHONPATH": ROOT, **(env or {})}.items()]
    program = ["env", *variables, sys.executable, "-m", "otel_slurm", *map(str, arguments)]
    return f"{privileges} {shlex.join(program)}"
