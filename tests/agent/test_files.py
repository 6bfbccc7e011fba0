"""Scratch folders: what goes in, what comes home, and what never does."""

import http.server
import os
import threading

import pytest

from clustermgr.agent.files import collector, scratch
from clustermgr.agent.files.cache import Cache
from clustermgr.core.errors import Refused
from clustermgr.core.messages import ResultFile
from clustermgr.core.sharing import Origin, this_machine
from clustermgr.core.specs import Input, ReturnOutputs, Transfer
from clustermgr.core.states import Ending
from tests.agent.machine import SLEEP, FileStore
from tests.waiting import wait_until

TREE = "mkdir -p d/sub d/empty; echo a > a; echo b > d/b; echo c > d/sub/c"


def test_inputs_arrive_and_new_or_changed_top_level_files_return(machine):
    script = b"#!/bin/sh\ncat - data/deep > new; echo more >> changed; cp -p kept copy; ls -d empty"
    content = {"run": script, "in": b"1", "data/deep": b"2", "kept": b"k", "changed": b"c"}
    inputs = [Input(name, machine.store.add(data)) for name, data in content.items()]
    job = machine.run(
        ["/elsewhere/run"],
        inputs=[*inputs, Input("empty")],
        executable_input="run",
        stdin="/elsewhere/in",
        stdin_input="in",
        stdout="/home/alice/out.{index}",
        stderr="/dev/null",
    )
    assert job.results() == {
        "/home/alice/out.3": b"empty\n",
        "changed": b"cmore\n",
        "copy": b"k",
        "new": b"12",
    }
    assert job.text() == "empty\n"


@pytest.mark.parametrize(
    ("fields", "paths"),
    [
        ({}, ["a"]),
        ({"outputs": []}, []),
        ({"outputs": ["d/sub/c"]}, ["c"]),
        ({"outputs": ["d"]}, ["d/b", "d/empty", "d/sub/c"]),
        ({"outputs": ["d/"]}, ["b", "empty", "sub/c"]),
        ({"outputs": ["d/sub/"], "preserve_relative_paths": True}, ["d/sub/c"]),
        ({"output_remaps": {"a": "res/a.{index}", "absent": "x"}}, ["res/a.3"]),
        ({"outputs": ["d/b"], "output_remaps": {"b": "/results/b"}}, ["/results/b"]),
    ],
)
def test_outputs_are_chosen_and_named_as_htcondor_does(machine, fields, paths):
    assert sorted(machine.run(TREE, **fields).results()) == paths


def test_what_is_new_in_subfolders_returns_or_is_named(machine):
    inputs = [Input(name, machine.store.add(b"x")) for name in ("in/kept", "in/old", "same/kept")]
    script = f"{TREE}; echo y >> in/old; cp -p in/kept in/copy; ln -s sub d/latest"
    script += "; mkdir same/__pycache__; touch same/__pycache__/kept.pyc"
    everything = machine.run(script, inputs=inputs, return_folders=True)
    assert everything.results() == {
        "a": b"a\n",
        "d/b": b"b\n",
        "d/empty": None,
        "d/sub/c": b"c\n",
        "in/copy": b"x",
        "in/old": b"xy\n",
    }
    assert everything.report.ending is Ending.EXITED
    assert ['its node: "d/latest".' in note for note in everything.report.notes] == [True]
    top = machine.run(script, inputs=inputs)
    assert list(top.results()) == ["a"]
    assert ['wrote in "d/", "in/".' in note for note in top.report.notes] == [True]
    assert machine.run(script, inputs=inputs, outputs=["a"]).wait().notes == []


def test_a_failed_jobs_file_that_cannot_return_is_named(machine):
    report = machine.run("touch $(printf 'a\\377'); exit 1").wait()
    assert (report.ending, report.exit_code) == (Ending.EXITED, 1)
    assert report.notes == ['The output "a?" cannot be returned: its name is not UTF-8.']


def test_a_missing_output_fails_only_a_job_that_would_have_succeeded(machine):
    good, bad = (machine.run(f"touch a; exit {code}", outputs=["gone", "a"]) for code in (0, 1))
    assert (good.wait().ending, list(good.results())) == (Ending.TRANSFER_FAILED, ["a"])
    assert 'the output "gone"' in good.report.message
    assert (bad.wait().ending, list(bad.results())) == (Ending.EXITED, ["a"])


def test_on_success_keeps_back_a_failures_files_but_not_its_streams(machine):
    script, when = "touch a; echo why >&2; exit 1", ReturnOutputs.ON_SUCCESS
    assert machine.run(script, return_outputs=when, stderr="err").results() == {"err": b"why\n"}


