"""Which of a scratch folder's files go to the server, by how its job ended."""

from msgspec.structs import replace

from clustermgr.agent.files.collector import NOT_MADE, Collector, quoted
from clustermgr.agent.files.harvest import Harvest
from clustermgr.agent.files.sender import Sender
from clustermgr.core.messages import Report
from clustermgr.core.specs import ReturnOutputs
from clustermgr.core.states import Ending


def collect(harvest: Harvest, report: Report, sender: Sender) -> None:
    """Upload what should go home or to the next attempt, and list it in the report."""
    if report.started_at is None or report.ending is Ending.LOST:
        return
    has_saved = harvest.checkpoint_exit_code is not None and (
        report.exit_code == harvest.checkpoint_exit_code
    )
    stopped = report.ending is Ending.STOPPED
    keeps_outputs = stopped and harvest.when is ReturnOutputs.ON_EXIT_OR_EVICT
    _collect_results(harvest, report, sender, goes_on=stopped or has_saved)
    if report.ending is Ending.OUT_OF_DISK:
        return
    if harvest.checkpoint_exit_code is not None:
        if has_saved or keeps_outputs:
            _collect_checkpoint(harvest, report, sender, promised=has_saved)
    elif harvest.checkpoint:  # even after success: the job may have asked to be requeued
        _collect_checkpoint(harvest, report, sender, promised=False)


def _collect_results(harvest: Harvest, report: Report, sender: Sender, *, goes_on: bool) -> None:
    succeeded = report.ending is Ending.EXITED and report.exit_code == harvest.success_exit_code
    collector = Collector(harvest, sender, in_place=goes_on)
    if not goes_on or harvest.streams_if_stopped:
        collector.take_streams()
    if goes_on:
        wanted = harvest.when is ReturnOutputs.ON_EXIT_OR_EVICT and report.ending is Ending.STOPPED
    else:
        wanted = succeeded or harvest.when is not ReturnOutputs.ON_SUCCESS
    if wanted and report.ending is not Ending.OUT_OF_DISK:  # they are what is too large
        collector.take_outputs()
    collector.finish()
    report.results = list(collector.results.values())
    report.notes = [*report.notes, *collector.notes]
    problems = [
        f"output {quoted(name)} cannot be returned: {why}" for name, why in collector.failed
    ]
    # A job that failed is expected to lack outputs, and its own failure says more.
    if problems and succeeded:
        report.ending, report.message = Ending.TRANSFER_FAILED, f"the {problems[0]}"
    elif unexpected := [text for text in problems if not text.endswith(NOT_MADE)]:
        report.notes.append(f"The {unexpected[0].rstrip('.')}.")


def _collect_checkpoint(
    harvest: Harvest, report: Report, sender: Sender, *, promised: bool
) -> None:
    """All of it or none, so that the server's last one stands until a whole one replaces it."""
    collector = Collector(harvest, sender, in_place=True)
    if harvest.checkpoint_exit_code is not None:
        collector.take_outputs()  # HTCondor would start it again beside them
    failed = [(name, why) for name, why in collector.failed if why != NOT_MADE]
    collector.failed.clear()
    collector.take_checkpoint()
    collector.finish()
    failed += [(name, why) for name, why in collector.failed if promised or why != NOT_MADE]
    if not failed:
        report.results += [replace(file, checkpoint=True) for file in collector.oldest_first()]
        return
    name, why = failed[0]
    problem = f"checkpoint cannot be saved because of {quoted(name)}: {why.rstrip('.')}"
    if promised and report.ending is Ending.EXITED:  # or it would do the same work for ever
        report.ending, report.message = Ending.TRANSFER_FAILED, f"its {problem}"
    else:
        report.notes.append(f"Its {problem}. Any earlier checkpoint stands.")
