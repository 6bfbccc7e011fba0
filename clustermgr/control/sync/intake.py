"""Recording the reports and output of one sync, in one transaction."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from clustermgr.control import suspect_nodes
from clustermgr.control.sync.busy_clusters import open_free_ledger
from clustermgr.core.messages import MAX_NOTES, OutputPiece, Report, SyncRequest
from clustermgr.core.states import Ending
from clustermgr.quotas.use import Tally
from clustermgr.web import topics
from jobs import files, output
from jobs.lifecycle import reports
from jobs.lifecycle.containers import Live, live_containers
from jobs.models import StoredFile
from nodes.models import Node

# A smaller difference is the request's own travel time, and correcting for it would blur times.
CLOCK_TOLERANCE_SECONDS = 2
MAX_MESSAGE_LENGTH = 2000


class Taken(NamedTuple):
    fault: str | None = None  # why the node should be set aside
    unrecorded: Sequence[int] = ()  # containers whose job cluster is busy


def record(node: Node, request: SyncRequest) -> Taken:
    if not request.reports:
        if request.output:
            _record_output(node, request.output)
        return Taken()
    skew = timezone.now().timestamp() - request.sent_at
    skew = skew if abs(skew) > CLOCK_TOLERANCE_SECONDS else 0
    stored = _stored_results(request.reports)
    cleaned = {report.container: _cleaned(report, skew, stored) for report in request.reports}
    with open_free_ledger(cleaned) as ledger:
        tally = Tally()
        for topic in output.append(node, request.output, tally):
            ledger.announce(topic)
        every = live_containers(node, cleaned)
        live = {pk: each for pk, each in every.items() if each.cluster_id in ledger.clusters}
        reports.record(ledger, node, live, cleaned.values())
        results = [
            (result.digest, ledger.clusters[each.cluster_id].owner_id)
            for pk, each in live.items()
            for result in cleaned[pk].results
            if result.digest
        ]
        files.credit(results, tally)
        tally.save()
    suspect_nodes.review(node, [live[pk] for pk in live if cleaned[pk].ending is Ending.EXITED])
    return Taken(_fault(live, cleaned), sorted(every.keys() - live.keys()))


@transaction.atomic
def _record_output(node: Node, pieces: list[OutputPiece]) -> None:
    tally = Tally()
    topics.notify(output.append(node, pieces, tally))
    tally.save()


def _fault(live: Mapping[int, Live], sent: Mapping[int, Report]) -> str | None:
    for pk, each in live.items():
        # A job that has already failed to start elsewhere says nothing about this node.
        if sent[pk].ending is Ending.NODE_FAULT and reports.node_faults(each.job_id) <= 1:
            return f"Jobs cannot start here: {sent[pk].message or 'no cause given'}"
    return None


def _stored_results(sent: list[Report]) -> set[str | None]:
    digests = {result.digest for report in sent for result in report.results}
    if not digests:
        return set()
    return {None, *StoredFile.objects.filter(pk__in=digests).values_list("pk", flat=True)}


def _cleaned(report: Report, skew: float, stored: set[str | None]) -> Report:
    """On our clock, and storable: a report that failed here would be resent for ever."""
    if skew:
        report = replace(
            report,
            started_at=report.started_at and report.started_at + skew,
            ended_at=report.ended_at and report.ended_at + skew,
        )
    if any(result.checkpoint and result.digest not in stored for result in report.results):
        # Half of a checkpoint is none. The one before it stays.
        notes = [*report.notes, "Its checkpoint did not reach the server."]
        results = [result for result in report.results if not result.checkpoint]
        report = replace(report, results=results, notes=notes)
    if lost := [result.path for result in report.results if result.digest not in stored]:
        message = f"{lost[0]} did not reach the server"
        report = replace(report, ending=Ending.TRANSFER_FAILED, message=message, results=[])
    if report.message or report.machine or report.notes:
        report = replace(
            report,
            message=report.message[:MAX_MESSAGE_LENGTH],
            machine=report.machine[:255],
            notes=[note[:MAX_MESSAGE_LENGTH] for note in report.notes[:MAX_NOTES]],
        )
    return report
