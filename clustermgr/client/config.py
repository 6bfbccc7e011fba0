"""client.toml: which cluster to talk to, and as whom."""

import os
import tomllib
from pathlib import Path
from typing import NamedTuple

from clustermgr.core.errors import BadInput, Unreachable


class Config(NamedTuple):
    url: str
    token: str
    pin: str | None = None  # the SHA-256 of the server's certificate, if it made its own


def config_path() -> Path:
    if home := os.environ.get("CLUSTERMGR_HOME"):
        return Path(home).expanduser() / "client.toml"
    import platformdirs  # late: every command pays for what this module imports

    return platformdirs.user_config_path("clustermgr") / "client.toml"


def load(url: str | None = None, token: str | None = None) -> Config:
    """The arguments win over CLUSTERMGR_URL and CLUSTERMGR_TOKEN, and those over the file.

    Inside a job, its own token comes last.
    """
    path, job = config_path(), _of_job()
    if job and url and url.strip().rstrip("/") != job.url:
        job = None  # another cluster must not see it
    kept = {} if job and not os.access(path, os.R_OK) else _read(path)
    token = token or os.environ.get("CLUSTERMGR_TOKEN") or kept.get("token", "")
    if job and not token:
        return job
    url = url or os.environ.get("CLUSTERMGR_URL") or kept.get("url") or (job.url if job else None)
    if not url:
        raise Unreachable(
            f"No cluster is set up: there is no url in {path}, and CLUSTERMGR_URL is not set. "
            "Start a cluster with `clustermgr up`, or use one with `clustermgr login URL`."
        )
    url = url.strip().rstrip("/")
    pin = kept.get("pin") if url == kept.get("url", "").rstrip("/") else None
    return Config(url, token.strip(), pin or (job.pin if job and url == job.url else None))


def _of_job() -> Config | None:
    url, token, pin = (os.environ.get(f"CLUSTERMGR_JOB_{name}") for name in ("URL", "TOKEN", "PIN"))
    return Config(url.rstrip("/"), token, pin or None) if url and token else None


def stored() -> Config | None:
    """What the file holds, whatever the environment says."""
    found = _read(config_path())
    if not found.get("url"):
        return None
    return Config(
        found["url"].strip().rstrip("/"), found.get("token", "").strip(), found.get("pin")
    )


def save(config: Config) -> Path:
    from clustermgr.core.private_files import write_private  # late: few commands save

    path = config_path()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    import json  # late: every command pays for what this module imports

    lines = [f"{name} = {json.dumps(value)}\n" for name, value in config._asdict().items() if value]
    write_private(path, "".join(lines).encode())
    return path


def _read(path: Path) -> dict[str, str]:
    try:
        kept = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {path}: {error}. Repair it, or log in again.") from None
    for name in Config._fields:
        if not isinstance(kept.get(name, ""), str):
            raise BadInput(f"In {path}, {name} must be text in quotes.")
    return kept
