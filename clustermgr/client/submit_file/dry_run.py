"""The jobs of an expansion one by one, as the nodes would get them."""

import os
from collections.abc import Iterator
from typing import Any

from clustermgr.client.submit_file.columns import Each
from clustermgr.client.submit_file.expansion import Expansion
from clustermgr.core.specs import JobSpec, Submission, changed, filled


def specs_of(submission: Submission, cluster: int) -> Iterator[JobSpec]:
    shared, changes = submission.shared, iter(submission.changes)
    change = next(changes, None)
    for index in range(submission.size):
        if change and index > change.last:
            change = next(changes, None)
        spec = changed(shared, change.fields) if change and index >= change.first else shared
        row = submission.items[index] if submission.items else []
        values = {"_node": "0", **dict(zip(submission.variables, row, strict=True))}
        yield filled(spec, cluster=cluster, index=index, values=values)


def _as_written(expansion: Expansion) -> Iterator[dict[str, Any]]:
    for size, fields in expansion.as_written:
        for job in range(size):
            yield {name: own[job] if type(own) is Each else own for name, own in fields.items()}


def _tidy(path: str | None) -> str | None:
    return os.path.normpath(path) if path else None


def jobs(expansion: Expansion) -> Iterator[dict[str, Any]]:
    """The form that `submit --dry-run --json` prints. Job clusters are numbered from 1."""
    as_written = _as_written(expansion)
    for cluster, submission in enumerate(expansion.submissions, 1):
        for index, spec in enumerate(specs_of(submission, cluster)):
            written = next(as_written)
            yield {
                "cluster": cluster,
                "proc": index,
                "executable": _tidy(written["executable"]),
                "args": spec.command[1:],
                "env": spec.env,
                "input": _tidy(spec.stdin),
                "output": _tidy(spec.stdout),
                "error": _tidy(spec.stderr),
                "log": _tidy(spec.log),
                "initialdir": _tidy(written["initialdir"]),
                "cpus": spec.cpus,
                "gpus": spec.gpus,
                "memory_mb": spec.memory_mib,
                "disk_mb": spec.disk_mib,
                "nodes": spec.nodes,
                "time_limit_seconds": spec.time_limit_seconds,
                "priority": spec.priority or 0,
                "hold": spec.hold,
                "max_retries": written["max_retries"],
                "image": spec.image,
                "requirements": spec.requirements,
                "transfer": spec.transfer,
                "transfer_input_files": written["transfer_input_files"],
                "transfer_output_files": spec.outputs,
                "transfer_output_remaps": spec.output_remaps,
            }
