"""The commands and options with which a long job saves its work and carries on."""

import sys
import time
from pathlib import Path

import pytest

from tests.waiting import wait_until


def test_a_running_job_is_signalled_and_requeued(cli, live):
    script = 'trap "echo got" USR1; echo $CLUSTERMGR_ATTEMPT; while :; do sleep 0.02; done'
    cluster = cli.submit(f"-- sh -c '{script}'")
    job = live.client().cluster(cluster)[0]
    wait_until(lambda: job.output() == "1\n")

    assert cli(f"signal {cluster} usr1").stdout == "Signalled 1 job.\n"
    wait_until(lambda: "got" in job.output())
    assert job.requeue() == 1
    wait_until(lambda: job.output() == "2\n")
    assert "not a signal" in cli(f"signal {cluster} USR9", status=2).stderr


def test_a_job_requeues_itself_with_its_own_token_and_goes_no_further(cli):
    requeue = f"CLUSTERMGR_HOME=nowhere {sys.executable} -m clustermgr requeue > /dev/null"
    script = f"test $CLUSTERMGR_ATTEMPT = 2 || {requeue}; echo end $CLUSTERMGR_ATTEMPT"

    assert cli(f"run --wait -- sh -c '{script}'").stdout == "end 2\n"


def test_the_options_reach_the_job(cli, live):
    Path("in").touch()
    options = "--time 1h --signal usr1@2m --requeue-on-timeout 3 --checkpoint ./c{index}/"
    cluster = cli.submit(f"--array 1 --send in {options} --begin +1h --notify never -- true")

    spec = live.client().connection.get(f"applications/{cluster}.0/spec/")

    expected = {"warning_signal": "USR1", "warning_seconds": 120, "requeue_on_timeout": 3}
    assert spec.items() >= {**expected, "checkpoint": ["c0"]}.items()
    assert spec["begin_at"] == pytest.approx(time.time() + 3600, abs=120)
    assert "Not before" in cli(f"show {cluster}").stdout
    assert "or never" in cli("run --notify never,end -- true", status=2).stderr


def test_a_schedule_is_made_paused_resumed_run_and_removed(cli, live):
    schedule = cli.submit("--cron '0 3 1 1 *' -- touch ran")
    assert "0 3 1 1 * (" in cli("schedules").stdout

    cli(f"schedules pause {schedule}")
    assert "paused" in cli("schedules").stdout
    cli(f"schedules resume {schedule}")
    live.query("UPDATE schedules_schedule SET next_at = now() WHERE id = %s", [schedule])
    wait_until(lambda: "1 completed" in cli(f"schedules show {schedule}").stdout)

    assert Path("ran").exists()
    cli(f"schedules remove {schedule} 987654", status=1)
    cli(f"schedules remove {schedule}")
    assert cli.json("schedules") == []
    assert "not a schedule" in cli("run --cron nightly -- true", status=2).stderr
    assert "no --wait" in cli("run --cron '0 3 * * *' --wait -- true", status=2).stderr
