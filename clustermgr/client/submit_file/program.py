"""What a job runs: its universe, image, executable, arguments and environment."""

import glob
import os
import re
import shutil
import stat
from functools import cache, partial
from typing import Any, NamedTuple

from clustermgr.client.submit_file import keys, quoting, values
from clustermgr.client.submit_file.columns import Each, across
from clustermgr.client.submit_file.context import Context, at, quoted
from clustermgr.client.submit_file.settings import Settings
from clustermgr.core.errors import BadInput

MAX_VARIANTS = 100
UNIVERSES = ("vanilla", "docker", "container", "parallel")
_OTHER_UNIVERSES = {
    "java": "Use vanilla, with a script that runs java.",
    "local": "Use vanilla, and choose the machine with requirements.",
    "scheduler": "Use vanilla, and choose the machine with requirements.",
    "standard": "Use vanilla.",
    "mpi": "Use parallel.",
    "grid": "",
    "vm": "",
}
_LATE_MACRO = re.compile(r"\$\$\((?:\[.*?\]|[^()]*)\)")


class Program(NamedTuple):
    path: str  # a path; or a name that the node looks up; or "" for the image's entry point
    written: str
    travels: bool = False
    may_execute: bool = True
    # If `$$(...)` leaves the choice to the node: the folder above that, and the files that fit.
    root: str = ""
    variants: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """In a scratch folder."""
        return self.path[len(self.root) :] if self.root else os.path.basename(self.path)


def _universe(text: str) -> str:
    name = text.lower()
    if name in UNIVERSES:
        return name
    if name in _OTHER_UNIVERSES:
        raise BadInput(f"the {name} universe cannot be run here. {_OTHER_UNIVERSES[name]}".strip())
    hint = keys.suggestion(name, list(UNIVERSES)) or f" Use one of {', '.join(UNIVERSES)}."
    raise BadInput(f"there is no universe {quoted(text)}.{hint}")


def _docker_image(text: str) -> str:
    return "docker://" + values.unquoted(text).removeprefix("docker://")


def _container_image(text: str) -> str:
    text = values.unquoted(text).removeprefix("file://")
    scheme, found, _ = text.partition("://")
    if not text or (found and scheme not in ("docker", "oras", "library")):
        raise BadInput(f"{quoted(text)} cannot be fetched. Give docker://NAME or a .sif file.")
    return text


def read_universe(settings: Settings) -> tuple[Any, Any]:
    """The image, if there is one, and the number of nodes."""
    universe = settings.read("universe", _universe, "vanilla")
    docker = settings.read("docker_image", _docker_image)
    other = settings.read("container_image", _container_image)

    def image_of(universe: str, docker: str | None, other: str | None) -> str | None:
        if docker and other:
            raise BadInput("docker_image and container_image are both set. Keep one.")
        if universe in ("docker", "container") and not (docker or other):
            raise BadInput(f"the {universe} universe needs {universe}_image.")
        return docker or other

    def nodes_of(universe: str, machines: int | None) -> int:
        if universe == "parallel" and not machines:
            raise BadInput("the parallel universe needs machine_count.")
        return machines if machines and universe == "parallel" else 1

    machines = None
    if "parallel" in (universe if type(universe) is Each else [universe]):
        machines = settings.read("machine_count", values.integer(1, 1000))
        if settings.columns.first + settings.columns.size > 1:
            settings.warn("universe", "each queued job gets machine_count nodes of its own.")
    with settings.about("universe"):
        return across(image_of, universe, docker, other), across(nodes_of, universe, machines)


def _find_program(
    context: Context, vanilla: bool, name: str | None, travels: bool | None, image: bool
) -> Program:
    if not name and not image:
        raise BadInput("it is empty for a job.")
    if not name:
        return Program("", "")
    path = os.path.abspath(os.path.join(context.folder, name))
    # As in HTCondor's docker universe, an absolute path is one inside the image.
    if travels is False or (travels is None and image and not vanilla and os.path.isabs(name)):
        return Program(path if "/" in name or os.path.isfile(path) else name, name)
    if _LATE_MACRO.search(path):
        return _with_variants(path, name)
    if context.awaits(path):
        return Program(path, name, travels=True)
    return _file(path, name)


