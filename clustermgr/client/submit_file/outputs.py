"""Where a job's streams, event log and returned files go."""

import os
import re
from functools import cache, partial
from pathlib import Path
from typing import Any

from clustermgr.client.submit_file import quoting
from clustermgr.client.submit_file.columns import ANY_MARK, across
from clustermgr.client.submit_file.context import Context, quoted
from clustermgr.client.submit_file.settings import Settings
from clustermgr.core.errors import BadInput

URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/?#]*)([^?#]*)")


def file_name(text: str) -> str | None:
    if url := URL.match(text):
        raise BadInput(f"{url[1]}:// URLs are not supported here. Give a file name.")
    return None if text == os.devnull else text


def _plan_folder(context: Context, folder: str, path: str | None) -> None:
    """Check that a file can be written, and note its folder if that is still to be made."""
    if path is None:
        return
    target = os.path.join(folder, path)
    if not ANY_MARK.search(target) and (os.path.isdir(target) or target.endswith("/")):
        raise BadInput(f"{target} is a folder. Give a file name.")
    # A folder whose name depends on the job is made when that job needs it.
    wanted = existing = os.path.dirname(ANY_MARK.split(target)[0])
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if wanted != existing:
        context.folders_to_make.add(wanted)
    if not os.path.isdir(existing):
        raise BadInput(f"cannot write {target}: {existing} is not a folder.")
    if not os.access(existing, os.W_OK) and not os.path.exists(target.encode(errors="replace")):
        raise BadInput(f"cannot write {target}: you may not write to {existing}.")


def _check_not_a_pipe(settings: Settings, key: str, folder: str, path: str | None) -> None:
    if not path or ANY_MARK.search(path) or path.startswith("/dev/"):
        return
    if Path(folder, path).is_fifo():
        if key == "log":
            raise BadInput(f"{path} is a named pipe, and the event log must be a file.")
        settings.warn(key, f"{path} is a named pipe, so a job fails unless something reads it.")


def read_streams(settings: Settings, folder: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, name in (("output", "stdout"), ("error", "stderr"), ("log", "log")):
        fields[name] = settings.read(key, file_name, special=quoting.IN_PATH)
        if "$$(" in settings.text(key):
            settings.warn(key, f"$$(...) is filled in what a job runs, but not in {key}.")
        if fields[name]:
            with settings.about(key):
                across(cache(partial(_plan_folder, settings.context)), folder, fields[name])
                across(cache(partial(_check_not_a_pipe, settings, key)), folder, fields[name])
    return fields


def remaps_of(text: str) -> dict[str, str]:
    remaps = quoting.split_remaps(text)
    for target in remaps.values():
        file_name(target)
    return remaps


def listed(text: str) -> list[str]:
    entries = quoting.split_list(text)
    for entry in entries:
        if os.path.isabs(entry) or ".." in entry.split("/"):
            raise BadInput(
                f"{quoted(entry)} is outside the job's scratch folder. Name the file as the job "
                "writes it, and say where it goes with transfer_output_remaps."
            )
    return entries
