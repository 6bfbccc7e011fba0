"""From a function and its arguments to a submission and its files."""

import io
import os
import pickle
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
from msgspec.structs import replace

from clustermgr.client.calls import worker
from clustermgr.client.connection import Connection
from clustermgr.client.files import Uploads
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import placeholder
from clustermgr.core.specs import Input, Submission, Transfer

Call = tuple[tuple[Any, ...], dict[str, Any]]

# Each job gets a copy of the file that holds its arguments, and each file costs a request.
ARGUMENTS_FILE_BYTES = 64 * 1024
MOST_MODULE_BYTES = 32 * 2**20
_PROTOCOL = 5


def pack(
    connection: Connection,
    base: Submission,
    folder: str,
    function: object,
    chunks: Iterable[Sequence[Call]],
) -> Submission:
    """Upload what a job for each chunk of calls needs. `base` runs the interpreter alone."""
    uploads = Uploads()
    with tempfile.TemporaryDirectory(prefix="clustermgr-calls-") as spool:
        files: list[Path] = []

        def as_input(name: str, content: bytes) -> Input:
            files.append(Path(spool, str(len(files))))
            files[-1].write_bytes(content)
            return uploads.add(str(files[-1]), f"{worker.OWN_FOLDER}/{name}")[0]

        # With files that were sent, relative paths mean those, and so the scratch folder.
        inode = None if base.transfer is Transfer.ALWAYS else os.stat(folder).st_ino
        place = (folder, inode, [os.path.abspath(entry) for entry in sys.path])
        inputs = [
            as_input("function", pickle.dumps(place, 4) + _pickled(function, "The function")),
            as_input("modules.zip", _own_modules(folder)),
            *uploads.add(worker.__file__, f"{worker.OWN_FOLDER}/worker.py"),
            Input(name=f"{worker.OWN_FOLDER}/arguments", digest=placeholder("_file")),
        ]
        items: list[list[str]] = []
        for content, offsets in _argument_files(chunks):
            digest = str(as_input("arguments", content).digest)
            items += ([digest, str(offset)] for offset in offsets)
        uploads.send(connection)
    version = ".".join(map(str, sys.version_info[:2]))
    return replace(
        base,
        command=[*base.command, f"{worker.OWN_FOLDER}/worker.py", version, placeholder("_offset")],
        name=base.name or str(getattr(function, "__name__", type(function).__name__))[:255],
        inputs=[*base.inputs, *inputs],
        variables=["_file", "_offset"],
        items=items,
        count=len(items),
        files=list({digest: None for digest, _ in items}),
        # No folder, and so no follower: only the caller takes delivery.
        folder=None,
        origin=None,
        transfer=Transfer.ALWAYS,
    )


def _pickled(value: object, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value, _PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{what} cannot travel to a node: {error}.") from error


def _argument_files(chunks: Iterable[Sequence[Call]]) -> Iterator[tuple[bytes, list[int]]]:
    content, offsets = bytearray(), list[int]()
    for chunk in chunks:
        own = _pickled(chunk, "An argument")
        if offsets and len(content) + len(own) > ARGUMENTS_FILE_BYTES:
            yield bytes(content), offsets
            content, offsets = bytearray(), []
        offsets.append(len(content))
        content += own
    if offsets:
        yield bytes(content), offsets


def _own_modules(folder: str) -> bytes:
    """cloudpickle, and the modules that the caller has imported from beside its script.

    The same modules give the same bytes, so they are uploaded once.
    """
    roots = tuple(os.path.join(os.path.abspath(root), "") for root in (folder, *sys.path[:1]))
    installed = (*sysconfig.get_paths().values(), "-packages/")
    archive, size = io.BytesIO(), 0
    with zipfile.ZipFile(archive, "w") as modules:
        for name, module in sorted(sys.modules.copy().items()):
            # Not by getattr, which makes a lazy module load.
            path = getattr(module, "__dict__", {}).get("__file__")
            if not (isinstance(path, str) and path.endswith(".py")) or name.endswith("main__"):
                continue
            is_own = path.startswith(roots) and not any(part in path for part in installed)
            if not (is_own or name.partition(".")[0] == "cloudpickle") or not os.path.isfile(path):
                continue
            if (size := size + os.path.getsize(path)) > MOST_MODULE_BYTES:
                raise BadInput(
                    f"The modules imported from {folder} are larger than "
                    f"{MOST_MODULE_BYTES // 2**20} MiB. Install them in the environment."
                )
            inner = name.replace(".", "/") + (
                "/__init__.py" if path.endswith("/__init__.py") else ".py"
            )
            for parent in map(str, Path(inner).parents[:-1]):  # which makes namespace packages
                if f"{parent}/" not in modules.NameToInfo:
                    modules.writestr(zipfile.ZipInfo(f"{parent}/"), b"")
            modules.writestr(zipfile.ZipInfo(inner), Path(path).read_bytes())
    return archive.getvalue()