def _with_variants(path: str, name: str) -> Program:
    """All travel, since the node is not known yet. With none here, the node must have its own."""
    parts = _LATE_MACRO.split(path)
    root = parts[0][: parts[0].rindex("/") + 1]
    found = sorted(filter(os.path.isfile, glob.glob("*".join(map(glob.escape, parts)))))
    if len(found) > MAX_VARIANTS:
        raise BadInput(
            f"{len(found):,} files fit {name}, and at most {MAX_VARIANTS} are sent. Give them a "
            "folder of their own, or set transfer_executable = false."
        )
    variants = tuple(each[len(root) :] for each in found)
    may_execute = not found or any(os.access(each, os.X_OK) for each in found)
    return Program(path, name, bool(found), may_execute, root, variants)


def _file(path: str, name: str) -> Program:
    try:
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode):
            raise BadInput(f"{quoted(name)} is not a file.")
        with open(path, "rb") as file:
            first_line = file.readline(4096)
    except FileNotFoundError:
        raise BadInput(f"there is no file {path}.{_missing_hint(name)}") from None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.") from None
    if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
        raise BadInput(f"the script {name} has CRLF line ends, so it cannot start. Use dos2unix.")
    return Program(path, name, travels=True, may_execute=bool(mode & 0o111))


def among_inputs(settings: Settings, program: Any, inputs: Any) -> Any:
    """A program that is not sent as the executable may still be one of the job's inputs."""
    columns = settings.columns

    def of_one_job(program: Program, inputs: list[dict[str, Any]], job: int) -> Program:
        names = (entry["name"] for entry in inputs)
        arriving = (columns.values[name][job] if name in columns.values else name for name in names)
        if not program.travels and (name := os.path.normpath(program.written)) in arriving:
            return program._replace(path=f"./{name}")
        return program

    jobs = Each(range(columns.size)) if type(program) is Each else 0
    return across(of_one_job, program, inputs, jobs)


def _missing_hint(name: str) -> str:
    if " " in name:
        return " Put arguments in the arguments key."
    if found := shutil.which(name):
        return f" PATH is not searched: write {found}."
    return " If it exists only on the nodes, set transfer_executable = false."


def read_command(settings: Settings, image: Any) -> tuple[Any, Any]:
    """The program, and its arguments."""
    if "shell" in settings and "executable" not in settings:
        line = settings.read("shell", default="", special=quoting.IN_PATH)
        return Program("/bin/sh", "/bin/sh"), across(lambda text: ["-c", text], line)
    if not (image or settings.text("executable")):
        with at(settings.scope.queue.place):
            raise BadInput(f"no executable is set.{_misspelt_executable(settings)}")
    name = settings.read("executable")
    travels = settings.read("transfer_executable", values.switch)
    with settings.about("executable"):
        vanilla = settings.is_attribute("container_image")  # as +SingularityImage is in HTCondor
        find = cache(partial(_find_program, settings.context, vanilla))
        program = across(find, name, travels, across(bool, image))
    first = program[0] if type(program) is Each else program
    if first.root and not first.variants:
        settings.warn("executable", f"no file here fits {first.written}, so nodes must have it.")
    return program, settings.read(
        "arguments", quoting.split_arguments, [], special=quoting.IN_WORDS
    )


def _misspelt_executable(settings: Settings) -> str:
    for name, macro in settings.scope.table.items():
        if name != "executable" and keys.suggestion(name, ["executable"]):
            return f" Is {macro.name} ({macro.place}) a typo?"
    return " Add executable = PROGRAM before the queue statement."
