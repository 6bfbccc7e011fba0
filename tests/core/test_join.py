import textwrap

import pytest

from clustermgr.core.errors import BadInput
from clustermgr.core.join import JoinCode, decode

CODE = JoinCode("https://[fd00::1]:8088", "cm_secret", "ab" * 32)


@pytest.mark.parametrize("code", [CODE, CODE._replace(pin=None)])
def test_a_code_survives_being_wrapped_and_indented(code):
    assert decode(textwrap.fill(code.encode(), 20, subsequent_indent="  ") + "\r\n") == code


def test_a_code_that_was_cut_anywhere_is_refused():
    text = CODE.encode()
    for cut in range(1, len(text)):
        for part in (text[:cut], text[cut:]):
            with pytest.raises(BadInput, match="not a whole code"):
                decode(part)
