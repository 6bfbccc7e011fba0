"""Looking at jobs and changing them."""

import csv
import io
from pathlib import Path

import pytest

from tests.terminal import Terminal, until_file
from tests.waiting import wait_until


@pytest.fixture(scope="module")
def mixed(live, tmp_path_factory):
    """An ended sweep: jobs 1, 2 and 4 exit with 7, job 5 is killed, and the others succeed."""
    script = "echo out {how}; echo err {index} >&2; "
    script += "case {how} in bad) exit 7;; kill) kill -9 $$;; esac"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("mixed"))
        options = "--wait --name mixed --memory 100M --each how=ok,bad,bad,ok,bad,kill"
        return Terminal(live.home).submit(f"{options} -- sh -c '{script}'", status=1)


def table(text):
    """Rows by their first cell, for tables whose cells are at least two blanks apart."""
    header, *rows = (
        [cell.strip() for cell in line.strip().split("  ") if cell] for line in text.splitlines()
    )
    return {row[0]: dict(zip(header, row, strict=False)) for row in rows}


def test_q_keeps_an_ended_job_cluster_in_view_with_failures_in_their_own_column(cli, mixed):
    row = table(cli("q").stdout)[str(mixed)]

    assert row.items() >= {"NAME": "mixed", "COMPLETED": "2", "FAILED": "4", "TOTAL": "6"}.items()
    assert mixed not in [row["id"] for row in cli.json("q --since 0s")]
    assert mixed not in [row["id"] for row in cli.json("q --status held,running")]


def test_q_never_drops_a_live_job_cluster_for_an_ended_one(cli, mixed):
    held = cli.submit("--hold -- true")
    cli.submit("--wait -- true")

    result = cli("q --limit 1")

    assert list(table(result.stdout)) == [str(held)]
    assert "There are more" in result.stderr


def test_q_of_a_job_cluster_lists_results_and_values(cli, mixed):
    rows = table(cli(f"q {mixed} --status Failed").stdout)

    assert {id: (row["RESULT"], row["VALUES"]) for id, row in rows.items()} == {
        f"{mixed}.1": ("exit 7", "how=bad"),
        f"{mixed}.2": ("exit 7", "how=bad"),
        f"{mixed}.4": ("exit 7", "how=bad"),
        f"{mixed}.5": ("SIGKILL", "how=kill"),
    }


def test_show_groups_failures_by_cause_and_sets_use_beside_the_request(cli, mixed):
    text = cli(f"show {mixed}").stdout

    assert f"3 jobs failed: {mixed}.1-2,{mixed}.4\n  Exited with code 7." in text
    assert f"1 job failed: {mixed}.5" in text
    assert f"{mixed}.5  how=kill" in text
    assert "asked for 100 MiB" in text
    assert "echo out {how}" in text


def test_show_of_a_job_gives_its_filled_command_and_its_history(cli, mixed):
    text = cli(f"show {mixed}.1").stdout

    assert "FAILED (exit 7)" in text
    assert "echo out bad" in text
    assert text.index("SUBMIT") < text.index("EXECUTE") < text.index("JOB_TERMINATED")


def test_why_accounts_for_every_job(cli, mixed):
    reasons = cli.json(f"why {mixed}")

    assert [(each["code"], each["count"]) for each in reasons] == [
        ("failed", 3),
        ("failed", 1),
        ("completed", 2),
    ]
    assert cli(f"why {mixed}.0,{mixed}.3").stdout.count("has completed") == 2


def test_every_command_takes_a_yarn_id(cli, mixed):
    yarn_id = cli.json(f"show {mixed}.3")["yarn_id"]

    for command in ("q", "show", "why", "wait"):
        assert f"{mixed}.3" in cli(f"{command} {yarn_id}").stdout
    assert cli(f"logs --stderr {yarn_id}").stdout == "err 3\n"


def test_logs_of_several_jobs_keep_their_headings_out_of_a_pipe(cli, mixed):
    result = cli(f"logs {mixed}.0-1")

    assert result.stdout == "out ok\nout bad\n"
    assert f"==> {mixed}.1 how=bad <==" in result.stderr
    assert cli(f"logs -f {mixed}.0-1").stdout == result.stdout


@pytest.mark.parametrize(
    "command", ["q", "show", "why", "logs", "wait", "rm", "hold", "release", "retry"]
)
def test_ids_that_name_nothing_are_refused_alike(cli, mixed, command):
    assert "no job cluster 987654" in cli(f"{command} 987654", status=1).stderr
    assert f"no job {mixed}.6" in cli(f"{command} {mixed}.2-6", status=1).stderr
    assert '"12.x" is not a job id' in cli(f"{command} 12.x", status=2).stderr


