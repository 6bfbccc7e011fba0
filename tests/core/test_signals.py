import signal

import pytest

from clustermgr.core.errors import BadInput
from clustermgr.core.signals import parse_signal, signal_number


def test_every_spelling_of_a_signal_gives_the_kernels_number():
    for number in range(1, 32):
        name = signal.Signals(number).name
        for text in (name, name[3:].lower(), str(number)):
            assert signal_number(parse_signal(text)) == number


@pytest.mark.parametrize("text", ["", "0", "32", "SIG", "USR3", "-9"])
def test_what_is_no_signal_is_refused(text):
    with pytest.raises(BadInput, match="is not a signal"):
        parse_signal(text)
