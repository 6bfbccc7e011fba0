"""Recording the reports and output of one sync, in one transaction."""

from django.utils import timezone
from msgspec.structs import replace

from clustermgr.core.messages import MAX_NOTES, Report, SyncRequest
from clustermgr.core.states import Ending
from jobs import output
from jobs.lifecycle import reports
from jobs.lifecycle.ledger import open_ledger
from jobs.models import StoredFile
from nodes.models import Node

# A smaller difference is the request's own travel time, and correcting for it would blur times.
CLOCK_TOLERANCE_SECONDS = 2
MAX_MESSAGE_LENGTH = 2000


def record(node: Node, request: SyncRequest) -> str | None:
    """Return the cause, if the node has just failed to start a job through its own fault."""
    ids = {report.container for report in request.reports}
    ids.update(piece.container for piece in request.output)
    if not ids:
        return None
    skew = timezone.now().timestamp() - request.sent_at
    skew = skew if abs(skew) > CLOCK_TOLERANCE_SECONDS else 0
    stored = _stored_results(request.reports)
    cleaned = [_cleaned(report, skew, stored) for report in request.reports]
    with open_ledger(reports.clusters_of(ids)) as ledger:
        live = reports.live_containers(node, ids)
        output.append(ledger, live, request.output)
        reports.record(ledger, node, live, cleaned)
    # A job that has already failed to start elsewhere says nothing about this node.
    faults = (
        report
        for report in cleaned
        if report.ending is Ending.NODE_FAULT
        and report.container in live
        and reports.node_faults(live[report.container].job_id) <= 1
    )
    return next((report.message or "no cause given" for report in faults), None)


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
