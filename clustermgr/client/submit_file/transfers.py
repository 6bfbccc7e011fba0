"""A job's files: its folder, its streams, what travels with it and what comes back."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from clustermgr.client.submit_file import outputs, quoting, values
from clustermgr.client.submit_file.columns import Each, across, refuse_late_marks
from clustermgr.client.submit_file.context import Context, quoted
from clustermgr.client.submit_file.program import Program
from clustermgr.client.submit_file.settings import Settings
from clustermgr.core.errors import BadInput
from clustermgr.core.sharing import origin_of
from clustermgr.core.specs import ReturnOutputs, Transfer

_TRANSFER = values.one_of(
    {
        **dict.fromkeys(("YES", "TRUE"), Transfer.ALWAYS),
        **dict.fromkeys(("NO", "FALSE"), Transfer.NEVER),
        "IF_NEEDED": Transfer.IF_NEEDED,
    }
)
_WHEN = values.one_of({choice.name: choice for choice in ReturnOutputs})

Inputs = list[dict[str, Any]]  # specs.Input as plain JSON, which `Columns.fold` can work on
Send = Callable[[str, str], Inputs]  # takes a path, and its name in the scratch folder


def _folder(context: Context, text: str) -> str:
    path = os.path.abspath(os.path.join(context.folder, text))
    if not os.path.isdir(path):
        raise BadInput(f"there is no folder {path}. Create it first.")
    return path


def _origin(context: Context, folder: str) -> dict[str, Any]:
    device = os.stat(folder).st_dev
    if device not in context.origins:
        context.origins[device] = msgspec.to_builtins(origin_of(Path(folder)))
    return context.origins[device]


def _send(context: Context, path: str, name: str) -> Inputs:
    return context.spent_on(msgspec.to_builtins(context.uploads.add(path, name)))


def _listed_input(
    context: Context, send: Send, folder: str, entry: str, keep_paths: bool
) -> Inputs:
    entry = refuse_late_marks(context.with_cluster_id(entry))
    if url := outputs.URL.match(entry):
        if url[1].lower() not in ("http", "https"):
            raise BadInput(f"{url[1]}:// URLs cannot be fetched. Use http, https or a file.")
        name = os.path.basename(unquote(url[3]))
        if not url[2] or name in ("", ".", "..") or "\0" in name:
            raise BadInput(f"{quoted(entry)} does not name a file on a server.")
        return [{"name": name, "url": entry}]
    relative = os.path.normpath(entry)
    path = os.path.join(folder, entry)
    if keep_paths and not os.path.isabs(entry) and relative.split("/")[0] != "..":
        return send(path, "" if relative == "." else relative)
    if "*" in entry and not os.path.exists(path):
        raise BadInput(f"there is no file {path}. Patterns are not expanded; name its folder.")
    name = os.path.basename(entry)
    return send(path, "" if name in (".", "..") else name)


def _joined(context: Context, *parts: Inputs) -> Inputs:
    return context.spent_on([entry for part in parts for entry in part])


def _input_list(settings: Settings, send: Send, folder: Any, keep_paths: Any) -> list[Any]:
    """The inputs that each entry of the list stands for."""
    key, context, columns = "transfer_input_files", settings.context, settings.columns
    listed = partial(_listed_input, context, cache(send))
    entries = settings.read(key, quoting.split_list, [], special=quoting.IN_LIST)
    with settings.about(key):
        if type(entries) is not Each:  # entry by entry, so that what all jobs share is kept once
            return [across(listed, folder, columns.per_job(one), keep_paths) for one in entries]

        def of_one_job(folder: str, entries: list[str], keep_paths: bool) -> Inputs:
            return _joined(context, *(listed(folder, entry, keep_paths) for entry in entries))

        return [across(of_one_job, folder, settings.read(key, quoting.split_list, []), keep_paths)]


def _chosen_transfer(
    settings: Settings, asked: Transfer, program: Program, when: ReturnOutputs, only_scratch: bool
) -> Transfer:
    """Where the job would work in a scratch folder but not in a shared one, IF_NEEDED is YES."""
    if asked is Transfer.NEVER and not program.may_execute:
        raise BadInput(f"{program.written} is not executable. Run chmod +x {program.written}.")
    if asked is not Transfer.IF_NEEDED:
        return asked
    if not program.may_execute:
        settings.warn(
            "executable",
            f"{program.written} is not executable, so a copy runs, in a scratch folder. "
            f"To run it in place, use chmod +x {program.written}.",
        )
    elif not only_scratch and when is not ReturnOutputs.ON_EXIT_OR_EVICT:
        return asked
    return Transfer.ALWAYS


def _without_repeats(settings: Settings, inputs: Inputs) -> Inputs:
    by_name: dict[str, dict[str, Any]] = {}
    for entry in inputs:
        earlier = by_name.setdefault(entry["name"], entry)
        if (earlier.get("digest"), earlier.get("url")) != (entry.get("digest"), entry.get("url")):
            by_name[entry["name"]] = entry
            settings.warn(
                "transfer_input_files",
                f"two inputs arrive as {entry['name']}, and the later one wins. "
                "preserve_relative_paths = true keeps them apart.",
            )
        elif entry.get("executable"):
            by_name[entry["name"]] = entry
    return list(by_name.values())


def read_files(settings: Settings, program: Any, image: Any) -> dict[str, Any]:
    """The fields of the spec that are about files."""
    context = settings.context
    folder = settings.read("initialdir", partial(_folder, context), context.folder)
    asked = settings.read("should_transfer_files", _TRANSFER, Transfer.IF_NEEDED)
    if type(asked) is Each and Transfer.NEVER in asked:
        with settings.about("should_transfer_files"):
            raise BadInput("NO cannot differ from job to job. Use one queue statement for each.")
    stdin = settings.read("input", outputs.file_name)
    with settings.about("input"):
        across(partial(_check_stdin, context), folder, stdin)
    with settings.about("container_image"):
        image = across(cache(_image_path), folder, image)
    fields = {
        "folder": folder,
        "origin": across(partial(_origin, context), folder),
        "stdin": stdin,
        "image": image,
        **outputs.read_streams(settings, folder),
    }
    if asked is not Transfer.NEVER:
        return fields | _read_travel(settings, asked, folder, program, stdin)
    if settings.text("transfer_input_files"):
        with settings.about("transfer_input_files"):
            raise BadInput("files cannot be sent with should_transfer_files = NO.")
    with settings.about("executable"):
        across(partial(_chosen_transfer, settings, asked), program, ReturnOutputs.ON_EXIT, False)
    return fields | {"transfer": asked}


def _check_stdin(context: Context, folder: str, stdin: str | None) -> None:
    if not stdin or os.path.isfile(path := os.path.join(folder, stdin)) or context.awaits(path):
        return
    if os.path.isdir(path):
        raise BadInput(
            f"{path} is a folder, and input is the file that a job reads as its standard input. "
            "To send a folder, list it in transfer_input_files."
        )
    if os.path.exists(path):
        raise BadInput(f"{path} is a pipe or a device. Save what it gives in a file first.")
    raise BadInput(f"there is no file {path}.")


def _image_path(folder: str, image: str | None) -> str | None:
    """An image file is not sent: nodes must see it. An absolute path may exist only on them."""
    if image is None or "://" in image or os.path.isabs(image):
        return image
    if not os.path.exists(path := os.path.abspath(os.path.join(folder, image))):
        raise BadInput(f"there is no file {path}. For a registry's image, write docker://{image}.")
    return path


def _source(path: str, name: str) -> Inputs:
    return [{"name": name, "path": os.path.abspath(path)}]


def _travelling(
    settings: Settings, folder: Any, program: Any, stdin: Any, keep_paths: Any, send: Send
) -> Any:
    """What `send` makes of each path that the file names."""

    @cache
    def program_input(program: Program) -> Inputs:
        files = [(program.root + name, name) for name in program.variants]
        files = files or ([(program.path, program.name)] if program.travels else [])
        return [entry | {"executable": True} for file in files for entry in send(*file)]

    def stdin_input(folder: str, stdin: str | None) -> Inputs:
        return send(os.path.join(folder, stdin), os.path.basename(stdin)) if stdin else []

    fold = settings.columns.fold
    with settings.about("executable"):
        executable = fold(across(program_input, program))
    with settings.about("input"):
        stream = fold(across(stdin_input, folder, stdin))
    listed = [fold(part) for part in _input_list(settings, send, folder, keep_paths)]
    with settings.about("transfer_input_files"):
        return across(partial(_joined, settings.context), *listed, stream, executable)


def _read_travel(
    settings: Settings, asked: Any, folder: Any, program: Any, stdin: Any
) -> dict[str, Any]:
    context, fold = settings.context, settings.columns.fold
    keep_paths = settings.read("preserve_relative_paths", values.switch, False)
    when = settings.read("when_to_transfer_output", _WHEN, ReturnOutputs.ON_EXIT)
    remaps = settings.read(
        "transfer_output_remaps", outputs.remaps_of, {}, special=quoting.IN_OUTPUT_LIST
    )

    travelling = partial(_travelling, settings, folder, program, stdin, keep_paths)
    inputs = travelling(partial(_send, context))
    only_scratch = across(
        lambda inputs, remaps: bool(remaps) or any("url" in entry for entry in inputs),
        inputs,
        remaps,
    )
    return {
        "transfer": across(partial(_chosen_transfer, settings), asked, program, when, only_scratch),
        "inputs": across(partial(_without_repeats, settings), inputs),
        "executable_input": fold(across(lambda own: own.name if own.travels else None, program)),
        "stdin_input": fold(across(lambda path: path and os.path.basename(path), stdin)),
        "sources": travelling(_source) if context.uploads.follows_parents else [],
        "outputs": settings.read(
            "transfer_output_files", outputs.listed, special=quoting.IN_OUTPUT_LIST
        ),
        "output_remaps": remaps,
        "preserve_relative_paths": keep_paths,
        "return_outputs": when,
    }
