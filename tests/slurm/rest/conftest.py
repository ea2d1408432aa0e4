import pytest

from tests.support.fake_restd import FakeRestd


@pytest.fixture
def restd(tmp_path):
    with FakeRestd(tmp_path) as server:
        yield server
