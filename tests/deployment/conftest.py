import pytest

from tests.cluster import Cluster
from tests.servers import Redis


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
def cluster(tmp_path, database_url, redis):
    """Yield a cluster on each kind of database, with a lease long enough to outlast a stall of a busy machine."""
    with Cluster(tmp_path, database_url=database_url, broker_url=redis.url, lease_seconds=8) as running:
        yield running
