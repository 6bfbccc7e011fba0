"""How an attempt ended, in a word or two."""

from clustermgr.core.errors import BadInput
from clustermgr.core.signals import parse_signal
from clustermgr.core.states import Ending


def result_in_words(ending: str | None, exit_code: int | None, signal: int | None) -> str | None:
    if not ending:
        return None
    if ending != Ending.EXITED:
        return ending.replace("_", " ")
    if not signal:
        return f"exit {exit_code}"
    try:
        return f"SIG{parse_signal(str(signal))}"
    except BadInput:
        return f"signal {signal}"