def test_a_checkpoint_is_saved_on_eviction_and_put_back(machine):
    fields = {
        "return_outputs": ReturnOutputs.ON_EXIT_OR_EVICT,
        "outputs": ["d/state"],
        "output_remaps": {"state": "final"},
    }
    script = f"mkdir d; echo 1 > d/state; echo ready; {SLEEP}"
    first, plain = machine.run(script, **fields), machine.run(script, outputs=["d/state"])
    first.printed()
    plain.printed()
    assert plain.stop().results() == {}
    saved = [*first.stop().wait().results, ResultFile("/outside", machine.store.add(b""))]
    second = machine.run("echo 2 >> d/state", launch={"saved": saved}, **fields)
    assert second.results() == {"final": b"1\n2\n"}


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("ln -s /etc/passwd out", "out"),
        ("ln -s /etc out", "out/passwd"),
        ("ln -s ../../../../../../../etc/passwd out", "out"),
        ("mkdir out; ln -s /etc/passwd out/x", "out"),
        ("mkdir out; ln -s .. out/loop", "out"),
        ("ln -s out out", "out"),
        ("mkfifo out", "out"),
        ("mkdir out; touch out/$(printf '\\377')", "out"),
        ("true", "/etc/passwd"),
        ("true", "../../../../../../../etc/passwd"),
    ],
)
def test_nothing_but_the_jobs_own_files_is_read(machine, script, output):
    listed, unlisted = machine.run(script, outputs=[output]), machine.run(script)
    assert (listed.wait().ending, listed.results()) == (Ending.TRANSFER_FAILED, {})
    assert (unlisted.wait().ending, unlisted.results()) == (Ending.EXITED, {})


def test_links_within_the_folder_are_followed(machine):
    job = machine.run(f'{TREE}; ln -s d/sub/../b near; ln -s "$PWD/d/sub/c" far; chmod +x a')
    assert job.results() == {"a": b"a\n", "far": b"c\n", "near": b"b\n"}
    assert [result.path for result in job.report.results if result.executable] == ["a"]


def test_too_many_outputs_are_refused_with_advice(machine, monkeypatch):
    monkeypatch.setattr(collector, "MAX_RESULTS", 3)
    assert "Pack them into an archive" in machine.run("touch a b c d").wait().message
    nested = machine.run("mkdir d; touch d/1 d/2 d/3 z", return_folders=True)
    assert ("z" in nested.results(), nested.report.ending) == (True, Ending.TRANSFER_FAILED)


@pytest.mark.parametrize(
    "name", ["../escaped", "{folder}/escaped", "a/../../escaped", "clash/x", "x" * 300]
)
def test_an_input_cannot_be_written_outside_the_folder(machine, folder, name):
    digest = machine.store.add(b"")
    inputs = [Input("clash", digest), Input(name.format(folder=folder), digest)]
    assert machine.run(["true"], inputs=inputs).wait().ending is Ending.TRANSFER_FAILED
    assert not list(machine.root.glob("*/escaped"))


@pytest.mark.parametrize("digest", ["0" * 64, "../node.json"])
def test_an_input_that_the_server_lacks_is_named(machine, digest):
    report = machine.run(["true"], inputs=[Input("data.csv", digest)]).wait()
    assert report.ending is Ending.TRANSFER_FAILED
    assert '"data.csv"' in report.message


def test_a_common_input_travels_once_and_no_job_can_spoil_it(machine):
    digest = machine.store.add(os.urandom(8).hex().encode())
    script = "cat shared; echo spoilt > shared"
    jobs = [machine.run(script, inputs=[Input("shared", digest)]) for _ in range(6)]
    assert {job.wait() and job.text().encode() for job in jobs} == {machine.store.files[digest]}
    assert machine.store.downloads.count(digest) == 1


def test_small_inputs_travel_once_and_one_that_a_crash_spoilt_comes_again(tmp_path):
    store = FileStore()
    cache, digests = Cache(tmp_path, store), [store.add(each) for each in (b"a", b"b", b"c")]
    for _ in range(2):
        assert list(cache.small_contents(digests)) == [b"a", b"b", b"c"]
    assert store.downloads == digests
    for spoilt in sorted(tmp_path.iterdir())[:2]:
        spoilt.write_bytes(b"")
    assert (list(cache.small_contents(digests)), len(store.downloads)) == ([b"a", b"b", b"c"], 5)


def test_jobs_that_share_many_small_inputs_get_each_under_its_name_from_one_download(machine):
    names = [f"{os.urandom(4).hex()}-{number}" for number in range(450)]
    inputs = [Input(name, machine.store.add(name.encode())) for name in names]
    jobs = [machine.run("grep -r .", inputs=inputs) for _ in range(3)]
    for job in jobs:
        job.wait()
        assert sorted(job.text().split()) == sorted(f"{name}:{name}" for name in names)
    assert {machine.store.downloads.count(each.digest) for each in inputs} == {1}


