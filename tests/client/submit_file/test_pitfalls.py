"""What HTCondor runs as written, though its author cannot have meant it."""

import os
from pathlib import Path

import pytest

from clustermgr.client.collisions import shared_files
from clustermgr.client.submit_file.flags import spelled_out
from clustermgr.core.specs import Submission


@pytest.mark.parametrize(
    ("rows", "first_job", "warning"),
    [
        ("a,1\n,\n,,\n", ["a", "1"], 'the row "," has no values, yet makes a job'),
        ("a,1\n;;\n", ["a", "1"], 'the row ";;" has no values'),
        ("X,y\na,1\n", ["X", "y"], "looks like a header"),
        ("sep=,\na,1\n", ["sep="], "spreadsheet's note"),
        ("a,1,,\n", ["a", "1,,"], "ends in commas"),
        ("a,#N/A\n", ["a", "#N/A"], "spreadsheet's error"),
        ("a,1\nTotal,1\n", ["a", "1"], "looks like a sum"),
        ("# runs\na,1\n", ["#", "runs"], "has no comments"),
        ("New York,1\nRome,2\n", ["New", "York,1"], "split at its blanks too"),
        ("a;1\nb;2\n", ["a;1"], "has semicolons"),
        ('"a,b",1\n', ['"a', 'b",1'], "has quotes"),
        ("a,1\xa0000\n", ["a", "1\xa0000"], "invisible character"),
    ],
)
def test_what_a_spreadsheet_leaves_in_a_list_is_kept_and_named(dry_run, rows, first_job, warning):
    Path("list.csv").write_text(rows)
    result = dry_run("shell = $(x)|$(y)\nexecutable =\nqueue x, y from list.csv")
    assert result.column("args")[0][1].strip("|").split("|") == first_job
    assert len(result.jobs) == rows.count("\n")
    assert warning in result.warnings[0]


def test_a_table_is_looked_over_too(dry_run):
    [warning] = dry_run("arguments = $(x) $(y)\nqueue from table (\nx;y\na;#REF!\n)").warnings
    assert 'the row "a,#REF!" holds a spreadsheet\'s error' in warning


@pytest.mark.parametrize(
    ("statement", "rows"),
    [
        ("x, y from", "a, two words\nb,1\n"),
        ("x, y from", "a,1\nb,\n,2\nc --flag 1,2\nd echo a; echo b\n"),
        ("x, y from [1:]", "x,y\na,1\n"),
        ("x from", "a;b\nc,d\n"),
        ("from table", 'x,y\n,\n"a,b",1,,\n'),
    ],
)
def test_a_tidy_list_gets_no_warning(dry_run, statement, rows):
    Path("list.csv").write_text(rows)
    assert dry_run(f"arguments = $(x) $(y:0)\nqueue {statement} list.csv").warnings == []


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("output = o.$(Process)\nqueue output in a b", "replaces output = o.$(Process) (job.sub, "),
        ("arguments = $(Error)\nqueue Error in a b", "the file that standard error is written to"),
        ("stdout = o.$(Process)\nqueue from table (\noutput\na\nb\n)", "replaces stdout = "),
        ("priority = 3\nqueue priority in 1 2", "replaces priority = 3"),
    ],
)
def test_a_variable_that_is_also_a_key(dry_run, text, warning):
    assert warning in dry_run(text).warnings[0]


@pytest.mark.parametrize(
    "text", ["queue arguments in a b", "output = $(output)\nqueue output in a"]
)
def test_a_variable_that_is_meant_as_a_key(dry_run, text):
    assert dry_run(text).warnings == []


@pytest.mark.parametrize(
    ("text", "jobs", "name"),
    [
        ("output = same.txt\nqueue 3", "0 and 1", "same.txt"),
        ("output = o\nerror = ./o\nqueue 2", "0 and 1", "o"),
        ("error = e.$(Cluster)\nqueue 2", "0 and 1", "e.ID"),
        ("output = $(x).txt\nqueue x in a b c b", "1 and 3", "b.txt"),
        ("output = a\nqueue\noutput = b\nqueue\noutput =\nerror = a\nqueue", "0 and 2", "a"),
        ("transfer_output_files = out/sum.csv\nqueue 2", "0 and 1", "sum.csv"),
        ('transfer_output_remaps = "a = b"\nqueue 2', "0 and 1", "b"),
    ],
)
def test_jobs_that_write_one_file(dry_run, tmp_path, text, jobs, name):
    [warning] = dry_run(text).warnings
    assert f"jobs {jobs} both write {tmp_path / name}, so one overwrites" in warning


@pytest.mark.parametrize(
    "text",
    [
        "output = o\nerror = o\nqueue",
        "output = o.$(Process)\nerror = o.$(Process)\nlog = one.log\nqueue 3",
        "output = /dev/null\nerror = /dev/stdout\nqueue 3",
        "output = o\ninitialdir = $(folder)\nqueue folder in . ..",
        'transfer_output_files = a.txt, b\ntransfer_output_remaps = "a.txt = $(Process)"\nqueue 2',
    ],
)
def test_jobs_that_keep_their_files_apart(dry_run, text):
    assert dry_run(text).warnings == []


def test_the_command_lines_placeholders_are_understood_too():
    sweep = {"command": ["true"], "variables": ["a", "b"], "items": [["1", "x"], ["1", "y"]]}
    assert shared_files(Submission(**sweep, stdout="{b}.txt", stderr="{index}")) == []
    assert "both write 1{c}.txt" in shared_files(Submission(**sweep, stdout="{a}{c}.txt"))[0]


def test_an_input_that_is_no_file_is_named_for_what_it_is(dry_run):
    os.mkdir("data")
    os.mkfifo("pipe")
    assert "data is a folder" in dry_run("input = data\nqueue").error
    assert "pipe is a pipe or a device" in dry_run("input = pipe\nqueue").error
    assert "the event log must be a file" in dry_run("log = pipe\nqueue").error
    assert "unless something reads it" in dry_run("output = pipe\nqueue").warnings[0]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("-ter -verb -s -di -d", "-terse -verbose -spool -disable -debug"),
        ("-q 3 -batch -v --app -q --spool", "-queue 3 -batch-name -v -append -q -spool"),
        ("-ad -n -dry -fi job.sub", "-addr -name -dry-run -file job.sub"),
        ("--after 1 --dry-run --wait --json -h - -te -tersely -- -v", None),
    ],
)
def test_flags_may_be_shortened_as_for_condor_submit(given, meant):
    assert spelled_out(given.split()) == (meant or given).split()
