"""What is to be taken from a scratch folder when its job ends."""

import os
from pathlib import Path, PurePosixPath

from clustermgr.core.messages import Message
from clustermgr.core.specs import JobSpec, OutputMode, ReturnOutputs

STREAM_FILES = ("_condor_stdout", "_condor_stderr")


class Harvest(Message):
    """What to bring home. The keeper keeps it, so that any later agent can finish the work."""

    folder: str
    uid: int
    staged_at: int
    inputs: set[str] = set()  # the files and folders that stay behind unless they were changed
    streams: dict[str, str] = {}  # each stream's file, and the path that the user named for it
    outputs: list[str] | None = None
    remaps: dict[str, str] = {}
    preserve_relative_paths: bool = False
    when: ReturnOutputs = ReturnOutputs.ON_EXIT
    success_exit_code: int = 0
    return_folders: bool = False
    streams_if_stopped: bool = False  # because the next attempt continues them
    checkpoint: list[str] = []
    checkpoint_exit_code: int | None = None


def stream_files(spec: JobSpec) -> tuple[str | None, str | None]:
    """Where stdout and stderr go in a scratch folder, if the job names files for them."""
    out, err = STREAM_FILES
    places = {spec.stderr: err, spec.stdout: out, os.devnull: os.devnull, None: None}
    return places[spec.stdout], places[spec.stderr]


def harvest_for(spec: JobSpec, folder: Path, uid: int, staged_at: int = 0) -> Harvest:
    named = zip(stream_files(spec), (spec.stdout, spec.stderr), strict=True)
    inputs = {os.path.normpath(entry.name) for entry in spec.inputs}
    folders = [PurePosixPath(name) for name in set(map(os.path.dirname, inputs)) if name]
    return Harvest(
        folder=str(folder),
        uid=uid,
        staged_at=staged_at,
        inputs=inputs | {str(place) for path in folders for place in (path, *path.parents[:-1])},
        streams={file: path for file, path in named if file and path and file in STREAM_FILES},
        outputs=spec.outputs,
        remaps=spec.output_remaps,
        preserve_relative_paths=spec.preserve_relative_paths,
        when=spec.return_outputs,
        success_exit_code=spec.success_exit_code,
        return_folders=spec.return_folders,
        streams_if_stopped=spec.output_mode is OutputMode.CONTINUE,
        checkpoint=spec.checkpoint,
        checkpoint_exit_code=spec.checkpoint_exit_code,
    )
