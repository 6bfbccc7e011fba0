"""From queue statements to submissions, with the warnings that go with them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from clustermgr.client.collisions import shared_files
from clustermgr.client.files import ProgressBar, no_progress_bar
from clustermgr.client.submit_file import (
    environment,
    keys,
    long_jobs,
    program,
    quoting,
    requests,
    transfers,
    values,
)
from clustermgr.client.submit_file.columns import Each, across, refuse_late_marks
from clustermgr.client.submit_file.context import CLUSTER, Context, Place, at
from clustermgr.client.submit_file.items import Queue, check_size
from clustermgr.client.submit_file.macros import Macro, Scope, Table
from clustermgr.client.submit_file.packing import Packer
from clustermgr.client.submit_file.settings import Settings
from clustermgr.core.placeholders import placeholder
from clustermgr.core.specs import MAX_JOBS, Submission

if TYPE_CHECKING:
    from clustermgr.client.connection import Connection


class AsWritten(NamedTuple):
    """What a dry run shows of one queue statement, and a spec does not keep."""

    size: int
    fields: dict[str, Any]


@dataclass
class Expansion:
    context: Context
    submissions: list[Submission] = field(default_factory=list)
    as_written: list[AsWritten] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        return list(self.context.warnings.values())

    def prepare(self, connection: "Connection", progress: ProgressBar = no_progress_bar) -> None:
        """Do what must come before submitting: upload inputs, and make the folders for output."""
        uploads = self.context.uploads
        if uploads.awaited_notice():
            connection.require_current("Sending a file that does not exist yet")
        uploads.send(connection, progress)
        for submission in self.submissions:
            if submission.sources:
                submission.sources_age_seconds = uploads.age_seconds
        for folder in self.context.folders_to_make:
            os.makedirs(folder, exist_ok=True)


def expand(table: Table, queues: Iterable[Queue], *, one_cluster: bool) -> Expansion:
    """`queues` may change the table between statements.

    As in HTCondor, another executable starts another job cluster, unless `one_cluster` is set.
    """
    context = table.context
    expansion, packers, executable = Expansion(context), [Packer()], None
    for queue in queues:
        if not queue.size:
            context.warn(queue.place, "this queue statement makes no jobs.")
            continue
        assigned = table["executable"].text if "executable" in table else None
        if packers[-1].size and assigned != executable and not one_cluster:
            packers.append(Packer())
            context.cluster_number += 1
        executable, packer = assigned, packers[-1]
        with at(queue.place):
            check_size(packer.size + queue.size)
            settings = Settings(Scope(table, queue, packer.size))
            settings.warn_of_variables_that_are_keys()
            own_fields = _read_cluster(settings)
            context.uploads.follows_parents = bool(
                {"after", "after_any"} & {*own_fields, *packer.own_fields}
            )
            fields, as_written = _read_jobs(settings)
            packer.own_fields = own_fields | packer.own_fields
            if own_fields.items() - packer.own_fields.items():
                text = "a job cluster has one name and one limit, so the first ones count."
                context.warn(queue.place, text)
            packer.add(settings.scope, fields)
        expansion.as_written.append(AsWritten(queue.size, as_written))
    with at(Place(context.source)):
        expansion.submissions = [
            packer.submission(context.cluster_ids.get(number))
            for number, packer in enumerate(packers, 1)
            if packer.size
        ]
    for submission in expansion.submissions:
        for text in shared_files(submission):
            context.warn(Place(context.source), text)
    if notice := context.uploads.awaited_notice():
        context.warn(Place(context.source), notice)
    if expansion.submissions:
        _warn_of_unused(table)
    return expansion


def _read_jobs(settings: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    spent_on = settings.context.spent_on
    image, nodes = program.read_universe(settings)
    found, arguments = program.read_command(settings, image)
    attributes = requests.read_attributes(settings)
    timing = long_jobs.read(settings)  # first, as a schedule takes the place of a policy
    policy, max_retries = requests.read_policy(settings)
    files = transfers.read_files(settings, found, image)
    if "transfer_executable" in settings:
        found = program.among_inputs(settings, found, files.get("inputs", []))
    fields = {
        "command": across(lambda own, rest: spent_on([own.path, *rest]), found, arguments),
        **environment.read(settings),
        "nodes": nodes,
        "attributes": attributes,
        **files,
        **requests.read_resources(settings, attributes),
        **policy,
        **timing,
    }
    _warn_of_wishes(settings)
    if not settings.context.uploads.dry_run:
        return fields, {}
    return fields, {
        "executable": across(lambda own: own.written, found),
        "initialdir": settings.read("initialdir", default="."),
        "transfer_input_files": settings.read("transfer_input_files", quoting.split_list, []),
        "max_retries": max_retries,
    }


def _cluster_ids(text: str) -> tuple[int, ...]:
    return tuple(map(values.integer(1, 10**18 - 1), text.replace(",", " ").split()))


def _read_cluster(settings: Settings) -> dict[str, Any]:
    name = settings.columns.per_job(settings.text("batch_name"))
    fields = {
        "name": across(lambda text: text.replace(CLUSTER, placeholder("cluster")), name),
        "max_running": settings.read("max_materialize", values.integer(1, MAX_JOBS)),
        "after": settings.read("clustermgr_after", _cluster_ids),
        "after_any": settings.read("clustermgr_after_any", _cluster_ids),
    }
    fields = {key: value[0] if type(value) is Each else value for key, value in fields.items()}
    with settings.about("batch_name"):
        fields["name"] = values.unquoted(refuse_late_marks(fields["name"]))[:255]
    given = {key: value for key, value in fields.items() if value}
    return given | long_jobs.read_notification(settings)


def _warn_of_wishes(settings: Settings) -> None:
    """These keys are honoured only in the value that asks for nothing."""
    for key in ("stream_output", "stream_error"):
        if settings.read(key, values.switch):
            advice = "a file in a scratch folder arrives at the end; `clustermgr logs -f` is live"
            settings.warn(key, f"{key} is not honoured: {advice}.")


def _warn_of_unused(table: Table) -> None:
    for name, macro in table.items():
        asks_nothing = not macro.text or (name[:8], macro.text.lower()) == ("request_", "undefined")
        if name not in table.used and not asks_nothing and not table.context.warned_enough:
            table.context.warn(macro.place, _why_unused(name, macro), about=name)


def _why_unused(name: str, macro: Macro) -> str:
    if name in keys.NOT_HONOURED:
        advice = keys.NOT_HONOURED[name]
        return f"{macro.name} is not honoured{': ' if advice else ''}{advice}."
    if name in keys.KEY_OF:
        return f"{macro.name} has no effect on these jobs."
    if name.startswith("my."):
        return f"{macro.name} is kept with the jobs, but nothing here acts on it."
    hint = keys.suggestion(name)
    if name.startswith("request_") and not hint:
        return f"{macro.name} is not honoured: nodes offer only CPUs, memory, disk and GPUs."
    return f"{macro.name} is not a key, and no $({macro.name}) uses it.{hint}"
