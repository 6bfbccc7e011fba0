"""Rules that hold for any text, and the size of what is sent."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clustermgr.client.files import Uploads
from clustermgr.client.submit_file.context import Context
from clustermgr.client.submit_file.dry_run import specs_of
from clustermgr.client.submit_file.expansion import expand
from clustermgr.client.submit_file.file import SubmitFile
from clustermgr.client.submit_file.macros import Table
from clustermgr.client.submit_file.quoting import split_arguments, split_environment
from clustermgr.core.errors import BadInput
from clustermgr.core.specs import Submission

repeatable = settings(max_examples=150, derandomize=True, deadline=None, database=None)
AWKWARD = st.text("ab1 \t'\"\\=;,{}@$()#é", max_size=8)


def submission_of(text, folder="/"):
    table = Table(Context(str(folder), {}, Uploads(), "job.sub", cluster_ids={1: 12}))
    file = SubmitFile("job.sub", f"executable = true\ntransfer_executable = false\n{text}")
    sent = expand(table, file.queues(table), one_cluster=True).submissions
    return msgspec.json.decode(msgspec.json.encode(sent[0]), type=Submission) if sent else None


def jobs_of(text, folder="/"):
    try:
        submission = submission_of(text, folder)
    except BadInput:
        return "refused"
    return list(specs_of(submission, 12)) if submission else []


def new_style(words):
    grouped = " ".join("'" + word.replace("'", "''") + "'" for word in words)
    return '"' + grouped.replace('"', '""') + '"'


@repeatable
@given(st.lists(AWKWARD))
def test_new_style_arguments_can_say_any_words(words):
    assert split_arguments(new_style(words)) == words


@repeatable
@given(st.lists(st.text("ab'\"\\;>*", min_size=1), min_size=1))
def test_old_style_arguments_can_say_any_words_without_blanks(words):
    assert split_arguments(" \t".join(words).replace('"', '\\"')) == words


@repeatable
@given(st.dictionaries(st.text("AB_", min_size=1), AWKWARD))
def test_new_style_environments_can_hold_any_values(variables):
    entries = [f"{name}={value}" for name, value in variables.items()]
    assert split_environment(new_style(entries)) == variables


@repeatable
@given(st.lists(AWKWARD))
def test_escaped_text_reaches_the_job_as_it_was(words):
    [job] = jobs_of(f"arguments = {new_style(words).replace('$', '$(DOLLAR)')}\nqueue")
    assert job.command[1:] == words


@repeatable
@given(st.permutations(["a = 1$(b)", "B = 2$(C)", "c = $(Process)", "arguments = $(A)"]))
def test_macros_are_expanded_late_so_their_order_does_not_matter(lines):
    assert [job.command[1] for job in jobs_of("\n".join((*lines, "queue 2")))] == ["120", "121"]


PIECES = [
    *("$(x)", "$(y)", "$(x)", "$(y:d)", "$(Process)", "$(Cluster)", "$(m$(y))", "$Fn(x)"),
    *("$INT(Process,%02d)", "a", "A=", " ", "'", '"', "\\", ";", ",", "=", "/", "{", "$", "$$(A)"),
]
ITEMS = [
    *("a", "b", "1", "2", "a.b", "a b", "'", '"', '\\"', "A=1", "a;B=2", "/dev/null", "null"),
    *("{index}", "$(Process)", "$(Cluster)", "$(m1)", "$$(A)", "..", "/", "http://h/f", "a/"),
]
KEYS = [
    *("arguments", "arguments", "environment", "output", "log", "transfer_output_files"),
    *("transfer_output_remaps", "transfer_input_files", "priority", "input", "initialdir", "+A"),
]
VALUES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)
ROWS = st.lists(
    st.lists(st.sampled_from(ITEMS), min_size=1, max_size=2).map(",".join), min_size=2, max_size=4
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Deep, so that the item .. names little."""
    folder = tmp_path_factory.mktemp("jobs") / "in" / "here"
    (folder / "a").mkdir(parents=True)
    for name in ("a/b", "b", "1", "2"):
        (folder / name).write_text(name)
    return folder


@settings(repeatable, max_examples=400)
@given(st.sampled_from(KEYS), VALUES, st.booleans(), ROWS)
def test_jobs_expanded_together_equal_jobs_expanded_one_by_one(folder, key, value, quote, rows):
    if key == "transfer_input_files":
        value, quote = "./" + value.replace(",", ",./"), False
        rows = [row.replace("/", "") or "a" for row in rows]
    head = f'm1 = one\n{key} = "{value}"\n' if quote else f"m1 = one\n{key} = {value}\n\n"
    together = "queue x, y from (\n" + "\n".join(rows) + "\n)"
    one_by_one = "".join(f"queue x, y from (\n{row}\n)\n" for row in rows)
    expected = jobs_of(head + one_by_one, folder)
    # A file name that is still a placeholder is not compared with what is on the disk.
    if expected != "refused" or key not in ("output", "log"):
        assert jobs_of(head + together, folder) == expected


def test_a_million_jobs_are_one_small_request():
    submission = submission_of(
        "arguments = --seed $(Process) $(Step)\noutput = tmp/$(Cluster).$(Process)\n"
        'environment = "ID=$(JobId)"\nqueue 1000000'
    )
    assert submission.size == 1_000_000
    assert len(msgspec.json.encode(submission)) < 1000


def test_text_that_differs_by_job_travels_as_variables(folder):
    submission = submission_of(
        "arguments = $(name) $INT(Process,%03d)\ntransfer_input_files = b, $(name)\n"
        "queue name in 1 2",
        folder,
    )
    assert submission.command == ["true", "{@name}", "{@_1}"]
    assert [variable for variable in submission.variables if variable[0] != "_"] == ["name"]
    assert submission.changes == []
    assert submission.files == [job.inputs[1].digest for job in specs_of(submission, 1)]


def test_an_item_may_hold_the_cluster_id():
    jobs = jobs_of("arguments = $(x)\nqueue x in a$(Cluster) b")
    assert [job.command[1] for job in jobs] == ["a12", "b"]


def test_neighbours_with_equal_needs_share_a_change():
    submission = submission_of("request_cpus = $(n)\nqueue 100 n in 1 4")
    assert [(c.first, c.last, c.fields) for c in submission.changes] == [(100, 199, {"cpus": 4})]
