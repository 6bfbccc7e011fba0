"""The ends of jobs' output, and the output of many jobs as it comes."""

import subprocess
from pathlib import Path

import pytest

from tests.live import CLUSTERMGR
from tests.terminal import until_file


@pytest.mark.parametrize("text", [b"", b"\n\n", b"a\nb", b"a\n\nb\n", (b"x" * 999 + b"\n") * 200])
def test_tail_gives_what_the_shells_tail_gives(cli, live, text):
    Path("text").write_bytes(text)
    cluster = cli.submit("--wait -- cat text")

    for lines in (0, 1, 2, 100):
        expected = subprocess.check_output(["tail", "-n", str(lines), "text"])
        assert cli(f"logs --tail {lines} {cluster}").stdout_bytes == expected
    assert cli(f"logs -f -n 100 {cluster}").stdout_bytes == expected
    assert live.client().job(f"{cluster}.0").output(tail=100) == expected.decode()


def test_following_a_sweep_shows_later_jobs_while_the_first_still_runs(cli, live):
    script = f"echo old; echo start {{index}}; printf half; {until_file('go')}; echo ' {{index}}'"
    cluster = cli.submit(f'--array 4 --max-running 3 -- sh -c "{script}"')
    command = [*CLUSTERMGR, "logs", "-f", str(cluster)]

    with subprocess.Popen(command, env=live.env, stdout=subprocess.PIPE, text=True) as logs:
        early = [logs.stdout.readline().strip() for _ in range(6)]
        Path("go").touch()
        late = logs.stdout.read().splitlines()

    assert sorted(early) == ["old"] * 3 + ["start 0", "start 1", "start 2"]
    assert sorted(late) == ["half 0", "half 1", "half 2", "half 3", "old", "start 3"]
    assert logs.returncode == 0
    assert cli(f"logs -f --tail 1 {cluster}.1-2").stdout == "half 1\nhalf 2\n"


def test_following_a_sweep_shows_each_attempt_once_and_ends_at_held_jobs(cli):
    script = "echo {index} $CLUSTERMGR_ATTEMPT; test $CLUSTERMGR_ATTEMPT = 2"
    cluster = cli.submit(f"--hold --array 3 --retries 1 -- sh -c '{script}'")
    gate = cli.submit("-- sleep 0.3")
    retried = cli.submit(f"--after {gate} --array 2 --retries 1 -- sh -c '{script}'")

    result = cli(f"logs -f {retried} {cluster}", status=5)

    lines = result.stdout.splitlines()
    assert len(lines) == len(set(lines))
    assert {"0 2", "1 2"} <= set(lines) <= {"0 1", "0 2", "1 1", "1 2"}
    assert f"clustermgr release {cluster}" in result.stderr
