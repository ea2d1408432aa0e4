"""Our mapping of Slurm's GPU indexes against `slurmd -G`'s, for generated settings and devices.

slurmd detects the devices in a fake_gpus.conf, which is written as its NVML plugin would describe them.
"""

import functools
import os
import random
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from otel_slurm.node.gpu_order import slurm_order
from otel_slurm.node.nvml import Device
from otel_slurm.node.slurm_conf import NodeConf
from otel_slurm.node.slurmd import find_slurmds
from tests.support import guest as guests
from tests.support.daemons import Daemon
from tests.support.slurm import release

pytestmark = pytest.mark.live

CASES = 150
RELEASE = functools.cache(release)
MODELS = {
    "NVIDIA A100-SXM4-40GB": ("a100", "A100", "a100-sxm4"),
    "NVIDIA A10": ("a10", "nvidia_a10"),
    "Tesla V100": ("v100", "tesla"),
    "NVIDIA T400": ("t400",),
}
PROFILES = ("1g.5gb", "3g.20gb")


class Case:
    """One node. `files` has the device files of each GPU or MIG instance, by UUID."""

    def __init__(self, seed, sorts_instances):
        self.random = random.Random(seed)
        self.detector = self.random.choice(["off", "off", "nvml", "nvml", "nvml", "nvidia"])
        self.gpus, self.files, self.kinds, self.detected = [], {}, {}, []
        models = self.random.sample(sorted(MODELS), self.random.randint(1, 3))
        aliases = {model: self.random.choice(MODELS[model]) for model in models}
        minors = self.random.sample(range(12), self.random.randint(1, 6))
        for place, minor in enumerate(minors):
            model = self.random.choice(models)
            gpu = Device(f"GPU-{minor}", model, minor)
            self.gpus.append(gpu)
            if "A100" in model and self.detector != "nvidia" and self.random.random() < 0.4:
                self._add_instances(gpu, sorts_instances)
            else:
                links = _links(place, len(minors)) if self.detector == "nvml" else "(null)"
                self._add(
                    gpu, [f"/dev/nvidia{minor}"], aliases[model], model.lower().replace(" ", "_"), links
                )
        self.has_instances = any(gpu.instances for gpu in self.gpus)
        used = self.random.sample(sorted(self.files), self.random.randint(1, len(self.files)))
        self.gres = self._gres(used)
        self.gres_conf = self._gres_conf(used)

    def _add(self, device, files, kind, name, links):
        self.files[device.uuid], self.kinds[device.uuid] = files, kind
        self.detected.append(f"{name}|4|0-3|{links}|{','.join(files)}")

    def _add_instances(self, gpu, are_sorted):
        ids = sorted(self.random.sample(range(1, 14), self.random.randint(1, 3)))
        for place, number in enumerate(ids):
            profile = self.random.choice(PROFILES)
            mig = Device(f"MIG-{gpu.minor}-{number}", f"{gpu.name} MIG {profile}")
            mig.gpu_instance_id, mig.compute_instance_id = number, 0
            gpu.instances.append(mig)
            first = 3 + 135 * gpu.minor + 9 * number
            files = [
                f"/dev/nvidia{gpu.minor}",
                *(f"/dev/nvidia-caps/nvidia-cap{n}" for n in (first, first + 1)),
            ]
            links = _links(place, len(ids)) if are_sorted else "(null)"
            self._add(mig, files, profile, f"nvidia_a100_{profile}", links)

    def _gres(self, used):
        """With a count that may be lower than gres.conf's."""
        kinds = [self.kinds[uuid] for uuid in used]
        if len(kinds) > 1 and self.random.random() < 0.4:
            kinds.pop(self.random.randrange(len(kinds)))
        self.is_typed = self.random.random() < 0.75
        if not self.is_typed:
            return f"gpu:{len(kinds)}"
        self.random.shuffle(kinds)
        forms = ("gpu:{}:{}", "gpu:{}:{}", "gpu:{}:no_consume:{}")
        items = [self.random.choice(forms).format(kind, kinds.count(kind)) for kind in dict.fromkeys(kinds)]
        return ",".join(
            re.sub(r"(?<!gb)(?<!no_consume):1$", self.random.choice([":1", ""]), item) for item in items
        )

    def _gres_conf(self, used):
        choice, lines = self.random.choice, []
        has_types = self.is_typed or choice([False, True])
        left = list(used) if self.detector == "off" or choice([False, True]) else []
        while left:
            uuid = left.pop()
            files = self.files[uuid]
            if len(files) > 1:
                setting = f"MultipleFiles={','.join(files)}"
            else:
                alike = [
                    each
                    for each in left
                    if self.kinds[each] == self.kinds[uuid] and len(self.files[each]) == 1
                ]
                group = [uuid, *alike[: self.random.randint(0, 3)]]
                left = [each for each in left if each not in group]
                numbers = ",".join(each.removeprefix("GPU-") for each in group)
                listed = choice([f"/dev/nvidia[{numbers}]", ",".join(self.files[each][0] for each in group)])
                setting = f"{choice(['File', 'Files', 'file'])}={listed}"
            kind = f"Type={self.kinds[uuid]} " if has_types else ""
            lines.append(f"{choice(['', '', 'NodeName=n1 ', 'NodeName=n[1-3],m7 '])}Name=gpu {kind}{setting}")
        lines.append("NodeName=n9 AutoDetect=off Name=gpu Type=other File=/dev/nvidia13")
        # A fake_gpus.conf takes the place of any detector, and not every build has these two.
        if self.detector != "off":
            lines.append(choice(["{}", "NodeName=n1 {}"]).format(f"AutoDetect={self.detector}"))
        self.random.shuffle(lines)
        return lines

    def write(self, folder):
        """Our files, and beside them slurmd's."""
        node = self.random.choice(
            ["NodeName=n[1-2] CPUs=4 Gres={}", "NodeName=DEFAULT Gres={}\nNodeName=n1 CPUs=4"]
        )
        for reader in ("agent", "slurmd"):
            lines = [line for line in self.gres_conf if reader == "agent" or not re.search("Detect=nv", line)]
            files = {
                "slurm.conf": "ClusterName=Lab\nSlurmctldHost=n1\nSlurmUser=root\nGresTypes=gpu\n"
                "SlurmdParameters=config_overrides\nProctrackType=proctrack/pgid\nInclude %c.conf",
                "lab.conf": f"AuthInfo=socket={folder.parent}/socket\n{node.format(self.gres)}",
                "cgroup.conf": f"CgroupPlugin={'disabled' if RELEASE() >= (24, 5) else 'cgroup/v1'}",
                "gres.conf": "\n".join([*lines[:1], "Include more.conf"]),
                "more.conf": "\n".join(lines[1:]),
            }
            if reader == "slurmd" and self.detector != "off":
                files["fake_gpus.conf"] = "\n".join(self.detected)
            (folder / reader).mkdir(parents=True)
            for name, text in files.items():
                # The device files must exist, so slurmd gets plain ones.
                text = text.replace("/dev/", f"{folder.parent}/") if reader == "slurmd" else text
                (folder / reader / name).write_text(text + "\n")
        for files in self.files.values():
            for file in files:
                path = folder.parent / file.removeprefix("/dev/")
                path.parent.mkdir(exist_ok=True)
                path.touch()


