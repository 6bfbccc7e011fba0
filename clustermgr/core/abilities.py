"""What an agent and its keeper can do beyond 1.0.0, and which parts of a spec call for it.

An agent refuses a spec with a field that it does not know. So each field added since 1.0.0 belongs
to an ability here, and is sent only to the nodes that have it.
"""

from collections.abc import Callable, Collection
from enum import StrEnum
from typing import NamedTuple

from clustermgr.core.specs import DEFAULT_SPEC, JobSpec, Transfer


class Ability(StrEnum):
    CHECKPOINTS = "checkpoints"
    DISK_LIMIT = "disk_limit"
    GPU_SHARES = "gpu_shares"
    INTERACTIVE = "interactive"
    LATE_EXECUTABLE = "late_executable"
    LITERAL_TEXT = "literal_text"
    OUTPUT_MODE = "output_mode"
    PROCESS_SETTINGS = "process_settings"
    RETURN_FOLDERS = "return_folders"
    SAMPLES = "samples"
    SENT_STDIN = "sent_stdin"
    SIGNAL_PER_STOP = "signal_per_stop"
    STOP_SIGNALS = "stop_signals"
    TUNNELS = "tunnels"
    WARNING_SIGNAL = "warning_signal"


class Terms(NamedTuple):
    deed: str  # completes "This node cannot ..."
    fields: tuple[str, ...]  # of JobSpec
    # If not, it is a wish: an older node runs the job as it always did, and the owner is warned.
    required: bool
    since: str = "1.1"
    when: Callable[[JobSpec], bool] | None = None  # for a new use of old fields
    on_pool: bool = True  # if not, no upgrade gives it to an HTCondor pool


def _reads_an_upload_in_place(spec: JobSpec) -> bool:
    return bool(spec.stdin_input) and not spec.stdin and spec.transfer is not Transfer.ALWAYS


def _picks_its_executable_late(spec: JobSpec) -> bool:
    return "$$(" in (spec.executable_input or "") and not spec.literal


TERMS = {
    Ability.CHECKPOINTS: Terms(
        "keep a checkpoint between attempts",
        ("checkpoint", "checkpoint_exit_code"),
        required=True,
        on_pool=False,
    ),
    Ability.DISK_LIMIT: Terms(
        "hold a scratch folder to the size that its job asked for",
        (),
        required=False,
        when=lambda spec: bool(spec.disk_mib) and spec.transfer is not Transfer.NEVER,
    ),
    Ability.GPU_SHARES: Terms(
        "share a GPU between jobs", ("gpu_share_mib",), required=True, on_pool=False
    ),
    Ability.INTERACTIVE: Terms(
        "run shells and notebooks",
        ("interactive", "idle_seconds", "at_home"),
        required=True,
        on_pool=False,
    ),
    Ability.LATE_EXECUTABLE: Terms(
        "choose among sent executables with $$()",
        (),
        required=True,
        when=_picks_its_executable_late,
        on_pool=False,
    ),
    Ability.LITERAL_TEXT: Terms("leave $$( in a job's text as it is", ("literal",), required=True),
    Ability.OUTPUT_MODE: Terms(
        "keep what earlier attempts wrote to --output", ("output_mode",), required=False
    ),
    Ability.PROCESS_SETTINGS: Terms(
        "give jobs the submitter's umask and ulimits", ("umask", "limits"), required=False
    ),
    Ability.RETURN_FOLDERS: Terms("bring back new subfolders", ("return_folders",), required=False),
    Ability.SAMPLES: Terms("measure what jobs use over time", (), required=False, on_pool=False),
    Ability.SENT_STDIN: Terms(
        "give a job the input that was piped to `run`",
        (),
        required=True,
        when=_reads_an_upload_in_place,
    ),
    Ability.SIGNAL_PER_STOP: Terms(
        "give `rm` and `hold` signals of their own",
        ("remove_signal", "hold_signal"),
        required=False,
        on_pool=False,
    ),
    Ability.STOP_SIGNALS: Terms(
        "stop a job with a signal of its choice", ("stop_signal",), required=False
    ),
    Ability.TUNNELS: Terms(
        "let people into its jobs with `exec`, `forward` or ssh", (), required=False, on_pool=False
    ),
    Ability.WARNING_SIGNAL: Terms(
        "warn a job before it is stopped",
        ("warning_signal", "warning_seconds", "warn_first_only"),
        required=True,
        on_pool=False,
    ),
}


# Of JobSpec: those that only the server acts on, and that no agent is sent.
SERVER_FIELDS = (
    "begin_at",
    "begin_window_seconds",
    "gpu_model",
    "preemptible",
    "retry_memory_factor",
    "requeue_on_timeout",
    "uses",
)


def used_by(spec: JobSpec) -> list[Ability]:
    return [
        ability
        for ability, terms in TERMS.items()
        if any(getattr(spec, name) != getattr(DEFAULT_SPEC, name) for name in terms.fields)
        or (terms.when and terms.when(spec))
    ]


def required_by(spec: JobSpec) -> tuple[str, ...]:
    return tuple(sorted(ability.value for ability in used_by(spec) if TERMS[ability].required))


def missing_from(abilities: Collection[str]) -> list[Ability]:
    """A node may also list abilities that are newer than this code."""
    return [ability for ability in TERMS if ability not in abilities]


def unknown_fields(abilities: Collection[str]) -> list[str]:
    """The fields of a spec that a node with only these abilities must not be sent."""
    missing = (name for ability in missing_from(abilities) for name in TERMS[ability].fields)
    return [*SERVER_FIELDS, *missing]


def deeds(abilities: Collection[str]) -> str:
    """Completes "This node cannot ..."."""
    return ", or ".join(TERMS[Ability(ability)].deed for ability in abilities)
