import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clustermgr.core.errors import BadInput
from clustermgr.core.expressions import ERROR, UNDEFINED, Ad, check_requirements, parse, unparse

repeatable = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def test_a_bare_name_tries_the_job_and_then_the_machine():
    job, machine = {"Both": 1}, {"both": 2, "Memory": 3}
    assert parse("{BOTH, TARGET.Both, memory, MY.Memory}").evaluate(job, machine) == (
        *(1, 2, 3, UNDEFINED),
    )


def test_attributes_may_be_expressions():
    job = Ad({"RequestCpus": 4, "Unset": None}, {"Wanted": "RequestCpus * 1024"})
    assert parse("Memory >= Wanted && Unset is undefined").holds(job, {"Memory": 4096})


def test_time_is_the_one_given():
    assert parse("time() + CurrentTime").evaluate(now=100.9) == 200


def test_only_true_and_numbers_hold_or_rank():
    texts = ["true", "2", "0", "Missing", "1 / 0", '"yes"']
    assert [parse(text).holds() for text in texts] == [True, True, False, False, False, False]
    assert [parse(text).number() for text in texts] == [1, 2, 0, 0, 0, 0]


def test_clauses_keep_the_text_that_was_written():
    expression = parse('(OpSys == "a && b" && (A || B)) && !(C && D)')
    assert [clause.text for clause in expression.clauses] == [
        *('OpSys == "a && b"', "(A || B)", "!(C && D)"),
    ]
    assert expression.names == ("OpSys", "A", "B", "C", "D")
    assert len(parse("A && B || C").clauses) == 1


def test_a_backslash_in_a_pattern_escapes_the_dot():
    matches = parse(r'regexp("a\.org", Machine)')
    assert matches.holds({}, {"Machine": "a.org"})
    assert not matches.holds({}, {"Machine": "a-org"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('OpSys = "LINUX"', "Write == to compare"),
        ("Memory > 2GB", "unexpected `GB` at character 11"),
        ('Machine == "a', "not closed"),
        ("(A && B", "ends too early"),
        ("", "ends too early"),
        ("A # note", "A remark"),
        ("9" * 5000, "64 bits"),
        ("(" * 5000, "nested more than 100"),
        ("!" * 5000 + "A", "nested more than 100"),
        ("A" + "[0]" * 5000, "nested more than 100"),
        ("1+" * 9000 + "1", "the limit is 16,384"),
        (" || ".join(['regexp("a", Machine)'] * 101), "more than 100 times"),
        ('regexp("^(?!bad)", Machine)', "Look-arounds"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_syntax_names_the_cause(text, cause):
    with pytest.raises(BadInput) as raised:
        parse(text)
    assert cause in str(raised.value)


def test_a_long_list_of_machines_is_not_deep():
    avoided = parse(" && ".join(f'Machine != "n{number}"' for number in range(700)))
    assert avoided.holds({}, {"Machine": "other"})
    assert not avoided.holds({}, {"Machine": "n699"})


@pytest.mark.parametrize("step", ["{0}", "{0} + {0}", "strcat({0}, {0})", "{{{0}, {0}}}"])
def test_attributes_that_loop_or_double_end_in_error(step):
    doubling = {f"a{n}": step.format(f"a{(n + 1) % 80}") for n in range(80)}
    assert parse("a0").evaluate(Ad({}, doubling)) is ERROR
    if step != "{0}":
        assert parse("a0").evaluate(Ad({"a79": 1}, doubling)) is ERROR


@pytest.mark.parametrize(
    ("attribute", "most", "cause"),
    [("1" + "+1" * 2000, 4, "16,384 characters"), ('regexp("a", Machine)', 100, "100 times")],
    ids=["length", "patterns"],
)
def test_requirements_are_measured_with_their_attributes_written_out(attribute, most, cause):
    attributes = {"A": "MY.b", "B": attribute}
    check_requirements(" && ".join(["a"] * most + ["TARGET.A"]), attributes)
    with pytest.raises(BadInput, match=cause):
        check_requirements(" && ".join(["a"] * (most + 1)), attributes)


def test_a_large_pattern_is_not_tried_on_a_long_text():
    matches = parse('regexp("a[ab]{999}c", Text)')
    assert matches.evaluate({"Text": "ab" * 500}) is False
    assert matches.evaluate({"Text": "ab" * 5000}) is ERROR


def test_text_that_evaluates_itself_ends():
    assert parse("eval(A)").evaluate({"A": "eval(A) + eval(A)"}) is ERROR
    assert parse("eval(A)").evaluate({"A": "(" * 99 + "eval(A)" + ")" * 99}) is ERROR
    with pytest.raises(BadInput, match="more than 10 times"):
        parse(" && ".join(['eval("1")'] * 11))


def test_a_replacement_cannot_outgrow_the_limit():
    assert parse('replaceAll("a", A, A)').evaluate({"A": "a" * 1000}) is ERROR


def test_random_covers_its_range_and_no_more():
    assert {parse("random(3)").evaluate() for _ in range(200)} == {0, 1, 2}
    assert parse("random(0)").evaluate() is ERROR


@pytest.mark.parametrize("text", ["random(2)", "time()", "CurrentTime", 'eval("A")'])
def test_an_expression_knows_if_its_value_may_change_by_itself(text):
    assert parse(f"1 + {text}").is_unsteady
    assert not parse('Time > 1 && Name == "random()"').is_unsteady


def test_a_pattern_that_would_backtrack_for_ever_ends():
    assert parse('regexp("^(a+)+$", Text)').evaluate({"Text": "a" * 5000 + "b"}) is False


@repeatable
@given(st.booleans() | st.integers(-(2**62), 2**62) | st.floats(allow_nan=False) | st.text())
def test_a_value_survives_being_written_out(value):
    assert parse(unparse(value)).evaluate() == value


TOKENS = [
    *[
        "(",
        ")",
        "{",
        "}",
        "[",
        "]",
        ",",
        "?",
        ":",
        "?:",
        "!",
        "-",
        "~",
        "+",
        "*",
        "/",
        "%",
        "<<",
        ">>>",
        "&&",
        "||",
        "==",
        "=?=",
        "<",
        ".",
        "MY",
        "A",
        "0",
        "-1",
        "2.5",
        "1e999",
        "true",
    ],
    *("9223372036854775807", '"a"', '""', '"', "\\", "undefined", "é"),
    *(
        f"{name}("
        for name in [
            "pow",
            "int",
            "real",
            "quantize",
            "substr",
            "join",
            "split",
            "max",
            "regexp",
            "replaceAll",
            "eval",
            "random",
            "interval",
            "formatTime",
            "stringListAvg",
            "size",
        ]
    ),
]


@repeatable
@given(st.lists(st.sampled_from(TOKENS), max_size=12).map(" ".join))
def test_any_text_is_refused_or_has_a_value(text):
    try:
        expression = parse(text)
    except BadInput:
        return
    assert expression.holds({"A": 1}) == all(part.holds({"A": 1}) for part in expression.clauses)
