"""Putting a job's files in their places, and nowhere else. Their names come from a node."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import msgspec

from clustermgr.client.connection import Connection
from clustermgr.core.bundles import MOST_ASKED, SMALL_BYTES, Bundle
from clustermgr.core.errors import NotFound
from clustermgr.core.specs import JobSpec

Result = Mapping[str, Any]  # a row of job-clusters/ID/results/
PAGE_SIZE = 1000


class Undeliverable(Exception):
    """One file cannot be put in its place. The others still can."""


def listing(connection: Connection, cluster_id: int, after: int = 0) -> Iterator[Result]:
    while True:
        path = f"job-clusters/{cluster_id}/results/"
        page = connection.get(path, after=after, page_size=PAGE_SIZE)["results"]
        yield from page
        if len(page) < PAGE_SIZE:
            return
        after = page[-1]["id"]


def in_batches(connection: Connection, results: Iterable[Result]) -> Iterator[list[Result]]:
    """A few at a time, the small ones with their `content`."""
    remaining = iter(results)
    while batch := list(islice(remaining, MOST_ASKED)):
        small = {each["digest"] for each in batch if each["digest"] and each["size"] <= SMALL_BYTES}
        if len(small) > 1 and not connection.is_outdated:
            answer = connection.get("files/small/", digests=",".join(small))
            contents = {file.digest: file.content for file in msgspec.convert(answer, Bundle).files}
            batch = [{**each, "content": contents.get(each["digest"])} for each in batch]
        yield batch


def confirm(connection: Connection, cluster: Mapping[str, Any], problems: list[str]) -> None:
    """Tell the server, for the sake of dependents, whether a job cluster's files so far are home.

    `cluster` must have been read before its results were listed.
    """
    if cluster.get("has_results"):  # an older server does not say, and waits for no word
        word = {"last_event": cluster["last_event"], "problem": "".join(problems[:1])[:1000]}
        connection.post(f"job-clusters/{cluster['id']}/delivered/", word)


def is_contained(path: str) -> bool:
    return not os.path.isabs(path) and ".." not in path.split("/") and "\0" not in path


def inside(folder: str, path: str) -> str:
    """The place of a relative path in a folder. A link at its end is replaced, not followed."""
    if not is_contained(path):
        raise Undeliverable("it lies outside the job's folder, and the job does not name it")
    folder = os.path.realpath(folder)
    parent, name = os.path.split(os.path.normpath(os.path.join(folder, path)))
    target = os.path.join(os.path.realpath(parent), name)
    if os.path.commonpath((folder, target)) != folder:
        raise Undeliverable(
            "a link leads from there out of the job's folder; "
            "to allow that, name the file in transfer_output_remaps"
        )
    return target


def destination(path: str, spec_of_rank: Callable[[int], JobSpec]) -> str:
    """A path that the spec names is the user's choice, wherever it leads. No other may leave."""
    spec = spec_of_rank(0)
    folder = spec.folder or ""
    if not os.path.isdir(folder):
        raise Undeliverable(f"the job's folder {folder} is gone")
    for rank in range(spec.nodes):
        own = spec_of_rank(rank) if rank else spec
        streams = [name for name in (own.stdout, own.stderr) if name]
        if rank:  # a node adds its rank to a name that the nodes would share
            streams += [f"{name}.{rank}" for name in streams]
        if path in (*streams, *own.output_remaps.values()):
            return os.path.realpath(os.path.join(folder, path))
        for named in own.output_remaps.values():
            if PurePosixPath(path).is_relative_to(named):  # a folder was remapped
                rest = PurePosixPath(path).relative_to(named)
                return inside(os.path.join(folder, named), str(rest))
    target = inside(folder, path)
    if spec.log and target == os.path.realpath(os.path.join(folder, spec.log)):
        raise Undeliverable("it would replace the event log")
    return target


def download(
    connection: Connection, result: Result, target: str, start: Iterable[bytes] = ()
) -> None:
    """The file appears whole or not at all, with `start` before its own content."""
    try:
        if result["digest"] is None:
            os.makedirs(target, exist_ok=True)
        elif os.path.isfile(target) or os.path.islink(target) or not os.path.exists(target):
            _replace(connection, result, target, start)
        elif target != os.devnull:
            raise Undeliverable("something other than a file is in its place")
    except OSError as error:
        raise Undeliverable(f"{error.strerror}: {error.filename or target}") from None
    except NotFound:
        raise Undeliverable("the server no longer has it") from None


def content_of(connection: Connection, result: Result) -> Iterator[bytes]:
    if (content := result.get("content")) is not None:
        yield content
        return
    with connection.stream("GET", f"files/{result['digest']}/") as (_, chunks):
        yield from chunks


def _replace(connection: Connection, result: Result, target: str, start: Iterable[bytes]) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    part = os.path.join(os.path.dirname(target), f".clustermgr-{result['id']}.part")
    mode = 0o777 if result["executable"] else 0o666
    content = hashlib.sha256()
    with suppress(FileNotFoundError):
        os.unlink(part)  # left by a process that was killed
    try:
        with open(part, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            file.writelines(start)
            for chunk in content_of(connection, result):
                content.update(chunk)
                file.write(chunk)
        if content.hexdigest() != result["digest"]:
            raise Undeliverable("the server's copy is damaged")
        os.replace(part, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(part)


def problem(cluster_id: int, result: Result, cause: Undeliverable) -> str:
    return f"{result['path']} of job {cluster_id}.{result['index']} was not saved: {cause}."
