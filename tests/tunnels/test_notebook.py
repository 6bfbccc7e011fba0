import json
import urllib.error
import urllib.request
import uuid

import pytest
from websockets.sync.client import connect

from tests.tunnels.conftest import need
from tests.tunnels.test_shell import SUBMITTED

LINK = r"http://(127.0.0.1:\d+)/lab\?token=(\w+)"


def evaluate(address, token, kernel, code):
    url = f"ws://{address}/api/kernels/{kernel}/channels?token={token}"
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    with connect(url, proxy=None, open_timeout=90) as channel:
        channel.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
        while (reply := json.loads(channel.recv(90)))["msg_type"] != "execute_result":
            pass
    return reply["content"]["data"]["text/plain"]


def test_a_real_kernel_runs_in_the_job_and_outlasts_the_command(desk, monkeypatch):
    monkeypatch.setenv("PATH", desk.env["PATH"])
    need("jupyter-lab")
    screen = desk.screen("notebook", "--cpus=3", HOME=str(desk.folder))
    job, (address, token) = screen.see(SUBMITTED)[1], screen.see(LINK).groups()
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(f"http://{address}/api/kernels")
    made = urllib.request.urlopen(f"http://{address}/api/kernels?token={token}", b"{}")
    kernel = json.load(made)["id"]
    code = "import os; cpus = int(os.environ['OMP_NUM_THREADS']); cpus"
    assert evaluate(address, token, kernel, code) == "3"

    screen.type("\x03")
    assert screen.status() == 0
    address, again = desk.screen("attach", job).see(LINK).groups()
    assert (again, evaluate(address, token, kernel, "cpus * 2")) == (token, "6")
    assert not desk.cluster.query(
        "SELECT id FROM jobs_jobcluster WHERE spec_json::text LIKE %s", [f"%{token}%"]
    )


def test_without_jupyter_it_says_what_to_install(desk):
    screen = desk.screen("notebook", "--env", "PATH=/nowhere")
    screen.see("Install jupyterlab")
    assert screen.status() == 127
