"""The series of each node."""

import pytest

from tests.support.readings import GIB, Families, node


@pytest.mark.parametrize(
    ("state", "reports"),
    [
        ("mixed", True),
        ("idle+drain", True),
        ("down", False),
        ("idle+drain+not_responding", False),
        ("idle+drain+powered_down", False),
        ("idle+maintenance+not_responding", False),
    ],
)
def test_a_silent_nodes_last_load_is_not_passed_on(state, reports):
    page = Families(enable=["nodes"])(nodes=[node(state=state, load=1.5, free_memory=GIB)])
    reported = page.total("slurm_node_load"), page.total("slurm_node_free_memory_bytes")
    assert reported == ((1.5, GIB) if reports else (None, None))


def test_the_old_state_of_a_node_goes_to_0():
    families = Families(enable=["nodes"])
    families(nodes=[node()])
    assert families(nodes=[node(state="down")]).by("slurm_node_status", "state") == {"idle": 0, "down": 1}
