import os
import shlex
from pathlib import Path

import pytest

from tests.terminal import until_file
from tests.waiting import wait_until


def test_one_job_streams_each_output_to_its_own_stream_and_a_failure_exits_1(cli):
    result = cli("run --wait -- sh -c 'echo out; echo err >&2; exit 3'", status=1)

    assert result.stdout == "out\n"
    assert "err\n" in result.stderr
    assert "Exited with code 3" in result.stderr


def test_a_job_gets_the_callers_folder_and_environment_but_not_the_token(cli, live, tmp_path):
    env = {"ODD": "{index} {@index} {@} ${x}", "CLUSTERMGR_TOKEN": live.token}
    script = 'pwd; echo "$ODD"; echo "$SEED ${CLUSTERMGR_TOKEN-none}"'

    result = cli(f"run --wait --env SEED=s{{index}} -- sh -c '{script}'", env=env)

    assert result.stdout.splitlines() == [str(tmp_path), env["ODD"], "s0 none"]


def test_arguments_arrive_as_typed_apart_from_their_placeholders(cli):
    words = ["a b", "", "--wait", "${index}", "${@}", "{@cluster}", "{print $1}", "{other}", "é"]

    result = cli(f"run --wait printf '%s|' {shlex.join(words)} x{{index}}")

    assert result.stdout.split("|") == [*words, "x0", ""]


def test_values_are_crossed_and_each_job_writes_its_own_file(cli):
    cluster = cli.submit(
        "--wait --each lr=1,2 --each seed=a,b --output 'out/{lr}-{seed}.txt' -- echo {index} {lr}"
    )

    written = {path.stem: path.read_text() for path in Path("out").iterdir()}
    assert written == {"1-a": "0 1\n", "1-b": "1 1\n", "2-a": "2 2\n", "2-b": "3 2\n"}
    assert cli.json(f"q {cluster}")[2]["values"] == {"lr": "2", "seed": "a"}


def test_lines_can_be_piped_in_and_a_value_is_never_filled_again(cli):
    cluster = cli.submit("--wait --each-line - -- echo {line}", input="a b\n{index}\n")

    assert cli(f"logs {cluster}").stdout == "a b\n{index}\n"


def test_every_option_reaches_the_job(cli, live):
    [node] = cli.json("nodes")
    cluster = cli.submit(
        "--hold --array 2 --max-running 1 --cpus 2 --memory 1.5G --gpus 0 --nodes 1 --time 1h30m "
        f"--grace 0s --queue default --on {node['name']} --priority -3 --name fit --retries 2 "
        "--no-requeue -- true"
    )

    spec = live.client().connection.get(f"applications/{cluster}.1/spec/")
    expected = {"cpus": 2, "memory_mib": 1536, "time_limit_seconds": 5400, "grace_seconds": 0}
    expected |= {"host": node["name"], "priority": -3, "retries": 2, "requeue": False}
    assert spec.items() >= expected.items()
    shown = cli.json(f"show {cluster}")
    assert (shown["name"], shown["max_running"], shown["counts"]["HELD"]) == ("fit", 1, 2)


def test_a_script_names_its_job_cluster(cli):
    Path("fit.sh").touch()

    assert cli.json(f"show {cli.submit('--hold -- sh -e fit.sh')}")["name"] == "fit.sh"


def test_a_retried_jobs_output_is_followed_through_every_attempt(cli):
    script = "echo try $CLUSTERMGR_ATTEMPT; test $CLUSTERMGR_ATTEMPT = 3"

    result = cli(f"run --wait --retries 2 -- sh -c '{script}'")

    assert result.stdout == "try 1\ntry 2\ntry 3\n"
    assert "started again (attempt 3)" in result.stderr


def test_large_output_that_is_not_text_comes_through_byte_for_byte(cli):
    data = os.urandom(3 * 2**20)
    Path("blob").write_bytes(data)

    assert cli("run --wait -- cat blob").stdout_bytes == data


def test_sent_files_and_the_program_travel_and_results_come_home(cli, tmp_path):
    Path("data").mkdir()
    Path("data/{index}.txt").write_text("payload")
    Path("go.sh").write_text("#!/bin/sh\npwd\ncat data/* > result.txt\n")
    Path("go.sh").chmod(0o755)

    result = cli("run --wait --send data -- ./go.sh")

    assert result.stdout.strip() != str(tmp_path)
    assert Path("result.txt").read_text() == "payload"


def test_a_chain_waits_for_success_and_a_retry_gets_it_moving(cli):
    first = cli.submit(f'-- sh -c "{until_file("go")}; test -e fixed"')
    strict = cli.submit(f"--after {first} -- true")
    lenient = cli.submit(f"--after-any {first} -- true")
    Path("go").touch()

    cli(f"wait {lenient}")
    assert f"clustermgr retry {first}" in cli(f"why {strict}").stdout
    Path("fixed").touch()
    cli(f"retry {first}")
    wait_until(lambda: cli.statuses(strict) == ["COMPLETED"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--memory '4 gigs' -- true", '"4 gigs" is not a size'),
        ("--time 90 -- true", '"90" is not a duration'),
        ("--array 0 -- true", "from 1 up"),
        ("--colour -- true", "No such option"),
        ("--env PATH -- true", "NAME=VALUE"),
        ("--after 3.x -- true", "not a job id"),
        ("--each x=1,,2 -- true", "empty value"),
        ("--each index=1,2 -- true", "already has a meaning"),
        ("--each x=1 --each x=2 -- true", "already has a meaning"),
        ("--each 'a b=1' -- true", "not a name"),
        ("--array 1000000 --each x=1,2 -- true", "2,000,000 jobs"),
        ("--each-line missing.txt -- true", "Cannot read missing.txt"),
        ("--each-line empty.txt -- true", "has no lines"),
        ("--each a=1,2 --each b=1,2 --output {a}.txt -- echo {b}", "write over each other"),
        ("--array 2 --error e -- true", "write over each other in --error"),
        ("--range n=1-5 -- true", "not a range"),
        ("--range n=1..5..0 -- true", "not a range"),
        ("--range n=0..999999999999 -- true", "1,000,000,000,000 jobs"),
        ("--stdin missing -- true", "no such file"),
        ("--array 2 --stdin {index}.txt -- true", "--stdin 0.txt"),
        ("--stdin . -- true", "is a folder"),
        ("--stdin empty.txt --output ./empty.txt -- true", "would be emptied"),
        ("--stdin - --each-line - -- true", "cannot both"),
        ("-- no-such-program", 'no command "no-such-program"'),
        ("-- 'echo hi'", "No shell is used"),
        ("-- ./empty.txt", "chmod +x"),
        ("-- my-tool", "write ./my-tool"),
        ("-- /tmp", "is a folder"),
    ],
)
def test_bad_input_is_named_before_any_server_is_asked(offline, options, words):
    Path("empty.txt").write_text("\n \n")
    Path("my-tool").touch(0o755)

    result = offline(f"run {options}", status=2)

    assert words in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--cpus 64 -- true", 1, "8 CPUs"),
        ("--queue nowhere -- true", 1, "nowhere"),
        ("--after 987654 -- true", 1, "987654"),
        ("--memory 0G -- true", 2, "memory"),
        ("--send missing -- true", 2, "missing"),
        ("-- echo \udcff", 2, "UTF-8"),
    ],
)
def test_a_refused_submission_gets_one_line_and_stores_nothing(cli, live, options, status, words):
    count = "SELECT count(*) FROM jobs_jobcluster"
    before = live.query(count)

    [line] = cli(f"run {options}", status=status).stderr.splitlines()

    assert words in line
    assert live.query(count) == before
