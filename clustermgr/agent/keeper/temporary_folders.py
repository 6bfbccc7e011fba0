"""Variables such as TMPDIR, where they name a folder that only the submitter's machine has."""

import os
from contextlib import ExitStack, suppress

from clustermgr.core.job_variables import TEMPORARY_FOLDERS

_OF_A_LOGIN = "XDG_RUNTIME_DIR"  # every ssh login has one, and programs do without it


def replace_missing(env: dict[str, str], notes: list[str], undo: ExitStack) -> None:
    """With a new folder: unset or /tmp, it would make `rm -r $TMPDIR/*` remove far too much."""
    if env.keys().isdisjoint(TEMPORARY_FOLDERS):
        return
    missing = [name for name in TEMPORARY_FOLDERS if name in env and _is_missing(env[name])]
    if _OF_A_LOGIN in missing:
        missing.remove(_OF_A_LOGIN)
        del env[_OF_A_LOGIN]
    if not missing:
        return
    folder = f"/tmp/clustermgr-tmp-{os.urandom(6).hex()}"
    try:
        os.mkdir(folder, 0o700)
    except OSError as error:
        outcome = f", and no other could be made in /tmp ({error.strerror})"
        replacements = {}
    else:
        undo.callback(_remove_if_empty, folder)
        outcome, replacements = ", so it got a new one in /tmp", dict.fromkeys(missing, folder)
    named = ", ".join(f'{name} "{env[name]}"' for name in missing)
    notes.append(f"The job cannot write to its {named} on this node{outcome}.")
    env |= replacements


def _is_missing(value: str) -> bool:
    # Only a full path is surely meant as a folder: TEMP may be a temperature.
    return value.startswith("/") and not os.access(f"{value}/.", os.W_OK | os.X_OK)


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)
