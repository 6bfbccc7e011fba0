"""systemd units that restart `up` or an agent without ending the jobs below it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs

from clustermgr.core.errors import BadInput
from clustermgr.core.private_files import write_private
from clustermgr.launcher.home import Home
from clustermgr.launcher.supervisor import PYTHON

UNIT_NAMES = {"up": "clustermgr.service", "agent": "clustermgr-agent.service"}
# What the part was set up with, apart from CLUSTERMGR_*.
CARRIED = (
    "CONDOR_CONFIG",
    "DATABASE_URL",
    "PATH",
    "SUDO_USER",
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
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
# The agent gives each job a cgroup below this unit's.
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


def install(
    home: Home, folder: Path, command: str, arguments: Sequence[str], extra: Mapping[str, str]
) -> Path:
    """Write the unit, and a private file with today's settings and the `extra` ones."""
    variables = {
        name: value
        for name, value in sorted({**os.environ, **extra}.items())
        if (name.startswith("CLUSTERMGR_") or name in CARRIED) and name not in NOT_CARRIED
    }
    environment = home.path / f"{command}.env"
    text = UNIT.format(
        command=command,
        start=" ".join(map(_word, [*PYTHON, "clustermgr", command, *arguments])),
        folder=_literal(os.getcwd()),
        environment=_literal(str(environment)),
        target="multi-user.target" if is_system_wide() else "default.target",
    )
    home.create()
    lines = [f'{name}="{_escaped(value, "`$")}"\n' for name, value in variables.items()]
    write_private(environment, os.fsencode("".join(lines)))
    folder.mkdir(parents=True, exist_ok=True)
    unit = folder / UNIT_NAMES[command]
    unit.write_bytes(os.fsencode(text))
    return unit


def _word(argument: str) -> str:
    return '"' + _escaped(_literal(argument)).replace("$", "$$") + '"'


def _literal(text: str) -> str:
    if not text.isprintable():
        raise BadInput(f"A systemd unit cannot hold {text!r}.")
    return text.replace("%", "%%")


def _escaped(text: str, also: str = "") -> str:
    return re.sub(rf'([\\"{also}])', r"\\\1", text)
