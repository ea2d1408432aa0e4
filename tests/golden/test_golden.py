"""The whole page and the whole OTLP request, for each recording, with every family and profile."""

import pytest

from tests.golden import outputs


@pytest.mark.parametrize("recording", outputs.ALL_RECORDINGS, ids=lambda path: path.stem)
def test_the_output_is_the_stored_one(recording):
    changes = outputs.difference(outputs.expected(recording), outputs.actual(recording))
    assert not changes, f"if this is meant, run `make golden`:\n{changes[:5000]}"
