import pytest

from clustermgr.web.terminal import drawn


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("10%\r50%\r100%\n", "100%\n"),
        ("a long line\rshort", "shortg line"),
        ("a long line\r\x1b[Kshort", "short"),
        ("a long line\x1b[2K\x1b[1Gshort", "short      "),
        ("one\r\ntwo\r\n", "one\ntwo\n"),
        ("50%\r", "50%"),
        ("\b|\b/\b-", "-"),
        ("\x1b[31mred\x1b[0m\rb", "bed"),
    ],
)
def test_text_is_drawn_as_a_terminal_would(written, shown):
    assert drawn(written) == shown
