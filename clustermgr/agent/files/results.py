"""Which of a scratch folder's files go to the server, by how its job ended."""

from clustermgr.agent.files.collector import NOT_MADE, Collector, Upload, quoted
from clustermgr.agent.files.harvest import Harvest
from clustermgr.core.messages import Report
from clustermgr.core.specs import ReturnOutputs
from clustermgr.core.states import Ending


def collect(harvest: Harvest, report: Report, upload: Upload) -> None:
    """Upload what should go home, and list it in the report."""
    evicted = report.ending is Ending.STOPPED
    succeeded = report.ending is Ending.EXITED and report.exit_code == harvest.success_exit_code
    if report.started_at is None or report.ending is Ending.LOST:
        return
    collector = Collector(harvest, upload, as_checkpoint=evicted)
    if not evicted or harvest.streams_if_stopped:
        collector.take_streams()
    if evicted:
        wanted = harvest.when is ReturnOutputs.ON_EXIT_OR_EVICT
    else:
        wanted = succeeded or harvest.when is not ReturnOutputs.ON_SUCCESS
    if wanted:
        collector.take_outputs()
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
