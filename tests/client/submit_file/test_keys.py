"""What keys mean, and that none is ignored in silence."""

import os
import re
import time
from pathlib import Path

import pytest

from clustermgr.client.description import JobDescription
from clustermgr.client.submit_file import keys
from clustermgr.client.submit_file.dry_run import specs_of
from clustermgr.core.specs import Policy, ReturnOutputs, Transfer


@pytest.fixture
def spec_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def first_job(text):
        Path("job.sub").write_text(f"executable = /bin/echo\n{text}\nqueue")
        [submission] = JobDescription.from_file("job.sub").expand().submissions
        return next(specs_of(submission, 1))

    return first_job


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("request_disk = 1025", {"disk_mib": 2}),
        ("request_disk = .5g", {"disk_mib": 512}),
        ("request_memory = 100\n+RequestMemory = 500", {"memory_mib": 500}),
        ("request_cpus = 2\nrequest_memory = RequestCpus * 300", {"memory_mib": 600}),
        ("request_memory = max({2048, MemoryUsage * 2})", {"memory_mib": 2048}),
        ("request_gpus = 2\nrequest_memory = RequestGpus * 800", {"memory_mib": 1600}),
        ("request_cpus = 4\nrequest_disk = RequestCpus * 2048", {"disk_mib": 8}),
        ("request_memory = 1G\nrequest_disk = RequestMemory * 2048", {"disk_mib": 2048}),
        ("MY.N = 4\nRequestCpus = MY.N\nrequest_gpus = N / 2", {"cpus": 4, "gpus": 2}),
        ("request_gpus = 2\nrequest_cpus = 4 * RequestGpus", {"cpus": 8}),
        ("request_memory = 6G\nrequest_cpus = RequestMemory / 2048", {"cpus": 3}),
        ('+N = 3\nrequest_cpus = eval("N")', {"cpus": 3}),
        ("request_cpus = 0", {"cpus": 1}),
        ("request_cpus = 1.5", {"cpus": 2}),
        ("request_cpus = undefined\nrequest_gpus = Undefined", {"cpus": 1, "gpus": 0}),
        ("request_memory = UNDEFINED\nrequest_disk = undefined", {"memory_mib": None}),
        ("kill_sig = SIGUSR1\nhold_kill_sig = 2", {"stop_signal": "USR1", "hold_signal": "INT"}),
        ('remove_kill_sig = "quit"', {"remove_signal": "QUIT", "stop_signal": None}),
        ("concurrency_limits = Matlab, db:2 db", {"uses": {"matlab": 1, "db": 3}}),
        ("erase_output_and_error_on_restart = false", {"output_mode": "continue"}),
        ("transfer_checkpoint_files = state", {"checkpoint": [], "output_mode": "replace"}),
        (
            "checkpoint_exit_code = 85\ntransfer_checkpoint_files = a, b.$(Process)",
            {"checkpoint_exit_code": 85, "checkpoint": ["a", "b.0"], "output_mode": "continue"},
        ),
        (
            "deferral_time = 4000000000 + 60\ndeferral_window = 120",
            {"begin_at": 4_000_000_060, "begin_window_seconds": 120},
        ),
        ("+MaxRuntime = 2 * 60", {"time_limit_seconds": 120, "policy": None}),
        ('+JobFlavour = "longlunch"', {"time_limit_seconds": 7200}),
        ("allowed_job_duration = 9", {"policy": Policy(hold_on_time_limit=True)}),
        ("retry_until = 9", {"retries": 2, "policy": Policy(retry_until="ExitCode =?= 9")}),
        ("success_exit_code = 3\nmax_retries = 0", {"retries": 0, "success_exit_code": 3}),
        ("retry_request_memory = 4G", {"policy": Policy(retry_memory_mib=4096)}),
        ('+Site = "a"\nMY.n = 1 + 1', {"attributes": {"Site": '"a"', "n": "1 + 1"}}),
        ("universe = parallel\nmachine_count = 3", {"nodes": 3}),
        ("clustermgr_queue = gpu\nclustermgr_label = fast", {"queue": "gpu", "label": "fast"}),
        (
            'clustermgr_gpu_share = 10G\nclustermgr_gpu_model = "A100"\n'
            "gpus_minimum_capability = 8",
            {"gpu_share_mib": 10240, "gpu_model": "A100", "requirements": "CUDACapability >= 8"},
        ),
        ("executable =\nshell = echo 'a' > b", {"command": ["/bin/sh", "-c", "echo 'a' > b"]}),
        ("executable = python3\ntransfer_executable = no", {"command": ["python3"], "inputs": []}),
        ('+SingularityImage = "/a.sif"', {"image": "/a.sif", "executable_input": "echo"}),
        ("container_image = /a.sif", {"image": "/a.sif", "executable_input": None}),
        ('transfer_output_remaps = "a = lr=1/a"', {"output_remaps": {"a": "lr=1/a"}}),
        (
            "universe = Docker\ndocker_image = debian\nexecutable =\narguments = a",
            {"image": "docker://debian", "command": ["", "a"]},
        ),
        (
            "request_gpus = 1\ngpus_minimum_memory = 8GB\nrequire_gpus = Capability > 7\n"
            "requirements = A || B",
            {"gpu_memory_mib": 8192, "requirements": "(A || B) && (CUDACapability > 7)"},
        ),
        ("", {"transfer": Transfer.IF_NEEDED, "executable_input": "echo", "outputs": None}),
        ("should_transfer_files = no", {"transfer": Transfer.NEVER, "inputs": []}),
        ('transfer_output_files = ""', {"outputs": []}),
        ("WhenToTransferOutput = on_success", {"return_outputs": ReturnOutputs.ON_SUCCESS}),
        (
            r'transfer_output_remaps = "a = r/a.$(Process); b\=c = d\;e"',
            {"output_remaps": {"a": "r/a.0", "b=c": "d;e"}, "transfer": Transfer.ALWAYS},
        ),
        ("transfer_input_files = https://example.org/a.gz?x=1", {"transfer": Transfer.ALWAYS}),
    ],
)
def test_keys_become_fields(spec_of, text, fields):
    spec = spec_of(text)
    assert {name: getattr(spec, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("transfer_input_files = d/a, d/e/", ["a", "b"]),
        ("transfer_input_files = d", ["d/a", "d/e/b", "d/empty"]),
        ("transfer_input_files = d/a, d/e/\npreserve_relative_paths = true", ["d/a", "d/e/b"]),
        ("transfer_input_files = a, /bin/echo\ninput = e/b\ninitialdir = d", ["a", "b"]),
    ],
)
def test_inputs_arrive_by_htcondors_rules(spec_of, text, names):
    os.makedirs("d/e")
    os.makedirs("d/empty")
    Path("d/a").touch()
    Path("d/e/b").touch()
    assert sorted(entry.name for entry in spec_of(text).inputs) == [*names, "echo"]


