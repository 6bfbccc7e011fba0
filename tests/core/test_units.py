import pytest

from clustermgr.core.errors import BadInput
from clustermgr.core.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "mib"),
    [("512M", 512), ("4G", 4096), ("4 GiB", 4096), ("1.5gb", 1536), ("1500K", 2), (" 1T ", 2**20)],
)
def test_sizes_are_powers_of_1024_rounded_up(text, mib):
    assert parse_size(text) == mib


@pytest.mark.parametrize("text", ["4 gigs", "4", "", "-1G", "1,5G", "G", "1e9M"])
def test_a_size_needs_a_number_and_a_unit(text):
    with pytest.raises(BadInput, match="such as 512M or 4G"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("2h 5m", 7500), ("0.5d", 43200)]
)
def test_durations_add_up_their_parts(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["90", "2 hours", "1:30:00", "", "5ms", "-5s"])
def test_a_duration_needs_units(text):
    with pytest.raises(BadInput, match="not a duration"):
        parse_duration(text)


def test_amounts_are_shown_in_their_largest_units():
    assert [format_size(mib) for mib in (0, 512, 1536, 2**21)] == [
        *("0 MiB", "512 MiB", "1.5 GiB", "2 TiB")
    ]
    assert [format_duration(s) for s in (0.25, 59, 3600, 7505, 90061)] == [
        *("0.25s", "59s", "1h", "2h 5m", "1d 1h")
    ]
