import pytest

from tests.pool import Pool, check_invariants


@pytest.fixture
def pool(db):
    """An empty cluster with the users `pool.admin` and `pool.alice`. See tests/pool.py."""
    yield Pool()
    check_invariants()
