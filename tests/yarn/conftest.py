import pytest

from tests.yarn.calls import Yarn


@pytest.fixture
def yarn(pool):
    return Yarn(pool.alice)


@pytest.fixture
def yarn_admin(pool):
    return Yarn(pool.admin)
