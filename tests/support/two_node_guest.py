"""A guest with a second slurmd, which a heterogeneous job needs, and with settings of a test's own."""

from tests.support.guest import Guest

_SECOND_NODE = """
NodeName=n2 NodeHostname=n1 NodeAddr=127.0.0.1 Port=7002 CPUs=16 RealMemory=2000 Gres=gpu:a100:2
PartitionName=second Nodes=n2
"""
_GRES_CONF = """
NodeName=n1 Name=gpu Type=a100 File=/dev/nvidia[2-3]
NodeName=n1 Name=gpu Type=a100 File=/dev/nvidia[0-1]
NodeName=n2 Name=gpu Type=a100 File=/dev/nvidia[4-5]
"""
_START_SECOND = """
for minor in 4 5; do mknod -m 666 /dev/nvidia$minor c 195 $minor; done
(
    if [ $CGROUPS = v2 ]; then
        mkdir /sys/fs/cgroup/system.slice/second.service
        echo $BASHPID >/sys/fs/cgroup/system.slice/second.service/cgroup.procs
    fi
    exec slurmd -D -N n2 >$SHARED/second.log 2>&1
) &
"""
MINORS = {"n1": (2, 3, 0, 1), "n2": (4, 5)}  # by Slurm's index


class TwoNodeGuest(Guest):
    """`settings` replace the usual PrologFlags in slurm.conf."""

    def __init__(self, cgroups, settings):
        self._settings = settings
        super().__init__(cgroups)
        try:
            self.run(_START_SECOND)
            self.wait_until(lambda: self.run("sinfo -h -p second -o %t") == "idle", "the second node", 180)
        except BaseException:
            self.__exit__()
            raise

    def _write_settings(self):
        super()._write_settings()
        conf = self.shared / "slurm.conf"
        text = conf.read_text().replace("PrologFlags=Contain", self._settings)
        text = text.replace("/run/spool", "/run/spool/%n").replace("slurmd.pid", "%n.pid")
        # Only the backfill scheduler starts a heterogeneous job.
        text = text.replace("SchedulerParameters=", "SchedulerParameters=bf_interval=1,")
        conf.write_text(text + _SECOND_NODE)
        (self.shared / "gres.conf").write_text(_GRES_CONF)
