"""The golden files. `make golden` runs this module, to store the outputs after a change that was meant.

One recording's output is stored whole. Every other file holds only what differs from a similar recording,
which its first line names. So a change that all recordings share is shown once by `git diff`.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

from tests.golden.outputs import output_of
from tests.support.agent import RECORDINGS, ROOT

FOLDER = Path(__file__).parent / "expected"
ALL_RECORDINGS = {
    path.stem: path for path in [*sorted(RECORDINGS.glob("*.zip")), ROOT / "otel_slurm/demo.zip"]
}
_WHOLE = "26.05-commands"
_ABSENT = "(absent)"


def base_of(name):
    """Names the recording that this one differs from: its cluster's commands, or the whole one."""
    if name == _WHOLE:
        return None
    cluster, is_rest, _ = name.partition("-v0.")
    return f"{cluster}-commands" if is_rest else _WHOLE


def stored_text(name):
    return (FOLDER / f"{name}.txt").read_text(encoding="utf-8")


def stored_output(name):
    """The whole output of a recording, put together from its file and those of its bases."""
    if name is None:
        return {}
    output, heading = stored_output(base_of(name)), None
    for line in stored_text(name).splitlines()[1:]:
        if line.startswith(" "):
            item, value = line[1:].split("\t")
            output[heading, item] = value
        else:
            heading = line
    return {key: value for key, value in output.items() if value != _ABSENT}


def as_text(name, output, base):
    different = {key: value for key, value in output.items() if base.get(key) != value}
    different |= {key: _ABSENT for key in base if key not in output}
    lines = [f"# What differs from {base_of(name)}.txt" if base else "# The whole output"]
    for heading, keys in groupby(different, lambda key: key[0]):
        lines += [heading, *(f" {item}\t{different[heading, item]}" for _, item in keys)]
    return "".join(f"{line}\n" for line in lines)


def store():
    with ThreadPoolExecutor(2) as pool:
        outputs = dict(zip(ALL_RECORDINGS, pool.map(output_of, ALL_RECORDINGS.values()), strict=True))
    for path in FOLDER.iterdir():
        path.unlink()
    for name in sorted(outputs, key=_depth):
        text = as_text(name, outputs[name], stored_output(base_of(name)))
        (FOLDER / f"{name}.txt").write_text(text, encoding="utf-8")


def _depth(name):
    return 0 if name is None else 1 + _depth(base_of(name))


if __name__ == "__main__":
    store()
