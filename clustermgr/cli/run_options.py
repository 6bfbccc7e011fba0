"""The options that describe jobs to run."""

import click

from clustermgr.cli.completion import complete_label, complete_node, complete_queue
from clustermgr.cli.options import (
    ASSIGNMENT,
    COUNT,
    NUMBER,
    SIZE,
    WHOLE_SECONDS,
    Parsed,
    list_option,
    together,
    words_option,
)
from clustermgr.cli.selection import JOB_RANGES
from clustermgr.cli.sweeps import parse_each, parse_range
from clustermgr.client.running.terms import OCCASIONS, growth_terms, warning_terms
from clustermgr.core.counts import parse_uses
from clustermgr.core.specs import DEFAULT_SPEC


def _parse_begin(text: str) -> int:
    from clustermgr.core.times import parse_begin  # late: it loads the time zones

    return parse_begin(text)


_USES = Parsed("uses", parse_uses)

sweep_options = together(
    click.option("--array", type=COUNT, help="Run N jobs; {index} counts from 0."),
    click.option(
        "--each",
        type=Parsed("name=a,b", parse_each),
        multiple=True,
        help="Run a job per value, as {NAME}. Several are crossed.",
    ),
    click.option(
        "--range",
        "ranges",
        type=Parsed("name=1..5", parse_range),
        multiple=True,
        help="Run a job per number, as {NAME}. 0..100..10 has a step.",
    ),
    click.option(
        "--each-line",
        type=click.Path(allow_dash=True),
        metavar="FILE",
        help="Run a job per line, as {line}. - reads stdin.",
    ),
    click.option(
        "--each-row",
        type=click.Path(allow_dash=True),
        metavar="FILE",
        help="Run a job per row of a CSV file, as {COLUMN}.",
    ),
    click.option("--max-running", type=COUNT, help="Run at most N jobs at a time."),
)

needs_options = together(
    click.option(
        "--cpus", type=COUNT, help=f"CPUs for each job. The default is {DEFAULT_SPEC.cpus}."
    ),
    click.option("--memory", "memory_mib", type=SIZE, help="Memory for each job, such as 4G."),
    click.option("--disk", "disk_mib", type=SIZE, help="The most that a scratch folder may hold."),
    click.option("--gpus", type=NUMBER, help="GPUs for each job."),
    click.option(
        "--gpu-memory", "gpu_memory_mib", type=SIZE, help="The least that a GPU must have."
    ),
    click.option(
        "--gpu-share",
        "gpu_share_mib",
        type=SIZE,
        help="So much of one GPU's memory, beside other such jobs.",
    ),
    click.option("--gpu-model", metavar="TEXT", help="Part of the GPUs' name, such as A100."),
    click.option(
        "--uses",
        metavar="NAME[=N]",
        multiple=True,
        callback=lambda ctx, param, texts: _USES.convert(",".join(texts), param, ctx),
        help="Take one, or N, of a shared limit such as a licence.",
    ),
    click.option("--nodes", type=COUNT, help="Start N copies of each job together."),
    click.option(
        "--time",
        "time_limit_seconds",
        type=WHOLE_SECONDS,
        help="Stop a job after this long, such as 2h.",
    ),
    click.option(
        "--grace",
        "grace_seconds",
        type=WHOLE_SECONDS,
        help=f"Time from SIGTERM to SIGKILL. The default is {DEFAULT_SPEC.grace_seconds}s.",
    ),
    click.option(
        "--queue", metavar="QUEUE", shell_complete=complete_queue, help="The queue to wait in."
    ),
    click.option(
        "--label",
        metavar="LABEL",
        shell_complete=complete_label,
        help="Run on nodes with this label.",
    ),
    click.option(
        "--on", "host", metavar="HOST", shell_complete=complete_node, help="Run on this node."
    ),
    click.option("--priority", type=int, metavar="N", help="Higher goes first in its queue."),
)

surroundings_options = together(
    click.option("--name", metavar="TEXT", help="What listings call it."),
    click.option("--env", type=ASSIGNMENT, multiple=True, help="Set a variable for the jobs."),
    click.option("--image", metavar="IMAGE", help="Run inside this image, through Apptainer."),
    click.option(
        "--send",
        type=click.Path(),
        multiple=True,
        help="Copy this to a scratch folder, run there and bring new files back.",
    ),
    click.option("--snapshot", is_flag=True, help="Run a copy of this folder's source files."),
)

stream_options = together(
    click.option(
        "--stdin",
        type=click.Path(allow_dash=True, readable=False),
        metavar="FILE",
        help="What the jobs read. - is this command's own input.",
    ),
    click.option("--output", "stdout", type=click.Path(), help="Also write stdout to this file."),
    click.option("--error", "stderr", type=click.Path(), help="Also write stderr to this file."),
)


parents_options = together(
    list_option("--after", type=JOB_RANGES, help="Start when these jobs have succeeded."),
    list_option(
        "--after-any", type=JOB_RANGES, help="Start when these jobs have ended in any way."
    ),
    list_option(
        "--after-each", type=JOB_RANGES, help="Start job N when job N of these has succeeded."
    ),
    list_option("--after-failure", type=JOB_RANGES, help="Start only if one of these jobs fails."),
)

rerun_options = together(
    click.option("--retries", type=NUMBER, help="Run a job that fails up to N more times."),
    click.option(
        "--preemptible", is_flag=True, help="Run on idle room, beyond your caps, and give way."
    ),
    click.option("--no-requeue", is_flag=True, help="Do not start again if the node is lost."),
    click.option(
        "--requeue-on-timeout",
        type=NUMBER,
        help="Run a job that reaches --time again, up to N times.",
    ),
    click.option(
        "--begin",
        "begin_at",
        type=Parsed("time", _parse_begin),
        help="Start no earlier: 22:00, a date, or +2h.",
    ),
    click.option("--hold", is_flag=True, help="Submit held, until `clustermgr release`."),
)

saving_options = together(
    click.option(
        "--retry-memory",
        "growth",
        type=Parsed("2x|size", growth_terms),
        help="Run a job that runs out of memory again, with this much.",
    ),
    click.option(
        "--signal",
        "warning",
        type=Parsed("name@duration", warning_terms),
        help="Send this so long before a job is stopped, such as USR1@120s.",
    ),
    click.option(
        "--checkpoint",
        type=click.Path(),
        multiple=True,
        help="Keep this from one attempt's scratch folder for the next.",
    ),
)

notify_option = words_option(
    "--notify",
    choices=OCCASIONS,
    help="Tell you once: at the start, the first fail or hold, or the end.",
)

reporting_options = together(
    click.option("--terse", is_flag=True, help="Print only the job cluster's id."),
    click.option("--wait", is_flag=True, help="Wait, and show the output or the progress."),
)

# What fits one interactive job.
one_job_options = together(needs_options, surroundings_options, parents_options, notify_option)
