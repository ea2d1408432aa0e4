import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_slurm.slurm.formats.hostlist import expand_hosts, iter_hosts


@st.composite
def bracket(draw):
    """Its text, and the numbers that it stands for."""
    texts, numbers = [], []
    for first, more, width in draw(
        st.lists(st.tuples(st.integers(0, 120), st.integers(0, 3), st.integers(1, 4)), min_size=1, max_size=3)
    ):
        texts.append(f"{first:0{width}}" + (f"-{first + more:0{width}}" if more else ""))
        numbers += [f"{number:0{width}}" for number in range(first, first + more + 1)]
    return f"[{','.join(texts)}]", numbers


word = st.text("abc-.", min_size=1, max_size=3).map(lambda text: (text, [text]))


@given(st.lists(st.lists(word | bracket(), min_size=1, max_size=3), max_size=3))
def test_counting_and_walking_agree_with_the_names(items):
    hosts = ",".join("".join(text for text, _ in item) for item in items)
    names = ["".join(name) for item in items for name in itertools.product(*(each for _, each in item))]
    assert expand_hosts(hosts, most=len(names)) == names
    if names:
        with pytest.raises(ValueError, match="more than"):
            iter_hosts(hosts, most=len(names) - 1)


def test_no_name_is_spelled_before_it_is_wanted():
    hosts = "r[1-1000000000]n[01-1000000000]"
    assert list(itertools.islice(iter_hosts(hosts, most=10**18), 2)) == ["r1n01", "r1n02"]


def test_a_name_longer_than_any_host_has_is_refused():
    with pytest.raises(ValueError, match="255 characters"):
        iter_hosts("n" * 100_000 + "[1-9999]")
