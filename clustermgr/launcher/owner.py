"""The person who runs `up`: their account, and the client.toml that lets them in."""

import logging
import os
import pwd
from contextlib import suppress
from pathlib import Path

from clustermgr.client import config
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.private_files import write_private

logger = logging.getLogger("up")


def account() -> pwd.struct_passwd:
    """Under sudo, the caller's."""
    if os.geteuid() == 0:
        with suppress(KeyError):
            return pwd.getpwnam(os.environ["SUDO_USER"])
    try:
        return pwd.getpwuid(os.geteuid())
    except KeyError:
        raise Refused(
            f"Uid {os.geteuid()} has no entry in /etc/passwd, and jobs need a named account."
        ) from None


def stored_config() -> config.Config | None:
    try:
        return config.stored()
    except BadInput:
        return None


def save_config(ours: config.Config) -> Path | None:
    """Write client.toml. Return where the one before was kept, if it led to another cluster."""
    caller = account()
    if caller.pw_uid != os.geteuid() and not os.environ.get("CLUSTERMGR_HOME"):
        _save_as(caller, ours)
        # `sudo -E` keeps the caller's HOME, where a file of root's would lock them out.
        if config.config_path().is_relative_to(caller.pw_dir):
            return None
    return _save(ours)


def _save(ours: config.Config) -> Path | None:
    path, before, kept = config.config_path(), stored_config(), None
    if before and before.url != ours.url and before.token != ours.token:
        kept = path.with_suffix(".before.toml")
        write_private(kept, path.read_bytes())
    config.save(ours)
    return kept


def _save_as(caller: pwd.struct_passwd, ours: config.Config) -> None:
    """The caller will use the command line without sudo. Enter their home with their rights."""
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    try:
        os.initgroups(caller.pw_name, caller.pw_gid)
        os.setgid(caller.pw_gid)
        os.setuid(caller.pw_uid)
        os.environ["XDG_CONFIG_HOME"] = os.path.join(caller.pw_dir, ".config")
        _save(ours)
    except OSError as error:
        logger.warning("%s gets no client.toml: %s", caller.pw_name, error)
    finally:
        os._exit(0)
