import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from clustermgr.client.collisions import shared_files
from clustermgr.client.files import current_folder
from clustermgr.client.running import programs, redirections
from clustermgr.client.running.sweeps import Axis, Sweep, mentions, plan_sweep, template
from clustermgr.client.running.tables import read_table
from clustermgr.client.running.terms import occasions, with_parents
from clustermgr.client.running.travelling import RunFiles
from clustermgr.client.variables import sendable
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import literal
from clustermgr.core.sharing import origin_of
from clustermgr.core.specs import OutputMode, Submission, Transfer

Warn = Callable[[str], None]


def describe(
    command: Sequence[str],
    warn: Warn,
    *,
    array: int | None = None,
    axes: Sequence[Axis] = (),
    each_line: str | None = None,
    each_row: str | None = None,
    env: Iterable[tuple[str, str]] = (),
    send: Sequence[str] = (),
    snapshot: bool = False,
    stdin: str | None = None,
    stdout: str | None = None,
    stderr: str | None = None,
    checkpoint: Sequence[str] = (),
    warning: Mapping[str, Any] | None = None,
    growth: Mapping[str, Any] | None = None,
    notify: Sequence[str] | None = None,
    no_requeue: bool = False,
    dry_run: bool = False,
    **spec_fields: Any,
) -> tuple[Submission, RunFiles]:
    """The jobs, and the files to upload before they are sent. A spec field of None is left out."""
    readers = {"--each-line": each_line, "--each-row": each_row, "--stdin": stdin}
    if len(piped := [flag for flag, path in readers.items() if path == "-"]) > 1:
        raise BadInput(f"{piped[0]} and {piped[1]} cannot both read this command's input.")
    spec_fields = {**with_parents(spec_fields), **(warning or {}), **(growth or {})}
    fields = {name: own for name, own in spec_fields.items() if own is not None}
    folder, own_env = Path(current_folder()), dict(env)
    sweep = plan_sweep(array, axes, each_line, read_table(each_row, warn) if each_row else None)
    texts = [*command, *filter(None, (stdin, stdout, stderr)), *checkpoint, *own_env.values()]
    _check_placeholders(sweep, texts, warn, is_array=array is not None)
    if stdout and stderr and os.path.normpath(stdout) == os.path.normpath(stderr):
        stderr = stdout  # the node then opens it once, for both
    if not fields.get("image") and not sweep.varies(command[0]):
        programs.check_program(command[0], own_env.get("PATH"))
    inherited = sendable(os.environ, warn)
    submission = Submission(
        command=[template(word) for word in command],
        name=fields.pop("name", None) or programs.script_name(command) or "",
        env={literal(name): literal(value) for name, value in inherited.items()}
        | {name: template(value) for name, value in own_env.items()},
        folder=literal(str(folder)),
        origin=origin_of(folder),
        transfer=Transfer.ALWAYS if send or snapshot else Transfer.AUTO,
        return_folders=True,
        stdout=template(stdout) if stdout else None,
        stderr=template(stderr) if stderr else None,
        output_mode=OutputMode.CONTINUE if stdout or stderr else OutputMode.REPLACE,
        checkpoint=[template(os.path.normpath(path)) for path in checkpoint],
        notify=None if notify is None else occasions(notify),
        count=sweep.size,
        variables=sweep.variables,
        items=sweep.items,
        requeue=not no_requeue,
        **fields,
    )
    all_text = chain(submission.command, submission.env.values(), *sweep.items)
    submission.literal = any("$$(" in text for text in all_text)
    files = RunFiles(submission, sweep, folder, warn, dry_run=dry_run)
    redirections.check(stdin, stdout, stderr, sweep, warn, has_parents=files.follows_parents)
    for text in shared_files(submission):
        warn(text)
    if submission.disk_mib and submission.transfer is not Transfer.ALWAYS:
        warn(
            "--disk only chooses a node with that much free. These jobs run in your folder, "
            "which is not limited; with --send or --snapshot they get a scratch folder, which is."
        )
    files.add(send, command[0], stdin)
    if snapshot:
        files.add_snapshot(command)
    return submission, files


def _check_placeholders(sweep: Sweep, texts: list[str], warn: Warn, *, is_array: bool) -> None:
    if unused := [name for name in sweep.variables if not any(mentions(t, name) for t in texts)]:
        warn(f"the command does not use {', '.join(f'{{{name}}}' for name in unused)}.")
    if not is_array and not sweep.variables and any(mentions(text, "index") for text in texts):
        warn(
            "{index} becomes 0, the number of this one job. Add --array 1 if that is meant. "
            "To keep the text, write {text} and add --each 'text={index}'."
        )
