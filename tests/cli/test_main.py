"""What holds for every command, and what only a real process on a real terminal shows."""

import fcntl
import os
import pty
import re
import signal
import socket
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import click
import pytest

from clustermgr.cli.main import COMMANDS, main
from clustermgr.cli.output import print_table
from tests.live import CLUSTERMGR
from tests.terminal import until_file

REFERENCE = Path(__file__).parents[2] / "docs/reference/cli.md"


def all_commands():
    for name in COMMANDS:
        command = main.get_command(click.Context(main), name)
        yield name, command
        for inner, subcommand in getattr(command, "commands", {}).items():
            if name != "slurm":  # whose commands give Slurm's own help
                yield f"{name} {inner}", subcommand


def on_a_terminal(live, *arguments, columns=100):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    unset = ("NO_COLOR", "COLUMNS")
    env = {name: value for name, value in live.env.items() if name not in unset} | {"TERM": "xterm"}
    process = subprocess.Popen([*CLUSTERMGR, *arguments], env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    with process, open(ours, "rb", buffering=0) as screen, suppress(OSError):  # EIO at its end
        while chunk := screen.read(65536):
            yield chunk


def test_every_command_has_examples_and_explains_each_option(offline):
    for name, command in all_commands():
        assert "clustermgr " in offline(f"{name} --help").stdout.partition("Examples:")[2], name
        options = (each for each in command.params if isinstance(each, click.Option))
        assert all(option.help or option.hidden for option in options), name


def test_the_reference_names_every_command_and_its_rows_give_exactly_their_options():
    text = REFERENCE.read_text()
    listed = dict(re.findall(r"^\| `([a-z]+(?: [a-z]+)?)[^`]*` \| ([^|]*)\|", text, re.MULTILINE))
    for name, command in all_commands():
        assert f"`{name.split()[0]}" in text
        if name in listed and not listed[name].startswith("See"):
            flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
            documented = {word.strip("`") for word in listed[name].split() if word[0] == "`"}
            assert documented == {flag for flag in flags if flag.startswith("--")}, name


@pytest.mark.parametrize("line", ["q", "run -- true", "wait 1", "logs -f 1", "rm 1", "nodes"])
def test_a_server_that_is_down_gets_one_line_and_status_3(offline, line):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"

        [message] = offline(line, status=3, env={"CLUSTERMGR_URL": url}).stderr.splitlines()

    assert url in message
    assert "clustermgr up" in message


def test_with_no_cluster_set_up_both_ways_to_get_one_are_named(offline):
    message = offline("q", status=3).stderr

    assert "clustermgr up" in message
    assert "clustermgr login" in message


def test_a_mistyped_command_gets_a_suggestion(offline):
    assert "Did you mean 'logs'?" in offline("log 12", status=2).stderr


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("ls", "`clustermgr q`"),
        ("cancel 12", "`clustermgr rm ID`"),
        ("help run", "`clustermgr COMMAND --help`"),
        ("nodes list", "`clustermgr nodes` by itself"),
        ("tokens ls", "`clustermgr tokens` by itself"),
        ("queues remove ml", "queues retire NAME"),
        ("users remove bob", "`clustermgr users disable NAME`"),
        ("nodes drian n1", "Did you mean 'drain'?"),
    ],
)
def test_a_guessed_command_is_told_what_to_type(offline, line, advice):
    assert advice in offline(line, status=2).stderr


def test_a_name_that_the_locale_cannot_spell_is_escaped(cli, live):
    cluster = cli.submit("--hold --name 実 -- true")

    assert "\\u5b9f" in live.run("show", cluster, env={"PYTHONIOENCODING": "latin-1"}).stdout


def test_running_jobs_loads_neither_django_nor_rich():
    code = "import sys, clustermgr.cli.main, clustermgr.cli.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"django", "rich", "clustermgr.client.submit_file"} & set(loaded)


def test_the_shell_completes_commands_options_ids_and_names(cli):
    def completions(words):
        env = {"_CLUSTERMGR_COMPLETE": "bash_complete", "COMP_WORDS": f"clustermgr {words}"}
        env["COMP_CWORD"] = str(words.count(" ") + 1)
        return [line.partition(",")[2] for line in cli("", env=env).stdout.splitlines()]

    cluster = cli.submit("--hold -- true")

    assert completions("ret") == ["retry"]
    assert completions("run --each") == ["--each", "--each-line", "--each-row"]
    assert str(cluster) in completions("release ")
    assert completions("run --queue def") == completions("usage --queue def") == ["default"]
    assert completions("q --status held,fa") == ["held,failed"]
    assert completions("users disable ") == [user["username"] for user in cli.json("users")]
    assert completions("edit --on ") == completions("nodes drain ")
    assert completions("nodes drain ") == [node["name"] for node in cli.json("nodes")]


def test_ctrl_c_detaches_and_removes_nothing(cli, live):
    command = [*CLUSTERMGR, "run", "--wait", "--", "sh", "-c", f"echo up; {until_file('go')}"]
    with subprocess.Popen(
        command,
        env=live.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A suite that was started in the background would pass on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "up\n"
        process.send_signal(signal.SIGINT)
        way_back = process.communicate()[1].rpartition("clustermgr ")[2]

    assert process.returncode == 130
    Path("go").touch()
    assert "1 completed" in cli(way_back).stdout


def test_a_reader_that_stops_early_causes_no_traceback(cli, live):
    cluster = cli.submit("--wait -- seq 200000")
    line = ["sh", "-c", '"$@" | head -1', "-", *CLUSTERMGR, "logs", str(cluster)]

    result = subprocess.run(line, env=live.env, capture_output=True, text=True)

    assert (result.stdout, result.stderr) == ("1\n", "")


def test_on_a_terminal_many_jobs_show_a_progress_bar(cli, live):
    job = f"test {{index}} = 0 || {until_file('go')}"
    screen = b""
    for chunk in on_a_terminal(live, "run", "--wait", "--array", "3", "--", "sh", "-c", job):
        screen += chunk
        if b"1 completed, 2 running" in screen:
            Path("go").touch()

    assert b"1/3" in screen
    assert b"3 completed." in screen


def test_on_a_terminal_a_long_name_is_cut_so_that_the_row_fits(cli, live):
    cli.submit(f"--hold --name {'long' * 50} -- true")

    screen = click.unstyle(b"".join(on_a_terminal(live, "q", "--status", "held")).decode())

    assert "…" in screen
    assert max(map(len, screen.splitlines())) == 100


def test_wide_characters_keep_a_table_aligned(capsys):
    print_table(["NAME", ">N"], [["実験", 1], ["abcde", None]])

    assert capsys.readouterr().out.splitlines() == ["NAME   N", "実験   1", "abcde  -"]
