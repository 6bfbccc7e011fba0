"""Host lists, times, ids and sizes, read and written."""

import time
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clustermgr.core.errors import BadInput
from clustermgr.dialects.slurm import hostlists, ids, times
from clustermgr.dialects.slurm.queries import layouts

NOW = datetime(2030, 3, 10, 14, 30).timestamp()
quick = settings(max_examples=100, derandomize=True, deadline=None)


@quick
@given(st.lists(st.from_regex(r"[ab]-?[0-9]{0,3}x?", fullmatch=True), max_size=12))
def test_a_host_list_holds_exactly_its_names(names):
    assert hostlists.expand(hostlists.compress(names)) == names


@pytest.mark.parametrize(
    "text", ["n[1-", "n]", "n[]", "n[3-1]", "n[a]", "n[[1]]", "n[1-999][1-999]"]
)
def test_a_bad_or_huge_host_list_is_refused(text):
    with pytest.raises(BadInput, match=r"[Hh]ost ?list"):
        hostlists.expand(text)


@quick
@given(
    st.sets(st.integers(0, 60), min_size=1)
    | st.builds(range, st.just(3), st.just(90), st.integers(1, 9))
)
def test_array_indexes_read_back_as_they_were_written(tasks):
    [named] = ids.parse(f"12_[{ids.task_list(sorted(tasks))}%2]")
    assert named.tasks == set(tasks)


@pytest.mark.parametrize(
    "text", ["x", "12_", "12_[3-1]", "12_[1", "12_[0-999999999]", "-1", "\u0661"]
)
def test_a_bad_id_is_named(text):
    with pytest.raises(ids.InvalidId):
        ids.parse(text)


@quick
@given(st.text("0123456789_[]-,:%.*/ Tnowpm+"))
def test_any_text_is_read_or_refused(text):
    for read in (ids.parse, hostlists.expand, times.parse_limit, times.parse_moment):
        with suppress(BadInput):  # any other exception fails the test
            read(text)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("5", 5), ("5:01", 6), ("1:30:00", 90), ("1-2", 1560), ("1-2:03", 1563), ("0-0:0:1", 1)],
)
def test_a_limit_is_rounded_up_to_a_minute(text, minutes):
    assert times.parse_limit(text) == 60 * minutes


@pytest.mark.parametrize("text", ["0", "UNLIMITED", "infinite", "-1"])
def test_no_limit(text):
    assert times.parse_limit(text) is None


@pytest.mark.parametrize(
    ("text", "ahead", "past"),
    [
        ("now+90", "2030-03-10 14:31:30", None),
        ("now-2hours", "2030-03-10 12:30", None),
        ("9:15", "2030-03-11 09:15", "2030-03-10 09:15"),
        ("4:00 PM", "2030-03-10 16:00", None),
        ("midnight", "2030-03-11 00:00", "2030-03-10 00:00"),
        ("noon tomorrow", "2030-03-11 12:00", None),
        ("2031-01-02T03:04:05", "2031-01-02 03:04:05", None),
        ("0201", "2031-02-01", "2030-02-01"),
        ("12/24-18:00", "2030-12-24 18:00", "2029-12-24 18:00"),
        ("06.01.31", "2031-06-01", None),
    ],
)
def test_moments(text, ahead, past):
    found = [times.parse_moment(text, past=is_past, now=NOW) for is_past in (False, True)]
    assert found == [datetime.fromisoformat(at).timestamp() for at in (ahead, past or ahead)]


@pytest.mark.parametrize("text", ["", "25:00", "2030-02-30", "now+1year", "soon"])
def test_a_bad_moment(text):
    with pytest.raises(BadInput, match="Invalid time specification"):
        times.parse_moment(text)


def test_how_things_are_written(monkeypatch):
    assert [times.short(s) for s in (0, 59, 600, 3600, 36000, 86400)] == [
        *("0:00", "0:59", "10:00", "1:00:00", "10:00:00", "1-00:00:00")
    ]
    assert [layouts.memory(m) for m in (0, 1000, 1024, 1025, 1536, 2**20)] == [
        *("0", "1000M", "1G", "1025M", "1.50G", "1T")
    ]
    monkeypatch.setenv("SLURM_TIME_FORMAT", "%H.%M")
    assert times.moment(NOW) == time.strftime("%H.%M", time.localtime(NOW)) == "14.30"
