from contextlib import closing

import pytest

from worker.settings import Settings
from worker.store import Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(Settings(home=tmp_path / "home"))) as opened:
        yield opened
