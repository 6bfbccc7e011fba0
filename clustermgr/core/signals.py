"""Signals by name, since a laptop may number them otherwise than the nodes do."""

from typing import Literal, get_args

from clustermgr.core.errors import BadInput

# In Linux's order, from 1.
SignalName = Literal[
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU",
    "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
]  # fmt: skip
_NAMES: tuple[SignalName, ...] = get_args(SignalName)


def parse_signal(text: str) -> SignalName:
    """USR1, SIGUSR1 and usr1 are all the same, and so is its number on Linux."""
    for number, name in enumerate(_NAMES, start=1):
        if text.strip().upper() in (name, f"SIG{name}", str(number)):
            return name
    raise BadInput(f'"{text}" is not a signal. Give one such as USR1, TERM or HUP.')


def signal_number(name: SignalName) -> int:
    """As the nodes number it."""
    return _NAMES.index(name) + 1