@pytest.mark.parametrize(("name", "listed"), [("bin/p", "bin"), ("./p", "bin/p"), ("p", "bin/")])
def test_an_executable_that_is_only_an_input_runs_where_it_arrives(spec_of, name, listed):
    os.mkdir("bin")
    Path("bin/p").touch()
    text = f"executable = {name}\ntransfer_executable = false\ntransfer_input_files = {listed}"
    assert spec_of(text).command == [f"./{name.removeprefix('./')}"]


def test_each_job_may_have_its_own_executable_among_its_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Path(name).write_text(name)
    sweep = JobDescription(
        executable="$(Item)", transfer_executable=False, transfer_input_files="$(Item)"
    )
    [submission] = sweep.queue(items=["a", "b"]).expand().submissions
    assert [spec.command for spec in specs_of(submission, 1)] == [["./a"], ["./b"]]


@pytest.mark.parametrize(
    ("text", "item", "cause"),
    [
        ("output = $(x)", "osdf:///a", "osdf://"),
        ('transfer_output_remaps = "a = $(x)"', "osdf:///a", "osdf://"),
        ("transfer_output_files = $(x)", "../a", "outside"),
        ("transfer_output_files = $(x)", "/a", "outside"),
    ],
)
def test_an_output_that_one_item_names_is_checked_too(dry_run, text, item, cause):
    assert cause in dry_run(f"{text}\nqueue x in fine {item}").error


@pytest.mark.parametrize("secret", ["CLUSTERMGR_JOIN_CODE", "CLUSTERMGR_SECRET_KEY"])
def test_getenv_never_takes_the_clusters_other_secrets(spec_of, monkeypatch, secret):
    monkeypatch.setenv(secret, "hush")
    assert secret not in spec_of("getenv = True").env


def test_getenv_takes_patterns_and_never_the_token(spec_of, monkeypatch):
    for name in ("ZED_A", "ZED_B", "CLUSTERMGR_TOKEN"):
        monkeypatch.setenv(name, "{index}")
    monkeypatch.setenv("ZED_C", "\udcff")
    assert spec_of("getenv = zed*, !ZED_B").env == {"ZED_A": "{index}"}
    assert set(os.environ) - set(spec_of("getenv = True").env) == {"CLUSTERMGR_TOKEN", "ZED_C"}


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (
            "ouptut = a",
            "line 1: ouptut is not a key, and no $(ouptut) uses it. Did you mean output?",
        ),
        ("request_memroy = 1", "Did you mean request_memory?"),
        ("memory = 4GB", "Did you mean request_memory?"),
        ("request_fpgas_v2_boards = 1", "nodes offer only"),
        ("accounting_group = physics", "not honoured: choose a queue"),
        ("x509userproxy = a", "x509userproxy is not honoured."),
        ("stream_output = true", "logs -f"),
        ("machine_count = 2", "has no effect on these jobs"),
        ("+WantGlideIn = true", "nothing here acts on it"),
        (
            "arguments = $(Proces) $(Proces)",
            "$(Proces) is not defined, so it is empty. Did you mean",
        ),
        ("arguments = $(PATH)", "write $ENV(PATH)"),
        ("log = a.log # the log", "# starts a comment only on a line of its own"),
        ("process = tt\narguments = $(process)", "line 1: $(process) is always set by the queue"),
        ("request_disk = max({4096, DiskUsage * 2})", "request_disk is worked out once"),
        ("getenv = yes", "Write true"),
        ("log = $$(Name).log", "not in log"),
        ("warning : mind $(what:this)", "line 1: mind this"),
    ],
)
def test_one_warning_however_many_jobs(dry_run, text, warning):
    result = dry_run(f"{text}\nqueue 2\nqueue x in a b")
    assert len(result.jobs) == 4
    [said] = result.warnings
    assert warning in said


