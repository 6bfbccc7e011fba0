"""Running a job inside an image, through Apptainer."""

import os

from clustermgr.agent.keeper.wire import Program
from clustermgr.core.errors import Refused
from clustermgr.core.job_variables import VISIBLE_DEVICES


def wrap_in_image(
    program: Program, image: str, apptainer: str | None, *, gpu_option: str = ""
) -> None:
    """Apptainer is started as the job's account, like any other program."""
    if apptainer is None:
        raise Refused(f'this node has no Apptainer to run the image "{image}" with.')
    options = ["--no-eval"]  # no shell reads the arguments
    if not program.at_home:  # Apptainer itself mounts the home, and keeps the folder it starts in
        options += ["--pwd", program.folder, "--mount", _mount(program.folder)]
    if gpu_option:
        options.append(gpu_option)
    if "://" not in image and not program.at_home:
        image = os.path.join(program.folder, image)
    program.into_image = [apptainer, "--quiet", "exec", *options, "--", image]
    first, *arguments = program.command
    if first:
        program.command = [*program.into_image, *program.command]
    else:  # it asks for the image's own entry point
        program.command = [apptainer, "--quiet", "run", *options, "--", image, *arguments]
    # An image's own variables win over inherited ones, but must not choose the GPUs.
    # Apptainer drops an empty variable, which CUDA would take to mean every device.
    for name in program.env.keys() & VISIBLE_DEVICES:
        program.env[f"APPTAINERENV_{name}"] = program.env[name] or "-1"


def _mount(folder: str) -> str:
    """--bind would split the path at commas and colons. This option is a row of CSV."""
    quoted = folder.replace('"', '""')
    return f'type=bind,"source={quoted}","destination={quoted}"'
