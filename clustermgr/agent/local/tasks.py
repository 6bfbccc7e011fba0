"""From what the server says of a container to what the keeper runs."""

import os
import time

from msgspec import Struct, msgpack
from msgspec.structs import replace

from clustermgr.agent.environment import at_home, environment
from clustermgr.agent.executor import Start
from clustermgr.agent.files.harvest import Harvest, stream_files
from clustermgr.agent.files.scratch import for_sent_stdin
from clustermgr.agent.keeper.wire import Program, SlotKind, Task
from clustermgr.agent.late_macros import count_late_macros, fill_late_macros
from clustermgr.agent.link import Link
from clustermgr.agent.local.images import wrap_in_image
from clustermgr.agent.local.node import Node
from clustermgr.core.job_variables import DEADLINE, JOB_PIN, JOB_TOKEN, JOB_URL, NODE
from clustermgr.core.messages import ClusterSpec, Desired
from clustermgr.core.signals import signal_number
from clustermgr.core.specs import JobSpec, Transfer, changed


class LocalJob(Struct):
    """A container as this machine will run it."""

    start: Start
    spec: JobSpec
    account: str | None
    node: Node
    server: dict[str, str]  # the variables that say where it is
    in_scratch: bool
    isolated: bool  # the keeper can keep it from other jobs' GPUs
    last_change: Desired | None = None  # that came while its inputs were on their way

    @property
    def to_stage(self) -> JobSpec | None:
        """What to fill a scratch folder for, if it needs one."""
        return self.spec if self.in_scratch else for_sent_stdin(self.spec)

    def task(self, staged: Harvest | None = None) -> Task:
        spec, launch, program = self.spec, self.start.launch, self._program(staged)
        stop_signals = {
            "": spec.stop_signal,
            "remove": spec.remove_signal,
            "hold": spec.hold_signal,
        }
        kind = SlotKind(
            launch.booked.cpus,
            spec.memory_mib,
            self.account,
            bool(program.downloads),
            self._denied_devices,
        )
        return Task(
            container=launch.container,
            name=launch.name,
            group=launch.group,
            kind=kind,
            program=msgpack.encode(program),
            grace_seconds=spec.grace_seconds,
            time_limit_seconds=self.start.time_limit_seconds,
            standby=launch.standby,
            note=msgpack.encode(staged) if staged else b"",
            gpus=launch.gpus,
            interactive=spec.interactive,
            idle_seconds=spec.idle_seconds,
            warning_signal=signal_number(spec.warning_signal) if spec.warning_signal else None,
            warning_seconds=spec.warning_seconds if spec.warning_signal else 0,
            warn_first_only=spec.warn_first_only,
            stop_signals={kind: signal_number(name) for kind, name in stop_signals.items() if name},
            success_exit_code=spec.success_exit_code,
        )

    @property
    def _denied_devices(self) -> tuple[tuple[int, int], ...]:
        return self.node.gpus.denied_to(self.start.launch.gpus) if self.isolated else ()

    def _program(self, staged: Harvest | None) -> Program:
        spec, launch = self.spec, self.start.launch
        if staged and self.in_scratch:
            program = _in_scratch(spec, staged)
        else:
            stdin = f"{staged.folder}/{spec.stdin_input}" if staged else spec.stdin
            program = Program(spec.command, {}, spec.folder or "/", stdin, spec.stdout, spec.stderr)
            program.append = self.start.appends(spec)
        program.env = self._environment(program.folder)
        program.interactive, program.at_home = spec.interactive, spec.at_home
        program.umask, program.limits = spec.umask, dict(spec.limits.items())
        if spec.image:
            option = self.node.gpus.image_option if launch.gpus else ""
            wrap_in_image(program, spec.image, self.node.apptainer, gpu_option=option)
        return program

    def _environment(self, folder: str) -> dict[str, str]:
        launch, gpus, share_mib = self.start.launch, self.node.gpus, self.spec.gpu_share_mib
        defaults = (
            gpus.defaults_for_share(launch.gpus[0], share_mib, self.spec.env) if share_mib else None
        )
        env = environment(self.spec.env, launch, folder, self.in_scratch, defaults)
        env |= gpus.variables(launch.gpus, alone=bool(self._denied_devices))
        env[NODE] = str(self.node.attributes.get("Machine", ""))
        if launch.token:
            env |= {JOB_TOKEN: launch.token, **self.server}
        if limit := self.start.time_limit_seconds:  # its clock starts a moment later, never sooner
            env[DEADLINE] = str(int(time.time()) + limit)
        return at_home(env, self.spec.env) if self.spec.at_home else env


class Resolver:
    """Does once per job cluster what can be done once, as it runs for every job of a flood."""

    def __init__(self, node: Node, link: Link) -> None:
        self._node, self._server = node, {JOB_URL: link.url, JOB_PIN: link.pin or ""}
        self._last: ClusterSpec | None = None
        self._plain_env = False

    def resolve(self, start: Start, *, isolated: bool) -> LocalJob:
        """Raises ClusterError if the job cannot run here. It touches no file."""
        account, spec = self._node.identity.switch_to(start.cluster), self._filled(start)
        in_scratch = self._needs_scratch(spec)
        return LocalJob(start, spec, account, self._node, self._server, in_scratch, isolated)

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
        if spec.at_home:
            return False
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
    program.staged_at, program.disk_mib = staged.staged_at, spec.disk_mib
    program.downloads = {entry.name: entry.url for entry in spec.inputs if entry.url}
    return program
