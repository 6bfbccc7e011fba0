"""Every command that the product advises exists, and does what the advice says."""

import ast
import re
from pathlib import Path

import click
import pytest

from clustermgr import JobsHeld
from clustermgr.cli.main import COMMANDS, main
from tests.terminal import until_file
from tests.waiting import wait_until

ROOT = Path(__file__).parents[2]
ADVISED = re.compile(r"`clustermgr ([^`]+)`|(?:Next|waiting): clustermgr (.+)")


def advised(result):
    return ["".join(found) for found in ADVISED.findall(result.output)]


def only(result, word):
    [command] = {command for command in advised(result) if command.startswith(word)}
    return command


def texts_in_the_source():
    for package in ("clustermgr", "jobs", "nodes", "scheduler"):
        for path in (ROOT / package).rglob("*.py"):
            if "clustermgr " not in (source := path.read_text()):
                continue
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.JoinedStr):
                    yield "".join(
                        p.value if isinstance(p, ast.Constant) else "X" for p in node.values
                    )
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value


def test_every_command_in_a_message_exists_with_its_options():
    lines = {line for text in texts_in_the_source() for line, _ in ADVISED.findall(text) if line}
    assert len(lines) > 40
    for line in lines:
        name, *words = line.partition(" -- ")[0].split()
        if name in ("--help", "--version", "COMMAND") or "X" in name:
            continue
        assert name in COMMANDS, line
        command = main.get_command(click.Context(main), name)
        if isinstance(command, click.Group) and words and words[0].isalpha() and words[0].islower():
            command = command.commands[words[0]]
        flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
        assert {word for word in words if re.fullmatch("--?[a-z-]+", word)} <= {*flags, "--help"}, (
            line
        )


def test_after_a_submission(cli):
    held = cli("run --hold -- echo one")
    cli(only(held, "release"))
    assert cli(only(cli("run -- echo two"), "logs")).stdout == "two\n"
    assert "2 completed" in cli(only(cli("run --array 2 -- true"), "wait")).stdout
    cli(only(held, "release").replace("release", "wait"))


def test_for_held_jobs(cli):
    cluster = cli.submit("--hold --array 2 -- true")

    cli(only(cli(f"why {cluster}.1"), "release"))
    cli(f"wait {cluster}.1")
    assert cli.statuses(cluster) == ["HELD", "COMPLETED"]
    cli(only(cli(f"wait {cluster}", status=5), "release"))
    cli(f"wait {cluster}")


@pytest.mark.parametrize(
    "options",
    [
        "--time 1s -- sh -c 'test $CLUSTERMGR_ATTEMPT = 2 || sleep 60'",
        '--memory 40M -- python3 -c \'import os, time; x = b"x" * 45 * 2**20; '
        'time.sleep(60 * (os.environ["CLUSTERMGR_ATTEMPT"] == "1"))\'',
    ],
)
def test_for_a_job_that_ran_out(cli, options):
    cluster = cli.submit(f"--wait {options}", status=1)
    before = cli.json(f"show {cluster}.0")

    cli(only(cli(f"why {cluster}"), "retry") + " --wait")

    after = cli.json(f"show {cluster}.0")
    name = "time_limit_seconds" if before["ending"] == "out_of_time" else "memory_mib"
    assert after[name] >= 2 * before[name]


def test_for_one_of_several_causes_in_scattered_jobs(cli):
    script = (
        "test -e fixed && exit; echo why {index} >&2; exit $((3 + ({index} % 2 && {index} < 22)))"
    )
    cluster = cli.submit(f"--wait --array 26 -- sh -c '{script}'", status=1)
    threes = [index for index in range(26) if not (index % 2 and index < 22)]
    shown = cli(only(cli(f"wait {cluster}", status=1), "show"))
    listing, logs, retry = (
        advised(shown)[:3] if advised(shown)[0].startswith("q") else (None, *advised(shown)[:2])
    )

    assert cli(logs).stdout == "why 0\n"
    assert listing is None or [job["index"] for job in cli.json(listing)] == threes
    Path("fixed").touch()
    cli(f"{retry} --wait", status=1)
    assert [job["index"] for job in cli.json(f"q {cluster} --status completed")] == threes


def test_for_a_chain_whose_root_failed(cli):
    root = cli.submit(f'-- sh -c "{until_file("go")}; test -e fixed"')
    second = cli.submit(f"--after {root} -- true")
    third = cli.submit(f"--after {second} -- true")
    Path("go").touch()

    stuck = cli(f"wait {third}", status=5)

    assert f"{root}" in only(stuck, "retry")
    Path("fixed").touch()
    cli(only(stuck, "retry"))
    cli(f"wait {third}")


def test_for_a_chain_whose_root_was_removed(cli, live):
    root = cli.submit("--hold -- true")
    second = cli.submit(f"--after {root} -- true")
    third = cli.submit(f"--after {second} --array 2 -- true")
    cli(f"rm {root}")
    wait_until(lambda: cli.statuses(second) == ["HELD"])

    for line in (f"wait {third}", f"logs -f {third}", f"logs -f {third}.1", f"wait {third}.1"):
        stuck = cli(line, status=5)
        assert re.search(rf"\b{root}\b", stuck.stderr)
    with pytest.raises(JobsHeld, match=rf"\b{root}\b"):
        live.client().cluster(third).wait()
    assert not [command for command in advised(stuck) if command.startswith("release")]
    cli(only(stuck, "rm"))
    assert cli.statuses(second) == ["REMOVED"]
    wait_until(lambda: cli.statuses(third) == ["HELD"] * 2)
    cli(only(cli(f"why {third}"), "rm"))
    assert cli.statuses(third) == ["REMOVED"] * 2


def test_for_results_that_overwrite_each_other(cli):
    Path("in").touch()
    script = "echo {index} > own; echo all > same"

    result = cli(f"run --wait --array 3 --send in -- sh -c '{script}'")

    assert "3 jobs each returned" in result.stderr
    assert "/same" not in result.stderr
    cli(only(result, "fetch"))
    assert sorted(path.read_text() for path in Path("results").glob("*/own")) == [
        "0\n",
        "1\n",
        "2\n",
    ]


def test_memory_grows_by_itself_or_on_request(cli):
    job = 'python3 -c \'import os, time; x = b"x" * 45 * 2**20; '
    job += 'time.sleep(60 * (os.environ["CLUSTERMGR_ATTEMPT"] == "1"))\''
    by_itself = cli.submit(f"--memory 40M --retry-memory 3x -- {job}")
    on_request = cli.submit(f"--wait --memory 40M -- {job}", status=1)

    cli(f"retry {on_request} --memory auto")
    cli(f"wait {by_itself} {on_request}")

    first, second = (row["memory_mib"] for row in cli.json(f"q {by_itself} {on_request}"))
    assert (first, second >= 80) == (120, True)
    assert "CPU USED" in cli("usage").stdout


def test_what_had_to_be_killed_is_named_wherever_a_job_is_looked_at(cli):
    result = cli("run --terse --wait -- sh -c 'sleep 600 & true'")

    assert "sleep" in result.stderr
    for line in ("why {}", "show {}", "wait {}.0"):
        assert re.search(
            "(?i)(killed|stopped).*sleep|sleep.*(killed|stopped)",
            cli(line.format(int(result.stdout))).output,
        )
