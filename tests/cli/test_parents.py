"""A dependent reads what its parents made, wherever each of them ran."""

from pathlib import Path

import psutil
import pytest

from tests.terminal import until_file
from tests.waiting import wait_until

SCRATCH, SHARED = "--send in", ""


@pytest.fixture
def parent(cli, tmp_path):
    """Submit a job that runs this script once the test makes the file `go`."""
    Path("in").touch()
    Path("res.txt").write_text("OLD\n")
    return lambda where, script: cli.submit(
        f'{where} -- sh -c "{until_file(tmp_path / "go")}; {script}"'
    )


@pytest.mark.parametrize("where", [SCRATCH, SHARED])
def test_dependents_get_the_new_files(cli, parent, where):
    first = parent(where, "echo NEW > res.txt; mkdir out; echo MADE > out/new")
    Path("job.sub").write_text(
        "executable = /bin/cat\narguments = res.txt out/new\nshould_transfer_files = YES\n"
        "transfer_input_files = res.txt, out\nqueue"
    )
    children = [
        cli.submit(f"--after {first} {send} -- cat res.txt out/new")
        for send in (SHARED, "--send res.txt --send out/new", "--send .")
    ]
    children.append(cli(f"submit --terse --after {first} job.sub").stdout.partition(".")[0])
    Path("go").touch()

    for child in children:
        cli(f"wait --timeout 60s {child}")
        assert cli(f"logs {child}").stdout == "NEW\nMADE\n"


def test_the_last_link_of_a_chain_has_the_last_word(cli, parent):
    link = parent(SCRATCH, "echo 1 > res.txt")
    for where in ("--send res.txt", SHARED, "--send res.txt"):
        link = cli.submit(f"--after {link} {where} -- sh -c 'echo $(cat res.txt)+ > res.txt'")
    Path("go").touch()

    cli(f"wait --timeout 60s {link}")

    assert Path("res.txt").read_text() == "1+++\n"


def test_an_input_that_no_parent_made_is_named(cli, parent):
    first = parent(SCRATCH, "true")
    submitted = cli(f"run --terse --after {first} --send typo.txt -- true")
    Path("go").touch()

    assert "typo.txt does not exist yet" in submitted.stderr
    assert "typo.txt" in cli(f"wait --timeout 60s {submitted.stdout}", status=5).stderr


def test_without_a_follower_the_dependent_waits_and_says_what_to_do(cli, live, parent):
    first = parent(SCRATCH, "echo NEW > res.txt")
    child = cli.submit(f"--after {first} -- cat res.txt")
    for process in psutil.process_iter(["cmdline"]):
        if {"clustermgr.client.follower", live.url} <= set(process.info["cmdline"] or ()):
            process.kill()
    Path("go").touch()

    wait_until(lambda: f"`clustermgr fetch {first}`" in cli(f"why {child}").stdout)
    cli(f"fetch {first}")

    wait_until(lambda: cli.statuses(child) == ["COMPLETED"])
    assert cli(f"logs {child}").stdout == "NEW\n"


@pytest.mark.parametrize("send", [SHARED, "--send in --stdin made{index}"])
def test_a_slow_job_holds_up_only_its_own_chain(cli, tmp_path, send):
    Path("in").touch()
    script = f"test {{index}} = 1 || {until_file(tmp_path / 'go')}; echo {{index}} > made{{index}}"
    first = cli.submit(f'--array 2 --send in -- sh -c "{script}"')
    second = cli.submit(f"--array 2 --after-each {first} {send} -- cat made{{index}}")
    one = cli.submit(f"--after {first}.1 -- cat made1")

    cli(f"wait --timeout 60s {second}.1 {one}")
    assert cli.statuses(second) == ["IDLE", "COMPLETED"]
    assert f"{first} succeeds, job by job" in cli(f"show {second}").stdout
    Path("go").touch()
    cli(f"wait --timeout 60s {second}")

    assert cli(f"logs {second} {one}").stdout == "0\n1\n1\n"


def test_clean_up_runs_after_a_failure_and_a_dependency_can_be_dropped(cli, parent):
    first = parent(SHARED, "exit 1")
    clean_up = cli.submit(f"--after-failure {first} -- true")
    strict = cli.submit(f"--after {first}.0 -- true")
    Path("go").touch()

    cli(f"wait --timeout 60s {clean_up}")
    cli(f"wait {strict}", status=5)
    cli(f"edit {strict} --drop-after {first}")
    cli(f"wait --timeout 60s {strict}")
