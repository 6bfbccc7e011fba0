"""Lines, `if`, `include`, `queue` and the command line."""

import pytest


def words(result):
    return [" ".join(args) for args in result.column("args")]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("queue 2.5", ["", ""]),
        ("queue 0", []),
        ("queue a in x,,y z", ["x", "y", "z"]),
        ("queue a, b in (x y)", ["x", "y"]),
        ("queue 2 a in(x\n y)", ["x", "x", "y", "y"]),
        ("queue a in [-2:] x y z", ["y", "z"]),
        ("queue a in [1] x y z", ["y", "z"]),
        ("queue a b from (\n1 , 2\n3,,4\n5\n6\t7 8\n)", ["1 +2", "3 +,4", "5", "6 +7 8"]),
        ("queue a from (\nx\n) # the end", ["x"]),
        ("list @=end\nx\ny\n@end\nqueue a in $(list)", ["x", "y"]),
        ("queue a from (f(x))", ["f(x)"]),
        ("queue a from seq 2 |", ["1", "2"]),
        ("n = x\nqueue a from (\n$(n)$(Process)\n$(n)$(Step)\n)", ["x0", "x0"]),
        ("a = file\nqueue a in item\nqueue", ["item", "file"]),
        ("if true\nqueue a in x\nendif", ["x"]),
    ],
)
def test_queue_forms(dry_run, statement, expected):
    result = dry_run(f"arguments = $(a:) +$(b:)\n{statement}")
    assert [text.removesuffix("+").strip() for text in words(result)] == expected


@pytest.mark.parametrize("delimiter", [b",", b";", b"\t"])
def test_a_table_is_read_as_a_spreadsheet_saves_it(dry_run, tmp_path, delimiter):
    table = b'\xef\xbb\xbfname|note|\r\nada|"x, y"|\r\n||\r\nbob\r\n|z\r\n'
    (tmp_path / "t.csv").write_bytes(table.replace(b"|", delimiter))
    result = dry_run("arguments = \"'$(name)' '$(note)'\"\nqueue from table t.csv")
    assert result.column("args") == [["ada", "x, y"], ["bob", ""], ["", "z"]]


def test_matching_keeps_the_order_of_patterns_and_drops_repeats(dry_run, tmp_path):
    for name in ("b.x", "a.x", ".hidden.x", "c.y", "1.z"):
        (tmp_path / name).touch()
    (tmp_path / "d.x").mkdir()
    result = dry_run("arguments = $(Item)\nqueue matching [1]*.z *.y *.x, a.*")
    assert words(result) == ["1.z", "c.y", "a.x", "b.x", "d.x/"]


@pytest.mark.parametrize("pattern", ["[^a].x", "[!a].x"])
def test_a_pattern_can_leave_characters_out(dry_run, tmp_path, pattern):
    for name in ("a.x", "b.x"):
        (tmp_path / name).touch()
    assert words(dry_run(f"arguments = $(Item)\nqueue matching {pattern}")) == ["b.x"]


@pytest.mark.parametrize(
    "items", ["in a b # two", "in (\na # one\nb\n)", "from (\na # one\n)", "matching * # all"]
)
def test_a_remark_in_a_list_is_warned_of(dry_run, items):
    [said] = dry_run(f"queue {items}").warnings
    assert "line 1: # starts a comment only on a line of its own" in said


def test_a_variable_may_be_called_process_or_index(dry_run):
    result = dry_run(
        "arguments = $(Process) $(ProcId) $(index)\nqueue Process, index from (\n4 a\n7 b\n)"
    )
    assert words(result) == ["4 0 a", "7 1 b"]


def test_later_jobs_do_not_inherit_what_was_cleared(dry_run):
    result = dry_run("output = o\nenvironment = A=1\nqueue\noutput =\nenvironment = B=2\nqueue")
    assert result.column("output") == ["o", None]
    assert result.column("env") == [{"A": "1"}, {"B": "2"}]


