"""Commands and ports inside a running job."""

import os
import random
import signal
import socket
import threading

import psutil
import pytest

from clustermgr.core.errors import Refused
from clustermgr.core.frames import Exit, Frame, Purpose, Window
from clustermgr.core.states import Ending
from tests.agent.machine import ME, SLEEP, UNTIL_GO, is_alive, wait_until_dead
from tests.agent.tunnel_ends import TunnelEnd

ACCOUNT = "daemon" if os.geteuid() == 0 else ME
BULK = random.Random(1).randbytes(6 * 2**20)


@pytest.fixture(scope="module")
def job(machine):
    running = machine.run(SLEEP, folder=machine.new_folder(), account=ACCOUNT)
    yield running
    running.stop().wait()


def line(job, text, **request):
    return TunnelEnd(job, command=[text], through_shell=True, **request)


def send_bulk(tunnel):
    def send():
        for start in range(0, len(BULK), 2**19):
            tunnel.send(Frame.INPUT, BULK[start : start + 2**19])
        tunnel.send(Frame.END_OF_INPUT)

    sender = threading.Thread(target=send)
    sender.start()
    return sender


def test_a_command_has_all_that_the_job_has(either, folder):
    show = "echo $(id -un) $PWD $(umask) $(ulimit -n) $NOTE $CUDA_VISIBLE_DEVICES"
    show += " $(cat /proc/self/cgroup)"
    settings = {"env": {"NOTE": "hi"}, "umask": 0o027, "limits": {"nofile": 99}}
    job = either.run(
        f"{show}; {SLEEP}", folder=folder, account=ACCOUNT, launch={"gpus": [1]}, **settings
    )
    with line(job, f"{show}; echo $MORE >&2; exit 3", env={"MORE": "more"}) as tunnel:
        assert tunnel.end() == Exit(3)
    assert (tunnel.output.decode().split(), tunnel.errors) == (job.printed(), b"more\n")
    assert job.printed()[:6] == [ACCOUNT, str(folder), "0027", "99", "hi", "1"]
    assert job.stop().wait().ending is Ending.STOPPED


def test_pipes_carry_every_byte_and_the_end_of_input(job):
    with TunnelEnd(job, command=["cat"]) as tunnel:
        send_bulk(tunnel)
        assert tunnel.end() == Exit(0)
    assert tunnel.output == BULK


def test_a_command_that_does_not_read_its_input_still_gives_its_status(job):
    with line(job, "head -c 5; exit 4") as tunnel:
        send_bulk(tunnel).join()
        assert (tunnel.end(), tunnel.output) == (Exit(4), BULK[:5])


def test_a_client_that_does_not_read_holds_up_only_its_command(job):
    with line(job, "echo $PPID; exec cat /dev/zero") as stalled:
        server = psutil.Process(int(stalled.shows("\n").output.split(b"\n")[0]))
        for _ in range(5):
            with line(job, "echo fine") as other:
                assert other.end() == Exit(0)
        assert server.memory_full_info().uss < 16 * 2**20
    wait_until_dead(server.pid)


def test_a_terminal_has_a_size_and_job_control(job):
    with TunnelEnd(job, window=Window(30, 100)) as tunnel:
        tunnel.type("stty size\n").shows("30 100")
        tunnel.send(Frame.RESIZE, Window(31, 101)).type("stty size\n").shows("31 101")
        tunnel.type(f"sh -c 'echo be$((1+1))gun; exec {SLEEP}'\n").shows("be2gun").type("\x03")
        assert tunnel.shows("^C").type("exit $?\n").end() == Exit(130)


def test_a_signal_is_passed_on(job):
    with line(job, f"echo ready; exec {SLEEP}") as tunnel:
        tunnel.shows("ready").send(Frame.SIGNAL, b"NONE").send(Frame.SIGNAL, b"USR1")
        assert tunnel.end() == Exit(signal=signal.SIGUSR1)


@pytest.mark.parametrize(("word", "cause"), [("nowhere", b"no program"), ("a\0", b"as written")])
def test_a_command_that_cannot_start_says_why(job, word, cause):
    with TunnelEnd(job, command=[word]) as tunnel:
        assert (tunnel.end(), cause in tunnel.errors) == (Exit(127), True)


def test_a_cut_hangs_up_and_what_survives_that_ends_with_the_job(either, folder):
    job = either.run(UNTIL_GO, folder=folder)
    daemon = f"(trap '' HUP TERM; setsid {SLEEP} >&- 2>&- & echo $!)"
    with line(job, f"{daemon}; echo $$ end; exec {SLEEP}") as tunnel:
        survivor, command, _ = tunnel.shows("end").output.split()
    wait_until_dead(command)
    assert is_alive(survivor)
    with line(job, f"echo ready; {SLEEP}") as open_still:
        open_still.shows("ready")
        (folder / "go").touch()
        assert open_still.end().message == "The job has ended."
    assert (job.wait().exit_code, job.report.notes, is_alive(survivor)) == (0, [], False)
    with pytest.raises(Refused, match="has ended"):
        TunnelEnd(job)


def test_a_batch_job_has_no_terminal_to_attach_to(job):
    with TunnelEnd(job, Purpose.ATTACH) as tunnel:
        assert "no terminal" in tunnel.end().message


@pytest.mark.parametrize(
    ("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]
)
def test_a_port_carries_each_direction_to_its_own_end(job, family, host):
    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with listener, TunnelEnd(job, Purpose.FORWARD, listener.getsockname()[1]) as tunnel:
        with listener.accept()[0] as connection, connection.makefile("rb") as reader:
            connection.sendall(b"hello")
            connection.shutdown(socket.SHUT_WR)
            assert tunnel.until(lambda: tunnel.output_has_ended).output == b"hello"
            send_bulk(tunnel)
            assert reader.read() == BULK
        assert tunnel.end() == Exit()


def test_a_port_where_nothing_listens_is_named(job):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        with TunnelEnd(job, Purpose.FORWARD, port) as tunnel:
            assert tunnel.end().message == f"Nothing in the job listens on port {port}."


def test_a_command_runs_in_the_jobs_image_unless_it_asks_not_to(machine, folder, image):
    job = machine.run("/bin/sleep 300", image=image, account=ACCOUNT, folder=folder)
    for outside_image, status in ((False, 0), (True, 1)):
        with line(job, "test -e /mark", outside_image=outside_image) as tunnel:
            assert tunnel.end() == Exit(status), tunnel.errors
    job.stop().wait()
