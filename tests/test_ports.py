"""Test processes that run side by side must not start their servers on the same port."""

import subprocess
import sys

from tests.support.agent import ROOT
from tests.support.daemons import free_port

_FROM_A_GIVEN_PORT = """
import itertools, sys
from tests.support import daemons
daemons._PORTS = itertools.count(int(sys.argv[1]))
print(daemons.free_port())
"""


def test_a_port_that_is_not_yet_listened_on_is_not_given_to_another_process():
    mine = free_port()
    command = [sys.executable, "-c", _FROM_A_GIVEN_PORT, str(mine)]
    assert int(subprocess.check_output(command, cwd=ROOT)) > mine