def _links(place, count):
    return ",".join("-1" if other == place else "0" for other in range(count))


def slurms_mapping(folder, case):
    """The UUID and the type of each index."""
    env = {"PATH": guests.PATH, "SLURM_CONF": str(folder / "slurmd/slurm.conf")}
    done = subprocess.run(["slurmd", "-G", "-N", "n1"], env=env, capture_output=True, text=True, timeout=60)
    output = (done.stdout + done.stderr).replace(f"{folder.parent}/", "/dev/")
    by_files = {tuple(files): uuid for uuid, files in case.files.items()}
    mapping = []
    for kind, count, listed in re.findall(r"Gres Name=gpu Type=(\S+) Count=(\d+) .*?File=(\S+)", output):
        command = ["scontrol", "show", "hostnames", listed]
        files = (
            subprocess.check_output(command, env=env, text=True).split()
            if "[" in listed
            else listed.split(",")
        )
        devices = [files] if count == "1" else [[file] for file in files]
        mapping += [(by_files[tuple(files)], None if kind == "(null)" else kind) for files in devices]
    return mapping, output


@pytest.fixture
def slurmd(tmp_path):
    """As the agent finds it among the processes, with the plugins that tell its release."""
    if reason := guests.why_unavailable():
        pytest.skip(reason)
    process = tmp_path / "proc/7"
    process.mkdir(parents=True)
    files = {
        "comm": "slurmd\n",
        "status": "Uid:\t0\t0\t0\t0\n",
        "cmdline": f"{guests.PREFIX}/sbin/slurmd\0-D\0",
    }
    for name, text in files.items():
        (process / name).write_text(text)
    [found] = find_slurmds(str(process.parent))
    return found


@pytest.fixture
def short_path():
    """With a munged. It is short, as slurmd reads only 256 characters of a line in fake_gpus.conf."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(128))
        files = [f"--{file}={folder}/{file}" for file in ("socket", "pid-file", "seed-file")]
        munged = Daemon(["munged", "-Ff", f"--key-file={folder}/key", *files], folder / "munged.log")
        try:
            munged.wait_until((folder / "socket").exists, "munged")
            yield folder
        finally:
            munged.kill()


def test_each_index_leads_to_the_device_that_slurmd_names(slurmd, short_path):
    sorts_instances = RELEASE() < (23, 11)
    whole = 0
    for seed in range(CASES):
        case, folder = Case(seed, sorts_instances), short_path / str(seed)
        case.write(folder)
        expected, output = slurms_mapping(folder, case)
        slots = slurm_order(NodeConf(folder / "agent/slurm.conf").gpu_conf("n1", [slurmd]), case.gpus)
        ours = [(slot.device and slot.device.uuid, slot.type) for slot in slots or ()]
        story = "\n".join([f"seed {seed}", case.gres, *case.gres_conf, *case.detected, output])
        wanted = sum(
            int(count or 1) for count in re.findall(r"gpu(?::[^,]*?)??(?::(\d+))?(?:,|$)", case.gres)
        )
        if len(expected) < wanted or "duplicate" in output:  # slurmctld refuses such a node
            assert slots is None or "duplicate" in output, story
        elif sorts_instances and case.has_instances and case.detector == "nvml":
            # That release sorts them by a number that NVML gives and we lack, so some stay unknown.
            assert len(ours) == len(expected), story
            assert all(our in (None, its) for (our, _), (its, _) in zip(ours, expected, strict=True)), story
        else:
            assert ours == expected, story
            whole += 1
    print(f"Slurm {RELEASE()}: {whole} of {CASES} cases are mapped whole, and equal")
    assert whole > CASES * 0.7
