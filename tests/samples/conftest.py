from tests.api.conftest import alice  # noqa: F401
