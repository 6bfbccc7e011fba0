"""What is said during any wait: why jobs have not started, and the way back after Ctrl-C."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from clustermgr.cli import wording
from clustermgr.cli.output import notice
from clustermgr.client.polling import Poller
from clustermgr.core.errors import Forbidden


@contextmanager
def detaching(way_back: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        notice(f"\nDetached; nothing was removed. To go on waiting: {way_back}")
        raise


def explainer(poller: Poller, path: str) -> Callable[[], None]:
    """A function that says why jobs wait, whenever there is a new kind of reason."""
    said = {"new", "standby", "starting", "running", "completed", "held", "removed"}

    def explain() -> None:
        with suppress(Forbidden):  # someone else's
            answer = poller.get(path)
            for why in answer.get("results", [answer]):
                if why["code"] not in said:
                    said.add(why["code"])
                    notice(f"Not started yet. {wording.reason(why)}", "dim")

    return explain
