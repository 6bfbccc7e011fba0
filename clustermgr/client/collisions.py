"""Files that several jobs of one submission would write, each over the other's."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import repeat

from clustermgr.core.placeholders import fill
from clustermgr.core.specs import JobSpec, Submission, Transfer, changed

_PATH_FIELDS = ("folder", "stdout", "stderr", "outputs", "output_remaps", "transfer")
_MOST_WARNINGS = 3
_UNKNOWN_ID = -(10**18)


def shared_files(submission: Submission) -> list[str]:
    """A warning for each of the first few."""
    if submission.size == 1:
        return []
    writers: dict[str, int] = {}
    warnings: dict[str, str] = {}
    for jobs, spec in _runs(submission):
        for template in _written(spec):
            for job, path in zip(jobs, _paths(template, jobs, submission), strict=False):
                if (first := writers.setdefault(path, job)) != job:
                    warnings.setdefault(path, _warning(path, *sorted((first, job))))
                    break
        if len(warnings) >= _MOST_WARNINGS:
            break
    return list(warnings.values())[:_MOST_WARNINGS]


def _warning(path: str, first: int, second: int) -> str:
    shown = path.replace(str(_UNKNOWN_ID), "ID")
    return (
        f"jobs {first} and {second} both write {shown}, so one overwrites the other. "
        "Put the job's number in its name."
    )


def _runs(submission: Submission) -> Iterator[tuple[range, JobSpec]]:
    """Stretches of jobs whose paths differ only in their placeholders."""
    shared, start = submission.shared, 0
    for change in submission.changes:
        if own := {name: change.fields[name] for name in _PATH_FIELDS if name in change.fields}:
            if start < change.first:
                yield range(start, change.first), shared
            start = change.last + 1
            yield range(change.first, start), changed(shared, own)
    yield range(start, submission.size), shared


def _written(spec: JobSpec) -> list[str]:
    paths = [spec.stdout, spec.stderr]
    if spec.transfer is not Transfer.NEVER:
        paths += spec.output_remaps.values()
        for name in spec.outputs or ():
            is_remapped = {name, os.path.basename(name)} & spec.output_remaps.keys()
            # A name with no extension may be a folder, to which each job adds files of its own.
            if os.path.splitext(name)[1] and not is_remapped:
                paths.append(name if spec.preserve_relative_paths else os.path.basename(name))
    whole = (os.path.normpath(os.path.join(spec.folder or "", path)) for path in paths if path)
    return [path for path in dict.fromkeys(whole) if not path.startswith("/dev/")]


def _paths(template: str, jobs: range, submission: Submission) -> Iterable[str]:
    """Each job's path, or none if the job's number in it keeps them apart."""
    slots = {name: f"\0{column}\0" for column, name in enumerate(submission.variables)}
    texts = [fill(template, cluster=_UNKNOWN_ID, index=index, values=slots) for index in (0, 1)]
    if texts[0] != texts[1]:
        return ()
    if "\0" not in texts[0]:
        return repeat(texts[0])
    # One format for all, as there may be a million.
    form = re.sub("\0([0-9]+)\0", r"{\1}", texts[0].replace("{", "{{").replace("}", "}}"))
    return (form.format(*submission.items[job]) for job in jobs)
