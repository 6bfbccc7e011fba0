"""What a release offered stays. To pin what a change adds: `python -m tests.release.surface`."""

import pytest

from tests.release import surface


def test_nothing_that_was_released_has_gone_or_asks_more_of_its_callers():
    pinned = surface.pinned()
    assert {"command clustermgr run --array", "python Client.submit()"} <= pinned
    assert surface.broken_promises(pinned, surface.current()) == []


@pytest.mark.parametrize(
    ("holder", "part"),
    [
        ("command clustermgr run", "command clustermgr run --project"),
        ("api POST /api/v1/tokens/", "api POST /api/v1/tokens/ query:project"),
        ("api POST /api/v1/tokens/ body", "api POST /api/v1/tokens/ body.project"),
        ("python Client.submit()", "python Client.submit() project"),
    ],
)
def test_a_part_may_come_but_neither_go_nor_become_required(holder, part):
    optional = {holder, part}
    required = {*optional, f"{part} is required"}

    assert surface.broken_promises({holder}, optional) == []
    assert surface.broken_promises(required, optional) == []
    assert surface.broken_promises(set(), required) == []
    assert surface.broken_promises(optional, {holder}) == [f"gone: {part}"]
    assert surface.broken_promises({holder}, required) == [f"new: {part} is required"]
