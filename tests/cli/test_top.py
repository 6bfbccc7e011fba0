"""What running jobs use, beside what they booked."""

import os
import pty
import re
import subprocess

from tests.live import CLUSTERMGR
from tests.terminal import until_file
from tests.waiting import wait_until


def test_top_and_show_give_a_jobs_use_and_the_screen_obeys_its_keys(cli, live):
    program = "import time; x = b'x' * 150 * 2**20; time.sleep(600)"
    small = cli.submit(f"--name small -- {until_file('never')}")
    large = cli.submit(f'--name large --cpus 2 --memory 4G -- python3 -c "{program}"')

    def sampled():
        state = cli.json("top --sort memory --user me")
        return sum(bool(job["latest"]) for job in state["jobs"]) >= 2 and state

    state = wait_until(sampled, timeout=120)

    assert [job["job"] for job in state["jobs"]] == [f"{large}.0", f"{small}.0"]
    assert 150 <= state["jobs"][0]["latest"]["memory_mib"] <= state["nodes"][0]["used_memory_mib"]
    assert "MiB of 4 GiB" in cli("top --once").stdout
    assert re.search(r"CPUs +[0-9.]+ of 2\n", cli(f"show {large}").stdout)
    assert "No jobs" in cli("top --user nobody").stdout

    ours, theirs = pty.openpty()
    with subprocess.Popen([*CLUSTERMGR, "top"], env=live.env, stdin=theirs, stdout=theirs) as top:
        os.close(theirs)
        for shown, key in ((b"By cpu", b"m"), (b"By memory", b"q")):
            screen = b""
            while shown not in screen:
                screen += os.read(ours, 65536)
            os.write(ours, key)
    os.close(ours)
    assert top.returncode == 0
