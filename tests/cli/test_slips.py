"""Slips that newcomers make are answered with what to do instead."""

import pytest

from clustermgr import BadInput


def test_an_option_of_run_after_the_command_gets_a_warning(cli):
    assert "--memory comes after the command" in cli("run --hold echo --memory=8G").stderr
    assert "Warning" not in cli("run --hold -- echo --memory=8G").stderr
    assert "Warning" not in cli("run --hold echo --rate 3 command").stderr


def test_a_failed_job_leads_from_logs_to_stderr_and_from_edit_to_retry(cli):
    cluster = cli.submit("--wait -- sh -c 'echo out; echo err >&2; exit 1'", status=1)

    result = cli(f"logs {cluster}")

    assert result.stdout == "out\n"
    assert "Try --stderr" in result.stderr
    assert not cli(f"logs --stderr {cluster}").stderr
    assert "`clustermgr retry`" in cli(f"edit {cluster} --memory 1G", status=1).stderr


def test_a_join_code_is_not_said_to_work_only_once(cli):
    assert "any number of machines" in cli("nodes add").stderr


def test_a_timeout_with_a_unit_is_refused_in_python(cli, live):
    cluster = live.client().cluster(cli.submit("--hold -- true"))

    with pytest.raises(BadInput, match="number of seconds"):
        cluster.wait("5s")
