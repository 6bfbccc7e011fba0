"""systemd units that restart `up` or an agent without ending the jobs below it."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import platformdirs

from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.private_files import write_private
from clustermgr.launcher.home import Home
from clustermgr.launcher.supervisor import PYTHON

SYSTEMD_RUNS = Path("/run/systemd/system")
CGROUPS = "/sys/fs/cgroup"
UNIT_NAMES = {"up": "clustermgr.service", "agent": "clustermgr-agent.service"}
# What the part was set up with. Patterns, in any letter case.
CARRIED = (
    *("CLUSTERMGR_*", "SUDO_USER", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"),
    *("PATH", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE"),
    *("TMPDIR", "TZ", "LANG", "LC_*"),
    *("*_PROXY", "SSL_CERT_DIR", "SSL_CERT_FILE"),
    *("DATABASE_URL", "EMAIL_URL", "PG*", "KRB5_CLIENT_KTNAME", "KRB5_CONFIG"),
    *("CONDOR_CONFIG", "_CONDOR_*", "APPTAINER_*", "SINGULARITY_*"),
)
NOT_CARRIED = ("CLUSTERMGR_TOKEN", "CLUSTERMGR_URL")

UNIT = """\
[Unit]
Description=clustermgr {command}
Wants=network-online.target
After=network-online.target remote-fs.target
StartLimitIntervalSec=0

[Service]
ExecStart={start}
WorkingDirectory=-{folder}
EnvironmentFile={environment}
# Standard output holds the one-time login link. The log is on standard error.
StandardOutput=null
StandardError=journal
Restart=on-failure
RestartSec=2
# Jobs outlive a restart, and one that runs out of memory stops nothing else.
KillMode=process
OOMPolicy=continue
TasksMax=infinity
# Jobs inherit it, and RDMA (NCCL or MPI over InfiniBand) locks their buffers in memory.
LimitMEMLOCK=infinity
# Jobs run in a scope of their own in this slice. Limits on the slice hold for both.
Slice={slice}
# Where systemd refuses the agent that scope, jobs' cgroups lie below this unit's.
Delegate=yes
DelegateSubgroup=clustermgr-agent

[Install]
WantedBy={target}
"""


def is_system_wide() -> bool:
    return os.geteuid() == 0


def unit_folder() -> Path:
    if is_system_wide():
        return Path("/etc/systemd/system")
    return platformdirs.user_config_path("systemd") / "user"


def systemctl() -> list[str]:
    return ["systemctl"] if is_system_wide() else ["systemctl", "--user"]


def settings_file(home: Home, command: str) -> Path:
    return home.path / f"{command}.env"


def install(
    home: Home, folder: Path, command: str, arguments: Sequence[str], extra: Mapping[str, str]
) -> tuple[Path, list[str]]:
    """Write the unit, and a private file with today's settings and the `extra` ones.

    Returns the unit, and the names of those settings.
    """
    variables = {
        name: value for name, value in sorted({**os.environ, **extra}.items()) if _is_carried(name)
    }
    environment = settings_file(home, command)
    text = UNIT.format(
        command=command,
        start=" ".join(map(_word, [*PYTHON, "clustermgr", command, *arguments])),
        folder=_literal(_working_folder()),
        environment=_literal(str(environment)),
        slice="system-clustermgr.slice" if is_system_wide() else "app-clustermgr.slice",
        target="multi-user.target" if is_system_wide() else "default.target",
    )
    home.create()
    lines = [f'{name}="{_escaped(value, "`$")}"\n' for name, value in variables.items()]
    write_private(environment, os.fsencode("".join(lines)))
    folder.mkdir(parents=True, exist_ok=True)
    unit = folder / UNIT_NAMES[command]
    unit.write_bytes(os.fsencode(text))
    return unit, list(variables)


def way_past_old_jobs(unit: Path) -> str | None:
    """A command without which the unit cannot start, if 1.0.0's jobs have cgroups inside it.

    It takes the controllers from those cgroups, so that the unit's own may hold a process again.
    """
    if not SYSTEMD_RUNS.exists():
        return None
    try:
        cgroup = _tell_systemd("show", "--property=ControlGroup", "--value", unit.name)
        version = _tell_systemd("show", "--property=Version", "--value")
        gives_controllers = Path(f"{CGROUPS}{cgroup}", "cgroup.subtree_control").read_text().strip()
    except (Refused, OSError):  # no bus, or cgroup v1
        return None
    if not (cgroup and gives_controllers) or re.match(r"\D*25[4-7]", version):
        return None
    release = shlex.quote('echo -memory -cpu -pids > "$0/cgroup.subtree_control"')
    return f"find {shlex.quote(CGROUPS + cgroup)} -depth -type d -exec sh -c {release} {{}} ';'"


def uninstall(unit: Path) -> None:
    """Stop and disable the unit, and delete it. If systemd refuses, nothing is deleted."""
    is_loaded = _is_loaded(unit)
    if is_loaded:
        # Not `disable --now`, which forgets a linked unit's KillMode before it stops the unit.
        _tell_systemd("stop", unit.name)
        _tell_systemd("disable", unit.name)
    unit.unlink(missing_ok=True)
    if is_loaded:
        _tell_systemd("daemon-reload")


def _is_loaded(unit: Path) -> bool:
    """Whether systemd runs this very file, and not another of its name."""
    if not SYSTEMD_RUNS.exists():
        return False
    loaded = _tell_systemd("show", "--property=FragmentPath", "--value", unit.name)
    return bool(loaded) and Path(loaded).resolve() == unit.resolve()


def _tell_systemd(*arguments: str) -> str:
    command = [*systemctl(), *arguments]
    told = subprocess.run(command, capture_output=True, errors="replace")
    if told.returncode:
        raise Refused(f"`{shlex.join(command)}` failed: {told.stderr.strip()}")
    return told.stdout.strip()


def _is_carried(name: str) -> bool:
    return name not in NOT_CARRIED and any(fnmatchcase(name.upper(), each) for each in CARRIED)


def _working_folder() -> str:
    """Where options' relative paths start."""
    try:
        return os.getcwd()
    except FileNotFoundError:  # it was deleted, so no option can name a file in it
        return "/"


def _word(argument: str) -> str:
    return '"' + _escaped(_literal(argument)).replace("$", "$$") + '"'


def _literal(text: str) -> str:
    if not text.isprintable():
        raise BadInput(f"A systemd unit cannot hold {text!r}.")
    return text.replace("%", "%%")


def _escaped(text: str, also: str = "") -> str:
    return re.sub(rf'([\\"{also}])', r"\\\1", text)
