"""What a file can only show by running."""

import os
import time
from pathlib import Path

import pytest

from clustermgr.client.description import JobDescription
from tests.terminal import Terminal


@pytest.fixture
def submit(live, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, options="--wait"):
        Path("job.sub").write_text(text)
        return int(Terminal(live.home)(f"submit -ter job.sub {options}").stdout.split(".")[0])

    return run


def script(path, line):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{line}\n")
    os.chmod(path, 0o755)


def test_arithmetic_on_the_cluster_id_uses_the_id_that_the_jobs_get(submit):
    cluster = submit(
        "seed = $(Cluster) * 100 + $(Process)\nshell = echo $INT(seed) $$([MY.Id])\n"
        '+Id = "$(Cluster).$(Process)"\noutput = $INT(Cluster,%09d).$(Process)\nqueue 2'
    )
    assert Path(f"{cluster:09}.1").read_text() == f"{cluster * 100 + 1} {cluster}.1\n"


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_the_node_picks_among_executables(submit, transfer):
    script("bin/LINUX/run", "echo the right one")
    script("bin/WINDOWS/run", "echo the wrong one")
    submit(f"executable = bin/$$(OpSys)/run\noutput = o\nshould_transfer_files = {transfer}\nqueue")
    assert Path("o").read_text() == "the right one\n"


@pytest.mark.parametrize("argument", ["plain", "$$(OpSys)"])
def test_a_copied_variable_arrives_as_it_is(submit, monkeypatch, argument):
    monkeypatch.setenv("RULE", "$$(Memory)")
    submit(f'shell = echo "$RULE" {argument}\ngetenv = RULE\noutput = o\nqueue')
    assert Path("o").read_text() == f"$$(Memory) {argument.replace('$$(OpSys)', 'LINUX')}\n"


def test_a_dependent_gets_the_files_that_its_parent_has_yet_to_make(submit, live):
    Path("part0").write_text("OLD\n")
    script("make", r"echo NEW$1 > part$1; echo in > in; printf '#!/bin/sh\ncat - $1' > join")
    scratch = "should_transfer_files = YES\n"
    parent = submit(f"{scratch}executable = make\narguments = $(Process)\nhold = true\nqueue 2", "")
    child = submit(
        f"{scratch}executable = join\ninput = in\narguments = part$(Process)\n"
        "output = o$(Process)\ntransfer_input_files = part$(Process)\nqueue 2",
        f"--after {parent}",
    )

    Terminal(live.home)(f"release {parent}")
    Terminal(live.home)(f"wait {child} --timeout 2m")

    assert [Path(name).read_text() for name in ("o0", "o1")] == ["in\nNEW0\n", "in\nNEW1\n"]


def test_the_paths_that_a_sweep_of_dependents_names_stay_one_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep = JobDescription(shell="true", clustermgr_after=1, transfer_input_files="d/$(Item).csv")

    expansion = sweep.queue(items=["a", "b", "c"]).expand()

    [source] = expansion.submissions[0].sources
    assert (source.first, source.last) == (0, 2)
    assert "a.csv does not exist yet" in expansion.warnings[0]


def test_cron_keys_defer_a_job_or_with_a_policy_make_a_schedule(submit, live):
    keys = "shell = true\ncron_minute = 7\ncron_hour = 3\ncron_day_of_month = 29\ncron_month = 2\n"
    cli, api = Terminal(live.home), live.client().connection
    once = submit(f"{keys}queue", "")
    begins = time.localtime(api.get(f"job-clusters/{once}/spec/")["begin_at"])
    assert (begins[1:5], cli.statuses(once)) == ((2, 29, 3, 7), ["IDLE"])
    cli(f"rm {once}")

    made = cli("submit -", input=f"{keys}on_exit_remove = false\nqueue").stdout
    path = f"schedules/{made.split()[2].rstrip(',')}/"
    assert api.get(path)["cron"] == "7 3 29 2 *"
    api.delete(path)
