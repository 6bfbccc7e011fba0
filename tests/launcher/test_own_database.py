"""Databases as administrators make them, in the tests' own PostgreSQL."""

import secrets

import psycopg
import pytest

from tests.release import released


@pytest.fixture
def with_database(postgres, start_cluster):
    """An installation on a new database, as a new role that is no superuser."""

    def make(options="OWNER {name}", *statements):
        name = f"lab_{secrets.token_hex(4)}"
        with psycopg.connect(postgres.url, autocommit=True) as admin:
            admin.execute(f"CREATE ROLE {name} LOGIN")
            admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 {options}".format(name=name))
        with psycopg.connect(postgres.url, dbname=name, autocommit=True) as admin:
            for statement in statements:
                admin.execute(statement.format(name=name))
        url = postgres.url.replace("clustermgr@/clustermgr", f"{name}@/{name}")
        return start_cluster.unstarted(env={"DATABASE_URL": url})

    return make


@pytest.mark.parametrize(
    ("making", "cause", "fix"),
    [
        (["OWNER {name} ENCODING LATIN1"], "has the encoding LATIN1", "ENCODING UTF8"),
        ([""], "may not make tables", "ALTER DATABASE"),
        (
            [
                "OWNER {name}",
                "CREATE TABLE django_migrations (id int, app text, name text, applied date)",
            ],
            "permission denied for table django_migrations",
            "REASSIGN OWNED",
        ),
        (
            ["OWNER {name}", "ALTER DATABASE {name} SET default_transaction_read_only = on"],
            "is read-only",
            "primary",
        ),
    ],
)
def test_an_unfit_database_gets_one_line_with_the_fix(with_database, making, cause, fix):
    result = with_database(*making).run("scheduler", check=False)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, cause in line, fix in line) == (1, True, True), line


def test_a_sql_ascii_database_that_is_in_use_keeps_working_and_can_be_moved(
    with_database, tmp_path
):
    old = with_database("OWNER {name} ENCODING SQL_ASCII")
    old.run("manage", "migrate", "--skip-checks", env=released.env())
    old.query("INSERT INTO auth_group (name) VALUES ('café')".encode())
    old.start("scheduler")
    old.wait_for(lambda: "Leading as" in old.log)
    assert "has the encoding SQL_ASCII" in old.log
    doctor = old.run("doctor", check=False)
    assert (doctor.returncode, "has the encoding SQL_ASCII" in doctor.stdout) == (1, True)

    old.run("backup", tmp_path / "moving.zip")
    new = with_database()
    new.run("restore", tmp_path / "moving.zip")
    assert new.query("SELECT name FROM auth_group") == [("café",)]