def test_logs_say_which_attempts_and_ranks_there_are(cli, mixed):
    assert "1 attempt" in cli(f"logs --attempt 2 {mixed}.0", status=1).stderr
    assert "1 node" in cli(f"logs -f --rank 1 {mixed}.0", status=1).stderr


def test_wait_judges_only_the_jobs_that_it_was_given(cli, mixed):
    assert cli(f"wait {mixed}.0 {mixed}.3").stdout.count("completed") == 2
    assert "1 completed, 2 failed" in cli(f"wait {mixed}.0-2", status=1).stdout
    assert "Exited with code 7" in cli(f"wait {mixed}", status=1).stderr


def test_a_job_is_held_edited_released_extended_and_removed(cli):
    cluster = cli.submit(f"--hold -- {until_file('never')}")
    job = f"{cluster}.0"
    assert "clustermgr release" in cli(f"wait {job}", status=5).stderr
    assert "has not started" in cli(f"logs {job}").stderr

    assert cli(f"edit {job} --memory 300M").stdout == "Edited 1 job.\n"
    assert cli(f"release {job}").stdout == "Released 1 job.\n"
    wait_until(lambda: cli.statuses(job) == ["RUNNING"])
    assert "RUNNING" in cli(f"wait --timeout 0.1s {job}", status=4).stderr
    cli(f"edit {job} --time 3h")
    assert "running ones take only" in cli(f"edit {job} --cpus 2", status=1).stderr
    shown = cli.json(f"show {job}")
    assert (shown["memory_mib"], shown["time_limit_seconds"]) == (300, 10_800)

    assert cli(f"hold {job} --reason lunch").stdout == "Stopping 1 running job.\n"
    assert "lunch" in cli(f"wait {job}", status=5).stderr
    assert cli.json(f"rm {job}").items() >= {"changed": 1, "stopping": 0, "skipped": 0}.items()
    assert "Removed by" in cli(f"wait {job}", status=1).stderr
    assert "Nothing changed" in cli(f"rm {job}", status=1).stderr


def test_retry_runs_only_the_failures_and_on_the_new_terms(cli):
    script = "echo $CLUSTERMGR_ATTEMPT; test {index} = 0 -o -e fixed"
    cluster = cli.submit(f"--wait --array 3 -- sh -c '{script}'", status=1)
    Path("fixed").touch()

    assert cli(f"retry {cluster} --memory 1G").stdout == "Retrying 2 jobs.\n"
    cli(f"wait {cluster}")

    jobs = cli.json(f"q {cluster}")
    assert [job["memory_mib"] == 1024 for job in jobs] == [False, True, True]
    assert cli(f"logs {cluster}.0").stdout == "1\n"
    assert cli(f"logs {cluster}.1").stdout == "2\n"
    assert cli(f"logs --attempt 1 {cluster}.1").stdout == "1\n"


def test_a_wait_that_gets_nowhere_says_why(cli):
    first = cli.submit(f"-- {until_file('never')}")
    blocked = cli.submit(f"--array 2 --after {first} -- true")

    result = cli(f"wait --timeout 0.2s {blocked}", status=4)

    assert f"Waiting for job cluster {first} to succeed" in result.stderr
    assert "2 idle" in result.stderr


def test_users_text_cannot_drive_the_terminal(cli):
    hostile = "a\x1b[2Jb\x9b\r\n\u202ec"
    cluster = cli.submit(
        f"--hold --name '{hostile}' --each 'x={hostile},y' -- echo '{hostile}' {{x}}"
    )
    cli(f"release {cluster}.1")
    cli(f"rm {cluster}.0 --reason '{hostile}'")

    for line in ("q", "q {}", "show {}", "show {}.0", "why {}.0", "logs --stderr {}"):
        text = cli(line.format(cluster)).output
        assert "[2Jb" in text
        assert not set(text) & set("\x1b\x9b\r\u202e")
    assert cli.json(f"show {cluster}")["name"] == hostile


def test_usage_gives_the_same_hours_as_a_table_as_json_and_as_csv(cli, mixed):
    [row] = cli.json("usage --by user,queue --since 1d --user me --queue default")
    [exported] = csv.DictReader(io.StringIO(cli("usage --csv --user me").stdout))

    assert row["cpu_hours"] > 0
    assert (row["queue"], exported["user"]) == ("root.default", row["user"])
    assert "CPU HOURS" in cli("usage --by day", env={"TZ": "Asia/Tokyo"}).stdout
    assert "Nothing was booked" in cli("usage --since 2001-01-01 --until 2001-02-01").stderr
    assert "not a time" in cli("usage --since yesterday", status=2).stderr