@pytest.mark.parametrize(
    ("word", "events"),
    [("Never", []), ("complete", ["end"]), ("ERROR", ["fail"]), ("", None)],
)
def test_notification_is_for_the_job_cluster_as_a_whole(word, events):
    description = JobDescription(shell="true", notification=word, notify_user="a@example.org")
    [submission] = description.queue(3).expand().submissions
    assert (submission.notify, submission.notify_user) == (events, "a@example.org")


def test_a_deferral_may_count_from_now(spec_of):
    before = int(time.time())
    assert before + 60 <= spec_of("deferral_time = CurrentTime + 60").begin_at <= time.time() + 60


def test_a_key_after_the_last_queue_is_warned_of(dry_run):
    [said] = dry_run("queue\nrequest_cpus = 2").warnings
    assert "line 2: request_cpus is set after the last queue statement" in said


def test_a_file_that_is_all_honoured_gets_no_warning(dry_run):
    text = "+Big = 8\nrequirements = Cpus > Big\nnotification = never\narguments = #ff0000 $(a:b)"
    text += "\n+Big = Half * 2\n+Half = 4\n+Share = 100\nrequest_memory = Share"
    assert dry_run(f"{text}\nstream_output = false\nqueue").warnings == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("universe = java", "the java universe cannot be run"),
        ("universe = docker", "needs docker_image"),
        ("universe = parallel", "needs machine_count"),
        ("container_image = osdf:///a.sif", "osdf"),
        ("container_image = absent.sif", "absent.sif"),
        ("executable = echo", "PATH is not searched"),
        ("executable = /bin/echo hi", "arguments key"),
        ("executable = crlf.sh", "CRLF"),
        ("executable = .", "not a file"),
        ("initialdir = absent", "no folder"),
        ("input = absent", "no file"),
        ("output = .", "is a folder"),
        ("log = crlf.sh/log", "not a folder"),
        ("transfer_input_files = crlf.sh, absent", "absent: No such file"),
        ("transfer_input_files = *.sh", "Patterns are not expanded"),
        ("transfer_input_files = /dev/null", "neither a file nor a folder"),
        ("transfer_input_files = s3://bucket/a", "s3://"),
        ("transfer_input_files = crlf.sh\nshould_transfer_files = NO", "= NO"),
        ("transfer_output_files = ../a", "outside"),
        ('transfer_output_remaps = "a = osdf:///a"', "osdf://"),
        ('transfer_output_remaps = "a"', "NAME = NEW_NAME"),
        ('transfer_output_remaps = "a = b, c = d"', "NAME = NEW_NAME"),
        ("should_transfer_files = maybe", "IF_NEEDED, NO, YES"),
        ("request_memory = lots", "not a size"),
        ("request_memory = 2GiB", "not a size"),
        ("request_memory = 2 GB # two", "A remark"),
        ("request_cpus = -1", "out of range"),
        ("hold = yes", "neither true nor false"),
        ('requirements = OpSys = "LINUX"', "Write =="),
        ("requirements = A\n+A = !A", "limit of 16,384 characters"),
        ("rank = speed(1)", "no function speed()"),
        ("+Project = two words", "double quotes"),
        ('arguments = "a" "b"', "follows the closing"),
        ('arguments = "\'a"', "single quote is not closed"),
        ("environment = A=1;B", "NAME=VALUE"),
    ],
)
def test_what_cannot_run_is_refused_at_its_line(dry_run, text, cause):
    Path("crlf.sh").write_bytes(b"#!/bin/sh\r\n")
    error = dry_run(f"{text}\nqueue").error
    assert "job.sub, line 1: " in error
    assert cause in error


def test_a_script_that_may_not_be_executed_runs_as_a_copy(dry_run):
    Path("plain.sh").write_text("#!/bin/sh\n")
    result = dry_run("executable = plain.sh\nqueue")
    assert result.column("transfer") == ["always"]
    assert "chmod +x plain.sh" in result.stderr


def test_the_reference_lists_every_key():
    page = (Path(__file__).parents[3] / "docs/reference/submit-keys.md").read_text()
    assert {*keys.SPELLINGS, *keys.NOT_HONOURED} <= set(re.findall(r"`(\+?\w+)`", page))
