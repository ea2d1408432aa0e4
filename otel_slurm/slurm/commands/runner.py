"""Finds Slurm's commands and runs them in a clean environment."""

import os
import shutil

from otel_slurm.config import Cluster
from otel_slurm.config.secret_variables import environment_without_secrets
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.processes import Processes
from otel_slurm.slurm.transport import Reply, Stream
from otel_slurm.support.errors import SetupError

_SCRUBBED = (
    *("SQUEUE_", "SINFO_", "SACCT_", "SCONTROL_", "SSHARE_", "SSTAT_", "SREPORT_"),  # filter or multiply rows
    "SLURM_CLUSTERS",
    "SLURM_JWT",  # would replace munge: it expires, slurmd refuses it, and it may be another cluster's
)
_PINNED = {
    "SLURM_TIME_FORMAT": "%s",
    "SLURM_BITSTR_LEN": "0",  # whole array strings
    "TZ": "UTC0",  # without it, libc checks the zone file for every time it prints
    "LC_ALL": "C",
}
_ESSENTIAL = ("squeue", "scontrol", "sdiag")


def slurm_environment(cluster: Cluster) -> dict[str, str]:
    inherited = {
        name: value for name, value in environment_without_secrets().items() if not name.startswith(_SCRUBBED)
    }
    return inherited | _PINNED | ({"SLURM_CONF": cluster.slurm_conf} if cluster.slurm_conf else {})


class Runner:
    """The transport of the command backend."""

    def __init__(self, cluster: Cluster, max_bytes: int) -> None:
        self._folder = cluster.bin_dir
        self._cluster = cluster
        self._processes = Processes(max_bytes)
        place = f"in {self._folder}" if self._folder else "on PATH"
        for command in _ESSENTIAL:
            if not shutil.which(command, path=self._folder):
                raise SetupError(
                    f"Slurm's command {command} is not {place}",
                    "install Slurm's client, or set bin_dir, or use --rest-url, or try --demo",
                )
        # Slurm's commands would wait a minute for the file to appear.
        if (conf := slurm_environment(cluster).get("SLURM_CONF")) and not os.access(conf, os.R_OK):
            raise SetupError(f"cannot read the slurm.conf at {conf}", "check slurm_conf and SLURM_CONF")

    def ask(self, name: str, request: tuple[str, ...], poll: PollContext) -> Reply:
        return self.stream(name, request, poll).whole()

    def stream(self, name: str, request: tuple[str, ...], poll: PollContext) -> Stream:
        program = f"{self._folder}/{request[0]}" if self._folder else request[0]
        environment = slurm_environment(self._cluster)
        if request[0] == "sreport":  # it rounds to local hours, which are not UTC's in every zone
            environment["TZ"] = os.environ.get("TZ", ":/etc/localtime")
        return Stream(request, self._processes.output(program, request, poll, environment))

    def close(self) -> None:
        self._processes.close()