def test_a_small_result_that_is_refused_is_named_and_the_others_come_back(new_machine):
    machine = new_machine()
    take = machine.store.upload_small

    def refuse_one(files):
        if any(file.content == b"b\n" for file in files):
            raise Refused("There is no room.")
        take(files)

    machine.store.upload_small = refuse_one
    report = machine.run(
        "for f in a b c d e; do echo $f > $f; done", transfer=Transfer.ALWAYS
    ).wait()
    assert report.ending is Ending.TRANSFER_FAILED
    assert report.message == 'the output "b" cannot be returned: There is no room.'
    came_back = {file.path: machine.store.files[file.digest] for file in report.results}
    assert came_back == {name: f"{name}\n".encode() for name in "acde"}


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    store = FileStore()
    cache = Cache(tmp_path, store)
    old, used, new = (store.add(letter * 100_000) for letter in (b"a", b"b", b"c"))
    for age, digest in enumerate((used, old, new)):
        cache.open(digest).close()
        os.utime(tmp_path / digest, (age, age))
    cache.open(used).close()
    monkeypatch.setattr("clustermgr.agent.files.cache.MAX_BYTES", 250_000)
    cache.trim()
    assert set(os.listdir(tmp_path)) == {used, new}


def test_a_scratch_folder_goes_once_the_server_has_the_end(machine, folder):
    (folder / "precious").touch()
    job = machine.run(f"pwd; mkdir -p shut/in; chmod 0 shut; ln -s {folder} link")
    job.wait()
    scratch = job.text().strip()
    assert os.path.isdir(scratch)
    job.forget()
    wait_until(lambda: not os.path.exists(scratch))
    assert (folder / "precious").exists()


def test_a_container_keeps_its_folder_when_a_namesake_is_forgotten(machine):
    expired = machine.start(["true"], launch={"standby": True})
    successor = machine.start(f"pwd; {SLEEP}")
    successor.launch.name = expired.launch.name
    (standby,) = machine.send(expired)
    assert standby.wait().ending is Ending.NEVER_STARTED
    (job,) = machine.send(successor)
    (scratch,) = job.printed()
    folders = set(os.listdir(os.path.dirname(scratch)))
    standby.forget()
    wait_until(lambda: folders - set(os.listdir(os.path.dirname(scratch))))
    assert os.path.isdir(scratch)
    job.stop().wait()


def test_results_wait_for_the_server_and_outlive_the_agent(new_machine):
    machine = new_machine()
    machine.store.reachable = False
    job = machine.run("echo 42 > answer")
    waiting = machine.run(["true"], inputs=[Input("a", machine.store.add(b"a"))])
    assert waiting.stop().wait().ending is Ending.NEVER_STARTED
    wait_until(lambda: job.report and job.report.started_at and machine.store.refusals > 1)
    assert job.report.ending is None
    machine.stop_agent()
    machine.store.reachable = True
    machine.start_agent()
    assert job.results() == {"answer": b"42\n"}


def test_if_needed_means_the_folder_only_where_it_is_shared(machine, new_machine, folder):
    def starts_in_folder(node, origin):
        job = node.run(["pwd"], folder=folder, transfer=Transfer.IF_NEEDED, origin=Origin(origin))
        return job.printed() == [str(folder)]

    assert starts_in_folder(machine, this_machine())
    assert not starts_in_folder(machine, "laptop")
    assert not starts_in_folder(new_machine(shares_folders=False), this_machine())
    assert starts_in_folder(new_machine(shared_paths=(str(folder.parent),)), "laptop")


class Files(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        moved = {"/moved": "/data", "/to-ftp": f"ftp://127.0.0.1:{self.server.server_port}/"}
        self.send_response(302 if self.path in moved else 200 if self.path == "/data" else 404)
        self.send_header("Location", moved.get(self.path, ""))
        self.send_header("Content-Length", "7")
        self.end_headers()
        self.wfile.write(b"content")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def web():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("account", [None, "nobody"])
def test_a_url_is_fetched_and_does_not_come_home(request, machine, web, account):
    switch = {"account": account} if account and not request.getfixturevalue("needs_root") else {}
    job = machine.run("cat data > copy", inputs=[Input("data", url=f"{web}/moved")], **switch)
    assert job.results() == {"copy": b"content"}


@pytest.mark.parametrize(
    "url", ["{web}/absent?key=secret", "{web}/to-ftp", "file://{folder}/secret"]
)
def test_a_url_that_fails_or_is_not_http_stops_the_job(machine, web, folder, url):
    (folder / "secret").touch()
    inputs = [Input("data", url=url.format(web=web, folder=folder))]
    report = machine.run(["true"], inputs=inputs).wait()
    assert report.ending is Ending.TRANSFER_FAILED
    assert 'the input "data"' in report.message
    assert "secret" not in report.message


def test_nothing_is_removed_through_a_link_in_place_of_the_scratch_root(tmp_path):
    bystander = tmp_path / "elsewhere/1.0-1"
    bystander.mkdir(parents=True)
    (tmp_path / "root").symlink_to(bystander.parent)
    scratch.remove(tmp_path / "root/1.0-1")
    assert bystander.exists()
    scratch.remove(bystander)
    assert not bystander.exists()
