import pytest

from clustermgr.core.errors import BadInput
from clustermgr.core.ids import JobRange, YarnId, parse_job_ranges, parse_yarn_id, runs


@pytest.mark.parametrize(
    ("text", "ranges"),
    [
        ("12", [JobRange(12)]),
        ("12.3", [JobRange(12, 3, 3)]),
        ("12.3-17", [JobRange(12, 3, 17)]),
        ("12.0 - 12.2", [JobRange(12, 0, 2)]),
        ("10-11, 13.0", [JobRange(10), JobRange(11), JobRange(13, 0, 0)]),
    ],
)
def test_job_ranges(text, ranges):
    assert parse_job_ranges(text) == ranges


@pytest.mark.parametrize("text", ["", "x", "12.", "12.7-3", "12.3-13.4", "1-99999999", "9" * 19])
def test_what_is_no_job_range_is_refused(text):
    with pytest.raises(BadInput):
        parse_job_ranges(text)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("application_17_0042", YarnId(17, 42)),
        ("appattempt_17_10000_000002", YarnId(17, 10000, 2)),
        ("container_17_0042_01_000003", YarnId(17, 42, 1, 3)),
    ],
)
def test_yarn_ids_read_back_as_written(text, named):
    assert parse_yarn_id(text) == named
    assert str(named) == text


def test_runs_are_unbroken():
    assert list(runs([0, 1, 2, 5, 7, 8])) == [(0, 2), (5, 5), (7, 8)]
    assert list(runs([])) == []
