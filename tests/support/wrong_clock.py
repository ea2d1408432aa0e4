"""A wrong clock for one process and the commands that it runs. The machine's own clock is left alone."""

import struct
import subprocess
from pathlib import Path


class WrongClock:
    """Give `env` to the process. `set` takes effect at once, also in processes that are running."""

    def __init__(self, folder, name, seconds_ahead=0):
        library, self._file = folder / "wrong_clock.so", folder / f"{name}.clock"
        if not library.exists():
            source = Path(__file__).with_suffix(".c")
            subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
        self._file.touch()
        self.set(seconds_ahead)
        self.env = {"LD_PRELOAD": library, "WRONG_CLOCK_FILE": self._file}

    def set(self, seconds_ahead):
        self.seconds_ahead = seconds_ahead
        with self._file.open("r+b") as file:  # in place, for it is mapped
            file.write(struct.pack("q", seconds_ahead))
