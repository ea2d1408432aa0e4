"""Nodes that are read as the reply arrives, or kept from the last, equal those of the whole reply alone."""

from hypothesis import given
from hypothesis import strategies as st

from otel_slurm.slurm.commands.nodes import NodeListParser, parse_nodes
from tests.slurm.formats.replies import node_line, reply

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


def through_sieve(parser, body, size):
    sift = parser.sieve()
    pieces = (body[start : start + size] for start in range(0, len(body), size))
    return reply(b"".join(map(sift, [*pieces, b""])))


def listed(nodes):
    return reply("".join(node_line(NodeName=f"n{number}", **nodes[number]) for number in sorted(nodes)))


@given(st.lists(any_reading, min_size=2, max_size=8))
def test_any_sequence_of_node_lists_gives_what_the_last_alone_gives(readings):
    parser, nodes = NodeListParser(), {0: {}}
    for changed, size, has_failed in readings:
        nodes = {number: fields for number, fields in (nodes | changed).items() if fields is not None}
        whole = listed(nodes)
        if has_failed:
            through_sieve(parser, whole.body[: len(whole.body) // 2], size)
        assert parser.parse(through_sieve(parser, whole.body, size)) == parse_nodes(whole)


def test_nodes_are_taken_out_of_the_reply_as_it_arrives():
    parser, whole = NodeListParser(), listed({number: {} for number in range(1000)})
    sifted = through_sieve(parser, whole.body, 50_000)
    assert sifted.text == node_line(NodeName="n999")
    assert [node.name for node in parser.parse(sifted).value] == [f"n{number}" for number in range(1000)]


def test_a_comment_of_several_lines_does_not_keep_the_later_nodes_in_the_reply():
    nodes = {number: {} for number in range(200)} | {1: {"Comment": "a gap\n\nand more"}}
    assert through_sieve(NodeListParser(), listed(nodes).body, 1000).text == node_line(NodeName="n199")


def test_a_failed_command_does_not_make_the_next_parse_every_node_again():
    parser, whole = NodeListParser(), listed({1: {}, 2: {}})
    before = parser.parse(through_sieve(parser, whole.body, 100)).value
    through_sieve(parser, b"", 100)
    after = parser.parse(through_sieve(parser, whole.body, 100)).value
    assert [id(node) for node in after] == [id(node) for node in before]


def test_an_unreadable_last_node_does_not_hide_those_that_were_taken_out():
    parser, whole = NodeListParser(), listed({1: {}, 2: {}, 3: {"CPUAlloc": "?"}})
    parsed = parser.parse(through_sieve(parser, whole.body, 100))
    assert [node.name for node in parsed.value] == ["n1", "n2"]
    assert "left out 1 of 3 rows (row 3" in parsed.shortfalls["bad_rows"]


def test_a_comment_of_megabytes_is_read_like_any_other():
    parser, whole = NodeListParser(), listed({1: {}, 2: {}, 3: {"Comment": "c" * 3_000_000}, 4: {}})
    parsed = parser.parse(through_sieve(parser, whole.body, 65_536))
    assert [node.name for node in parsed.value] == ["n1", "n2", "n3", "n4"]
    assert not parsed.shortfalls
