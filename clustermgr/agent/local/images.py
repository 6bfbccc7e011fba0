"""Running a job inside an image, through Apptainer."""

import os

from clustermgr.agent.keeper.wire import Program
from clustermgr.core.errors import Refused


def wrap_in_image(program: Program, image: str, apptainer: str | None, *, gpus: bool) -> None:
    """Apptainer is started as the job's account, like any other program."""
    if apptainer is None:
        raise Refused(f'this node has no Apptainer to run the image "{image}" with.')
    first, *arguments = program.command
    # An empty first word asks for the image's own entry point.
    command = [apptainer, "--quiet", "exec" if first else "run", "--pwd", program.folder]
    command += ["--mount", _mount(program.folder), "--no-eval"]  # no shell reads the arguments
    if gpus:
        command.append("--nv")
    if "://" not in image:
        image = os.path.join(program.folder, image)  # never to be taken for an option
    program.command = [*command, "--", image, *([first] if first else []), *arguments]
    # An image's own variables win over inherited ones, but must not choose the GPUs.
    # Apptainer drops an empty variable, which CUDA would take to mean every device.
    program.env["APPTAINERENV_CUDA_VISIBLE_DEVICES"] = program.env["CUDA_VISIBLE_DEVICES"] or "-1"


def _mount(folder: str) -> str:
    """--bind would split the path at commas and colons. This option is a row of CSV."""
    quoted = folder.replace('"', '""')
    return f'type=bind,"source={quoted}","destination={quoted}"'
