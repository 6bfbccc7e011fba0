"""Gives each pytest process a state folder and a PostgreSQL of its own, and removes them after."""

import os
import shutil
import tempfile

import django
import psycopg
import pytest

from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres

pytest_plugins = ["tests.fixtures", "tests.live"]

# This runs on import, because the plugins above import models. No test may find a real cluster.
for name in list(os.environ):
    if name.startswith("CLUSTERMGR_") or name == "DATABASE_URL":
        del os.environ[name]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of many commands compiles all anew
os.environ["CLUSTERMGR_HOME"] = tempfile.mkdtemp(prefix="clustermgr-tests-")
os.environ["DJANGO_SETTINGS_MODULE"] = "clustermgr.settings"
HOME = Home.find()
django.setup()
# An xdist worker that inherited it would load the settings, and this state folder, too early.
del os.environ["DJANGO_SETTINGS_MODULE"]


def pytest_unconfigure():
    shutil.rmtree(HOME.path, ignore_errors=True)


@pytest.fixture(scope="session")
def postgres():
    """The throwaway PostgreSQL behind the `db` and `transactional_db` fixtures."""
    server = Postgres(HOME, durable=False)
    with server.in_use():
        # To autovacuum, tables that hold only a test's uncommitted rows are empty, and the plans
        # that follow from that can take minutes.
        with psycopg.connect(server.url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET autovacuum = off")
            connection.execute("SELECT pg_reload_conf()")
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres):
    """pytest-django asks for this just before it makes the test database."""


@pytest.fixture(scope="session")
def django_db_keepdb():
    """The whole instance goes at the end, so dropping its database first would be wasted."""
    return True


@pytest.fixture(autouse=True)
def _quick_passwords(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
