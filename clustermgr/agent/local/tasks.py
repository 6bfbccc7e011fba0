"""From what the server says of a container to what the keeper runs."""

import os

from msgspec import Struct, msgpack
from msgspec.structs import replace

from clustermgr.agent.environment import environment
from clustermgr.agent.executor import Start
from clustermgr.agent.files.harvest import Harvest, stream_files
from clustermgr.agent.files.scratch import for_sent_stdin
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
    apptainer: str | None
    in_scratch: bool

    @property
    def to_stage(self) -> JobSpec | None:
        """What to fill a scratch folder for, if it needs one."""
        return self.spec if self.in_scratch else for_sent_stdin(self.spec)

    def task(self, staged: Harvest | None = None) -> Task:
        launch, program = self.start.launch, self._program(staged)
        downloads = bool(program.downloads)
        return Task(
            container=launch.container,
            name=launch.name,
            group=launch.group,
            kind=SlotKind(launch.booked.cpus, self.spec.memory_mib, self.account, downloads),
            program=msgpack.encode(program),
            grace_seconds=self.spec.grace_seconds,
            time_limit_seconds=self.start.time_limit_seconds,
            standby=launch.standby,
            note=msgpack.encode(staged) if staged else b"",
        )

    def _program(self, staged: Harvest | None) -> Program:
        spec, launch = self.spec, self.start.launch
        if staged and self.in_scratch:
            program = _in_scratch(spec, staged)
        else:
            stdin = f"{staged.folder}/{spec.stdin_input}" if staged else spec.stdin
            program = Program(spec.command, {}, spec.folder or "/", stdin, spec.stdout, spec.stderr)
            program.append = self.start.appends(spec)
        program.env = environment(spec.env, launch, program.folder, self.in_scratch)
        program.umask, program.limits = spec.umask, dict(spec.limits.items())
        if spec.image:
            wrap_in_image(program, spec.image, self.apptainer, gpus=bool(launch.gpus))
        return program


class Resolver:
    """Does once per job cluster what can be done once, as it runs for every job of a flood."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._last: ClusterSpec | None = None
        self._plain_env = False

    def resolve(self, start: Start) -> LocalJob:
        """Raises ClusterError if the job cannot run here. It touches no file."""
        account, spec = self._node.identity.switch_to(start.cluster), self._filled(start)
        return LocalJob(start, spec, account, self._node.apptainer, self._needs_scratch(spec))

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


def _in_scratch(spec: JobSpec, staged: Harvest) -> Program:
    folder = staged.folder
    first, *arguments = spec.command
    if spec.executable_input:
        first = f"{folder}/{spec.executable_input}"
    stdin = spec.stdin_input or spec.stdin
    program = Program([first, *arguments], {}, folder, stdin, *stream_files(spec))
    program.staged_at = staged.staged_at
    program.downloads = {entry.name: entry.url for entry in spec.inputs if entry.url}
    return program
