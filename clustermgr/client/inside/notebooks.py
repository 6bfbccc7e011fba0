"""JupyterLab in an interactive job: how it is started, and how its port and secret are found."""

import asyncio
import secrets

import msgspec

from clustermgr.client.inside.opening import Place
from clustermgr.client.inside.sessions import until_exit
from clustermgr.core.errors import Refused, Unreachable
from clustermgr.core.frames import Frame, Open, Purpose

APPLICATION_TYPE = "NOTEBOOK"
# Jupyter picks its own free port and draws its own secret, so that the server never has either.
# It writes them to a folder whose name no other account can guess.
_FOLDER = '"/tmp/clustermgr-notebook-$CLUSTERMGR_NOTEBOOK"'
COMMAND = (
    "/bin/sh",
    "-c",
    f"""command -v jupyter-lab >/dev/null || {{
    echo "No jupyter-lab is on the job's PATH. Install jupyterlab, or activate its environment."
    exit 127
}}
mkdir -m 700 {_FOLDER} || exit
trap 'rm -rf {_FOLDER}' EXIT; trap : HUP INT TERM
[ "$(id -u)" = 0 ] && set -- --allow-root "$@"
JUPYTER_RUNTIME_DIR={_FOLDER} jupyter-lab --no-browser --ip=127.0.0.1 "$@"
""",
    "notebook",
)
_FIND = f"until cat {_FOLDER}/jpserver-*.json 2>/dev/null | grep .; do sleep 0.2; done"


class Server(msgspec.Struct):
    """Of Jupyter's own record."""

    port: int
    token: str = ""
    password: bool = False
    base_url: str = "/"
    secure: bool = False

    def link(self, local_port: int) -> str:
        scheme, secret = "https" if self.secure else "http", self.token and f"?token={self.token}"
        return f"{scheme}://127.0.0.1:{local_port}{self.base_url}lab{secret}"


def variables() -> dict[str, str]:
    return {"CLUSTERMGR_NOTEBOOK": secrets.token_hex(16)}


async def find(place: Place) -> Server:
    """Wait until it has started. The caller watches for the job's end."""
    record = bytearray()

    async def keep(kind: Frame, data: bytes) -> None:
        record.extend(data if kind is Frame.OUTPUT else b"")

    while True:
        record.clear()
        try:
            async with place.opened(Purpose.EXEC, Open(command=["/bin/sh", "-c", _FIND])) as opened:
                await until_exit(opened[0], keep)
            return msgspec.json.decode(record, type=Server)
        except (Unreachable, Refused, msgspec.DecodeError):
            await asyncio.sleep(1)
