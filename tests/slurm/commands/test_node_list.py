"""Nodes that are read as the reply arrives, or kept from the last, equal those of the whole reply alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_slurm.slurm.commands.nodes import NodeListParser, parse_nodes
from otel_slurm.support.errors import SourceError
from tests.slurm.formats.replies import in_pieces, node_line, reply

any_node = st.fixed_dictionaries(
    {
        "State": st.sampled_from(["IDLE", "MIXED", "MIXED+DRAIN", "DOWN+NOT_RESPONDING"]),
        "CPUAlloc": st.sampled_from([0, 8, 8, 32, 32, "unreadable"]),
        "FreeMem": st.sampled_from([512, 513, "N/A"]),
        "Gres": st.sampled_from(["(null)", "gpu:a100:4"]),
        "Partitions": st.sampled_from(["p", "p,q"]),
        "Reason": st.sampled_from(["fan [root@1800000000]", "Lüfter [root@1800000060]"]),
    },
    optional={"Comment": st.sampled_from(["one line", "two\nlines", "a gap\n\nNodeName=typed"])},
)
any_reading = st.tuples(
    st.dictionaries(st.integers(1, 8), st.none() | any_node, max_size=5),
    st.integers(1, 3000),  # the size of the reply's pieces
    st.booleans(),  # whether a command has failed halfway since the last reading
)


def listed(nodes):
    return reply("".join(node_line(NodeName=f"n{number}", **nodes[number]) for number in sorted(nodes)))


@given(st.lists(any_reading, min_size=2, max_size=8))
def test_any_sequence_of_node_lists_gives_what_the_last_alone_gives(readings):
    parser, nodes = NodeListParser(), {0: {}}
    for changed, size, has_failed in readings:
        nodes = {number: fields for number, fields in (nodes | changed).items() if fields is not None}
        whole = listed(nodes)
        if has_failed:
            with pytest.raises(SourceError):
                parser.parse(in_pieces(whole, size, fails_after=0.5))
        assert parser.parse(in_pieces(whole, size)) == parse_nodes(whole)


def test_a_comment_of_several_lines_does_not_hide_the_later_nodes():
    whole = listed({number: {} for number in range(200)} | {1: {"Comment": "a gap\n\nand more"}})
    names = [node.name for node in parse_nodes(in_pieces(whole, 1000)).value]
    assert names == [f"n{number}" for number in range(200)]


@pytest.mark.parametrize("imitated", ["n1", "n2", "n4"])
def test_a_line_of_a_comment_that_repeats_a_node_is_no_node(imitated):
    comment = "see\n" + node_line(NodeName=imitated, CPUTot=999).strip()
    parsed = parse_nodes(listed({1: {}, 2: {"Comment": comment}, 3: {}, 4: {}}))
    assert [(node.name, node.cpus) for node in parsed.value] == [(f"n{n}", 32) for n in (1, 2, 3, 4)]


def test_a_failed_command_does_not_make_the_next_parse_every_node_again():
    parser, whole = NodeListParser(), listed({1: {}, 2: {}})
    before = parser.parse(in_pieces(whole, 100)).value
    with pytest.raises(SourceError):
        parser.parse(in_pieces(whole, 100, fails_after=0))
    after = parser.parse(in_pieces(whole, 100)).value
    assert [id(node) for node in after] == [id(node) for node in before]


def test_an_unreadable_last_node_does_not_hide_the_others():
    parser, whole = NodeListParser(), listed({1: {}, 2: {}, 3: {"CPUAlloc": "?"}})
    parsed = parser.parse(in_pieces(whole, 100))
    assert [node.name for node in parsed.value] == ["n1", "n2"]
    assert "left out 1 of 3 rows (row 3" in parsed.shortfalls["bad_rows"]


def test_a_comment_of_megabytes_is_read_like_any_other():
    parser, whole = NodeListParser(), listed({1: {}, 2: {}, 3: {"Comment": "c" * 3_000_000}, 4: {}})
    parsed = parser.parse(in_pieces(whole, 65_536))
    assert [node.name for node in parsed.value] == ["n1", "n2", "n3", "n4"]
    assert not parsed.shortfalls
