import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clustermgr.cli.sweeps import parse_each, parse_range
from clustermgr.client.running.sweeps import mentions, plan_sweep, template
from clustermgr.core.placeholders import fill


@pytest.mark.parametrize(
    "saved",
    [
        b"a.txt\nb c.txt\n",
        b"a.txt\nb c.txt",
        b"\xef\xbb\xbfa.txt\r\nb c.txt\r\n\r\n",
        b"\n\ta.txt \n\nb c.txt\t\n \n",
    ],
)
def test_a_list_gives_the_same_jobs_however_it_was_saved(tmp_path, saved):
    (tmp_path / "list").write_bytes(saved)

    assert plan_sweep(None, [], str(tmp_path / "list")).items == [["a.txt"], ["b c.txt"]]


def test_an_array_repeats_each_combination():
    assert plan_sweep(2, [parse_each("x=1, 2")], None) == (4, ["x"], [["1"], ["1"], ["2"], ["2"]])


def test_a_plain_array_needs_no_items():
    assert plan_sweep(1_000_000, [], None) == (1_000_000, [], [])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["{", "}", "@", "$", "x", "cluster", "{x}", " "])).map("".join))
def test_typed_text_changes_exactly_when_it_mentions_a_variable(text):
    filled = fill(template(text), cluster=7, index=3, values={"x": "value"})

    assert (filled != text) == mentions(text, "x")
    assert filled.replace("value", "{x}") == text


@pytest.mark.parametrize(
    ("listed", "values"),
    [
        ('"64,64","128,64"', ["64,64", "128,64"]),
        ("'a, b' , c", ["a, b", "c"]),
        ('"say ""hi""",""," x "', ['say "hi"', "", " x "]),
        ("it's,that's", ["it's", "that's"]),
        ('a="b",c', ['a="b"', "c"]),
    ],
)
def test_a_value_in_quotes_stays_whole(listed, values, capsys):
    assert parse_each(f"h={listed}").values == values
    assert not capsys.readouterr().err


@pytest.mark.parametrize("listed", ["[64,64],[8]", '"64,64', 'size="1,2"', "1..5"])
def test_a_value_that_was_probably_not_meant_gets_a_warning(listed, capsys):
    assert parse_each(f"h={listed}").values == listed.split(",")
    assert "Warning: --each h" in capsys.readouterr().err


@pytest.mark.parametrize("span", ["1..5", "3..3", "5..1", "-2..2", "0..10..4", "9..0..3", "08..11"])
def test_a_range_gives_what_bash_gives(span):
    expected = subprocess.check_output(["bash", "-c", f"echo {{{span}}}"], text=True).split()

    assert parse_range(f"n={span}").values == expected
