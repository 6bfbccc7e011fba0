import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clustermgr.cli.sweeps import mentions, parse_each, plan_sweep, template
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
