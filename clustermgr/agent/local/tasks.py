"""From what the server says of a container to what the keeper runs."""

import os
from pathlib import Path

from msgspec import Struct, msgpack
from msgspec.structs import replace

from clustermgr.agent.environment import environment
from clustermgr.agent.executor import Start
from clustermgr.agent.files.results import stream_files
from clustermgr.agent.keeper.wire import Program, SlotKind, Task
from clustermgr.agent.late_macros import count_late_macros, fill_late_macros
from clustermgr.agent.local.images import wrap_in_image
from clustermgr.agent.local.node import Node
from clustermgr.core.messages import ClusterSpec
from clustermgr.core.specs import JobSpec, Transfer, changed


class LocalJob(Struct):
    """A container as this machine will run it."""

    start: Start
    spec: JobSpec
    account: str | None
    program: Program
    in_scratch: bool

    def task(self, note: bytes = b"") -> Task:
        launch = self.start.launch
        downloads = bool(self.program.downloads)
        return Task(
            container=launch.container,
            name=launch.name,
            group=launch.group,
            kind=SlotKind(launch.booked.cpus, self.spec.memory_mib, self.account, downloads),
            program=msgpack.encode(self.program),
            grace_seconds=self.spec.grace_seconds,
            time_limit_seconds=self.start.time_limit_seconds,
            standby=launch.standby,
            note=note,
        )


class Resolver:
    """Does once per job cluster what can be done once, as it runs for every job of a flood."""

    def __init__(self, node: Node, scratch_root: Path) -> None:
        self._node, self._scratch_root = node, str(scratch_root)
        self._last: ClusterSpec | None = None
        self._plain_env = False

    def resolve(self, start: Start) -> LocalJob:
        """Raises ClusterError if the job cannot run here. It touches no file."""
        launch, account = start.launch, self._node.identity.switch_to(start.cluster)
        spec = self._filled(start)
        in_scratch = self._needs_scratch(spec)
        if in_scratch:
            # Not by its name, which an expired standby's successor is given again.
            folder = f"{self._scratch_root}/{launch.cluster}.{launch.index}-{launch.container}"
            program = _in_scratch(spec, folder)
        else:
            program = Program(
                spec.command, {}, spec.folder or "/", spec.stdin, spec.stdout, spec.stderr
            )
        program.env = environment(spec.env, launch, program.folder, in_scratch)
        if spec.image:
            wrap_in_image(program, spec.image, self._node.apptainer, gpus=bool(launch.gpus))
        return LocalJob(start, spec, account, program, in_scratch)

    def _filled(self, start: Start) -> JobSpec:
        launch = start.launch
        if start.cluster is not self._last:
            text = "".join((*start.cluster.spec.env, *start.cluster.spec.env.values()))
            self._last, self._plain_env = start.cluster, "{" not in text and "$$(" not in text
        spec = changed(start.cluster.spec, launch.changes)
        plain_env = spec.env if self._plain_env and "env" not in launch.changes else None
        if plain_env:  # a caller's whole environment is most of a spec, and seldom needs filling
            spec = replace(spec, env={})
        if count_late_macros(spec):
            spec = fill_late_macros(spec, self._node.attributes)
        own = start.fill(spec)
        if plain_env:
            own.env = plain_env
        if launch.rank:  # unless each rank was given a file of its own, they would share one
            first = start.fill(spec, rank=0)
            for name in ("stdout", "stderr"):
                if (path := getattr(own, name)) and path == getattr(first, name) != os.devnull:
                    setattr(own, name, f"{path}.{launch.rank}")
        return own

    def _needs_scratch(self, spec: JobSpec) -> bool:
        if spec.folder is None or spec.transfer is Transfer.ALWAYS:
            return True
        if spec.transfer is Transfer.NEVER:
            return False
        has_urls = any(entry.url for entry in spec.inputs)
        return has_urls or not self._node.sharing.sees(spec.folder, spec.origin)


def _in_scratch(spec: JobSpec, folder: str) -> Program:
    first, *arguments = spec.command
    if spec.executable_input:
        first = f"{folder}/{spec.executable_input}"
    stdin = spec.stdin_input or spec.stdin
    program = Program([first, *arguments], {}, folder, stdin, *stream_files(spec))
    program.downloads = {entry.name: entry.url for entry in spec.inputs if entry.url}
    return program
