"""What the agent learns of slurm.conf from the controller."""

import pytest

from otel_slurm.config import Cluster, Config, Rest
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.connect import connect
from tests.support.slurm import PATH, Node, Site, Slurm, release


@pytest.mark.parametrize("parameters", [None, "enable"])
def test_it_learns_whether_scrontab_is_on(needs_slurm, monkeypatch, parameters):
    settings = {"ScronParameters": parameters}
    with Slurm(Site([Node("n1")], ["batch Nodes=n1"], accounting=False, settings=settings)) as slurm:
        monkeypatch.setenv("PATH", PATH)
        monkeypatch.setenv("SLURM_JWT", slurm.token())
        clusters = [Cluster(slurm_conf=slurm.env["SLURM_CONF"]), Cluster(rest=Rest(url=slurm.rest_url))]
        backends = [connect(Config(), cluster, user_names=False)[0] for cluster in clusters]
        told = [backend.read("config", PollContext(60)).value.has_scrontab for backend in backends]
    assert told == [bool(parameters), bool(parameters) if release() >= (26, 5) else None]
