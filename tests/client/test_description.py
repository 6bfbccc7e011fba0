from pathlib import Path

import pytest

from clustermgr import JobDescription
from clustermgr.client.submit_file.dry_run import specs_of
from clustermgr.core.errors import BadInput


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def jobs_of(description):
    [submission] = description.expand().submissions
    return list(specs_of(submission, 12))


def test_each_entry_of_a_list_or_dict_stays_whole():
    Path("a, b").touch()
    awkward = ["", 'it\'s "so"', " two  words ", "a;b=c"]
    description = JobDescription(
        executable=Path("/bin/echo"),
        arguments=["$(Item)", "$(Process)", 3],
        environment={"NOTE": "$(Item)"},
        transfer_input_files=["a, b"],
    )
    jobs = jobs_of(description.queue(items=awkward))
    assert [job.command[1:] for job in jobs] == [[t, str(n), "3"] for n, t in enumerate(awkward)]
    assert [job.env for job in jobs] == [{"NOTE": text} for text in awkward]
    assert jobs[0].inputs[0].name == "a, b"


def test_what_is_no_macro_stays_in_items_lists_and_dicts():
    description = JobDescription(
        executable="/bin/echo",
        arguments=["$(x)", "$(date)", "$(pwd) $(Process)"],
        environment={"NOW": "$(whoami)"},
    ).queue(items=[{"x": "a $(hostname) b", "date": "$(date)"}, {"x": "$(Process)", "date": "d"}])

    jobs = jobs_of(description)

    assert [job.command[1:] for job in jobs] == [
        ["a $(hostname) b", "$(date)", "$(pwd) 0"],
        ["1", "d", "$(pwd) 1"],
    ]
    assert jobs[0].env == {"NOW": "$(whoami)"}
    assert description.expand().warnings == []


def test_a_near_miss_in_a_list_is_warned_of():
    [warning] = JobDescription(executable="/bin/echo", arguments=["$(Proces)"]).expand().warnings
    assert "$(Proces) is not defined, so it stays. Did you mean process?" in warning


def test_keys_apply_to_the_jobs_queued_after_them():
    description = JobDescription({"+MaxRuntime": 60}, executable="/bin/echo", hold=True).queue(2)
    description.set(executable="/bin/true", hold=None, request_cpus="$(n)").queue(items=[{"n": 4}])
    assert [(j.command, j.hold, j.cpus, j.time_limit_seconds) for j in jobs_of(description)] == [
        *[(["/bin/echo"], True, 1, 60)] * 2,
        (["/bin/true"], False, 4, 60),
    ]


def test_with_no_queue_it_is_one_job_and_typos_are_warned_of():
    expansion = JobDescription(executable="/bin/true", ouptut="o").expand()
    assert [submission.size for submission in expansion.submissions] == [1]
    assert "Did you mean output?" in expansion.warnings[0]


def test_a_file_takes_macros_but_cannot_be_added_to():
    Path("job.sub").write_text("executable = /bin/echo\narguments = $(word)\nqueue $(n)")
    description = JobDescription.from_file("job.sub", word="hi", n=2)
    assert [job.command[1] for job in jobs_of(description)] == ["hi", "hi"]
    with pytest.raises(BadInput, match="cannot be added to"):
        description.queue()


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: JobDescription.from_file("absent.sub"), "Cannot read absent.sub"),
        (lambda: JobDescription(executable=["a", "b"]), "not a list"),
        (lambda: JobDescription(arguments=["a\0b"]), "not valid text"),
        (lambda: JobDescription({"two words": 1}), "cannot name a key"),
        (lambda: JobDescription().queue(["a"]), "items="),
        (lambda: JobDescription().queue(items="abc"), "must be a list"),
        (lambda: JobDescription().queue(2_000_000), "1,000,000"),
        (lambda: JobDescription(arguments="a").expand(), "no executable"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(BadInput, match=cause):
        mistake()
