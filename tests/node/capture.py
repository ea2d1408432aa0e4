"""Keeps a guest's cgroups and /proc, with the workload running, in trees/.

As root: python -m tests.node.capture v1|v2. OTEL_SLURM_TEST_PREFIX chooses the Slurm.
"""

import gzip
import json
import sys
from pathlib import Path

from tests.support.agent import ROOT
from tests.support.guest import Guest
from tests.support.node_workload import submit_workload

# Runs in the guest. Of an environment it keeps only Slurm's variables that name no path.
_DUMP = r"""
import contextlib, json, os, sys

files, pids = {}, set()
for folder, _, names in os.walk("/sys/fs/cgroup"):
    for name in names:
        with contextlib.suppress(OSError), open(f"{folder}/{name}", encoding="latin-1") as file:
            text = files[f"{folder}/{name}".replace("/sys/fs/", "").replace("/cpu,", "/")] = file.read()
            if name == "cgroup.procs" and "slurm" in folder and "slurmd" not in folder:
                pids.update(text.split())
for pid in pids:
    for name in ("cgroup", "cmdline", "environ", "status"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", encoding="latin-1") as file:
            files[f"proc/{pid}/{name}"] = file.read()
    variables = files.get(f"proc/{pid}/environ", "").split("\0")
    kept = [v for v in variables if v.startswith(("SLURM", "CUDA", "TOKEN")) and "/" not in v]
    files[f"proc/{pid}/environ"] = "".join(f"{variable}\0" for variable in kept)
json.dump(files, sys.stdout)
"""


def main(cgroups):
    with Guest(cgroups) as guest:
        jobs = submit_workload(guest)
        release = guest.run("sinfo --version").split()[1][:5]
        files = json.loads(guest.run(f"{sys.executable} -S - <<'END'\n{_DUMP}\nEND"))
    tree = json.dumps({"jobs": vars(jobs), "files": files}, indent=0, sort_keys=True)
    path = Path(__file__).with_name("trees") / f"{release}-{cgroups}.json.gz"
    path.write_bytes(gzip.compress(tree.encode(), mtime=0))
    print(path.relative_to(ROOT))


if __name__ == "__main__":
    main(sys.argv[1])
