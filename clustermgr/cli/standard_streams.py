"""A command's surroundings may be broken: streams closed or full, the working folder deleted."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from clustermgr.core.errors import ClusterError


def reopen_closed() -> bool:
    """Or the next socket would take a closed stream's number. Return whether stdout was closed."""
    was_closed = sys.stdout is None
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # Write-only, so that reading a closed stdin fails and does not look like no input.
            descriptor = os.open(os.devnull, os.O_WRONLY)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, open(descriptor, mode))  # noqa: SIM115
    return was_closed


@contextmanager
def writing_results() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # `clustermgr q | head`, which click ends quietly
    except OSError as error:
        with suppress(OSError):  # or Python would try what is left again, as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise ClusterError(f"Cannot write to standard output: {error.strerror}.") from None
