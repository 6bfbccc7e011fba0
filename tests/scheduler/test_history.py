"""What every job goes through must not read the jobs that have ended before it."""

import re

import pytest

from clustermgr.control import sql as control_sql
from clustermgr.control.submit import submit
from clustermgr.core.messages import Report
from clustermgr.core.specs import Submission
from clustermgr.core.states import Ending, State
from clustermgr.samples import recording
from clustermgr.web.database.base import _PREFER_INDEXES
from clustermgr.web.queries import Keyed
from jobs import sql
from scheduler import sql as scheduler_sql

ENDED_JOBS = 3000
KEYED = {
    name: statement
    for module in (sql, control_sql, scheduler_sql, recording)
    for name, statement in vars(module).items()
    if isinstance(statement, Keyed)
}


@pytest.fixture
def kept_plans(pool):
    """As on the scheduler's and the agents' threads, until the test's transaction ends."""
    sql.run(_PREFER_INDEXES.replace("SET", "SET LOCAL"))
    sql.run("DISCARD PLANS")


def rows_read(*tables):
    read = "SELECT relname, seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables"
    return sum(rows for table, rows in sql.run(read) if table in tables)


def test_a_key_is_looked_up_without_reading_the_owners_other_job_clusters(pool, kept_plans):
    job = Submission(command=["a"])
    for key in range(40):
        submit(job, pool.alice, idempotency_key=str(key))
    sql.run("ANALYZE jobs_jobcluster")
    before = rows_read("jobs_jobcluster")
    assert not submit(job, pool.alice, idempotency_key="7").created
    assert rows_read("jobs_jobcluster") - before == 1


def test_a_job_runs_without_reading_those_that_its_node_ran_before(pool, kept_plans):
    node = pool.add_node(cpus=ENDED_JOBS, memory_mib=ENDED_JOBS)
    pool.submit(count=ENDED_JOBS, memory_mib=1)
    pool.schedule()
    node.sync(reports=[Report(pk, ending=Ending.EXITED, exit_code=0) for pk in node.launches])
    tables = ("jobs_application", "jobs_attempt", "jobs_container", "jobs_event")
    sql.run(f"ANALYZE {', '.join(tables)}")

    before, job = rows_read(*tables), pool.submit_job(memory_mib=1)
    pool.schedule()
    pool.finish(job)
    assert job.state == State.FINISHED
    assert rows_read(*tables) - before < ENDED_JOBS / 10


@pytest.mark.parametrize("name", KEYED)
def test_no_keyed_statement_scans_even_a_table_of_one_row(kept_plans, name):
    statement = KEYED[name]
    names = list(dict.fromkeys(re.findall(r"%\((\w+)\)s", statement)))
    sql.run(f"PREPARE keyed AS {statement % {n: f'${names.index(n) + 1}' for n in names}}")
    plan = sql.run(f"EXPLAIN EXECUTE keyed({', '.join(['NULL'] * len(names))})")
    sql.run("DEALLOCATE keyed")
    assert "Seq Scan" not in str(plan)
