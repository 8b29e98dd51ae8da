from contextlib import closing

import pytest

from worker.settings import Settings
from worker.store import Store


@pytest.fixture
def store(tmp_path, database_url):
    with closing(Store(Settings(home=tmp_path / "home", database_url=database_url))) as opened:
        yield opened