def test_another_executable_starts_another_job_cluster(dry_run):
    result = dry_run("arguments = $(JobId)\nqueue 2\nexecutable = /bin/true\nqueue")
    assert words(result) == ["1.0", "1.1", "2.0"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("arguments = a \\\n# b\n  c", "a c"),
        ("arguments = a \\\n# b\npriority = 1", "a"),
        ("arguments = a \\  \n\n", "a"),
        ("arguments @=end\n  a\n  #b\n@end", "a #b"),
        ("args = a\narguments = $(args) b", "a b"),
        ("if version >= 8.5\narguments = new\nelse\narguments = old\nendif", "new"),
        (
            "if 0\nif true\narguments = a\nendif\nelif ! no\narguments = b\nelse\nerror : c\nendif",
            "b",
        ),
        ("x =\nif defined x\narguments = a\nelse\narguments = b\nendif", "b"),
        ("x = 3\ntest = $(x) > 2\nif $INT(test)\narguments = big\nendif", "big"),
        ("include command : echo arguments = made", "made"),
        ("include : echo 'arguments = piped' |", "piped"),
    ],
)
def test_lines_and_conditions(dry_run, text, expected):
    assert words(dry_run(f"{text}\nqueue")) == [expected]


def test_the_command_line_sets_defaults_and_append_overrides(dry_run):
    result = dry_run(
        "arguments = $(a) $(b) $(c) $(x)\nb = file\nc = file",
        *("a=line", "b=line", "-a", "c = appended", "-queue", "x", "in", "1", "2"),
    )
    assert words(result) == ["line file appended 1", "line file appended 2"]


def test_the_queue_statement_may_be_appended(dry_run):
    result = dry_run("arguments = $(x)", "-a", "queue x in 1 2", "-batch-name", "sweep")
    assert words(result) == ["1", "2"]
    assert "another cannot be given" in dry_run("queue", "-a", "queue").error


def test_condor_submits_other_flags_are_answered_by_name(dry_run):
    assert dry_run("queue", "-spool").warnings == ["Warning: -spool has no effect here."]
    assert "-remote is not supported" in dry_run("queue", "-remote", "head").stderr
    assert "-allow-crlf-script is not" in dry_run("queue", "-allow-crlf-script").stderr


def test_a_list_with_the_wrong_separator_is_warned_of(dry_run):
    assert "no item has a value for b" in dry_run("queue a, b from (1;2)").stderr


def test_a_file_may_come_on_standard_input(dry_run_file):
    assert dry_run_file("-", input="executable = /bin/true\nqueue 2").column("proc") == [0, 1]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("\nqeueu 3", 2, "Did you mean queue?"),
        ("arguments : a", 1, "Did you mean arguments = ...?"),
        ("queue 5 # five", 1, "A remark needs a line of its own"),
        ("queue -1", 1, "negative"),
        ("queue lots", 1, "not a number of jobs"),
        ("queue 1000001", 1, "may have 1,000,000"),
        ("queue 600000\nqueue 600000", 2, "may have 1,000,000"),
        ("queue in [::-1] a", 1, "step"),
        ("queue a, A in x", 1, "named twice"),
        ("queue from (\na\nb", 1, "not closed"),
        ("queue from false |", 1, "exit code 1"),
        ("queue from .", 1, "Is a directory"),
        ("a @=end\nqueue", 1, "no closing @end"),
        ("if true\nqueue", 1, "no endif"),
        ("else\nqueue", 1, "belongs to no if"),
        ("x = 3\nif $(x) > 2\nendif", 2, "not a condition"),
        ("error : set $(what:size) first", 1, "set size first"),
        ("include : absent.inc", 1, "absent.inc"),
        ("include : job.sub", 1, "include itself"),
        ("include : echo queue |", 1, "only the submit file itself"),
        ("JOB a a.sub", 1, "DAGMan"),
    ],
)
def test_errors_give_the_line_and_the_cause(dry_run, text, line, cause):
    error = dry_run(text).error
    assert f"line {line}:" in error
    assert cause in error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"arguments = a", "no queue statement"),
        (b"\narguments = caf\xe9\nqueue", "Line 2 of job.sub is not UTF-8"),
        ("queue".encode("utf-16-le"), "Save it as UTF-8"),
    ],
)
def test_a_file_that_is_no_submit_file_is_refused(dry_run, content, cause):
    assert cause in dry_run(content).error


def test_a_dag_under_another_name_is_known_for_one(dry_run):
    assert "if its name ends in .dag" in dry_run("JOB A a.sub").error
