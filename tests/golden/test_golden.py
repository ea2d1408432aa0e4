"""The whole page and the whole OTLP request, for each recording, with every family and profile."""

import pytest

from tests.golden import files, outputs


@pytest.mark.parametrize("name", files.ALL_RECORDINGS)
def test_the_output_is_the_stored_one(name):
    actual, expected = outputs.output_of(files.ALL_RECORDINGS[name]), files.stored_output(name)
    changes = [
        f"{' '.join(key)}: {expected.get(key, 'absent')} became {actual.get(key, 'absent')}"
        for key in expected | actual
        if expected.get(key) != actual.get(key)
    ]
    assert not changes, "\n".join(
        [f"{len(changes)} changes; if they are meant, run `make golden`", *changes[:40]]
    )
    as_stored = files.as_text(name, actual, files.stored_output(files.base_of(name)))
    assert as_stored.splitlines() == files.stored_text(name).splitlines(), "the order has changed"
