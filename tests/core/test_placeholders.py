from hypothesis import given, settings
from hypothesis import strategies as st

from clustermgr.core.placeholders import fill, literal, placeholder

VALUES = {"lr": "0.1", "trap": "{index}"}
pieces = st.lists(st.sampled_from(["{", "}", "@", "$", "index", "lr", "x"])).map("".join)


def filled(text):
    return fill(text, cluster=12, index=3, values=VALUES)


def test_people_write_index_and_their_own_names():
    assert filled("out-{index}-{lr}") == "out-3-0.1"


def test_other_braces_stay():
    text = "${index} {cluster} {other} awk '{print $1}' {}"
    assert filled(text) == text


def test_a_value_is_not_scanned_again():
    assert filled("{trap}") == "{index}"


@settings(derandomize=True)
@given(pieces, pieces)
def test_literal_text_survives_beside_any_placeholder(before, after):
    assert filled(literal(before) + placeholder("cluster") + literal(after)) == f"{before}12{after}"
