"""What an ended attempt means for its job. Nothing here touches the database or the clock."""

import math
import signal
from collections.abc import Callable, Sequence
from typing import NamedTuple

from clustermgr.core.expressions import Ad, as_text, parse
from clustermgr.core.specs import JobSpec, Policy
from clustermgr.core.states import Ending
from clustermgr.core.units import format_duration, format_size
from jobs.lifecycle.stages import HoldCode, Stage
from jobs.models import Stop

# An on_exit_remove that never comes true would otherwise run its job for ever.
MAX_ATTEMPTS_BY_POLICY = 1000
# After a few quick runs in a row, the pause before the next doubles, up to the longest.
QUICK_SECONDS = 10
PROMPT_RERUNS = 3
LONGEST_PAUSE_SECONDS = 300
LONGEST_PAUSE_IF_ASKED = 2  # a job that checkpoints or requeues itself is getting somewhere
# After so many, the cause is likelier to be the job, such as an input larger than any disk.
MAX_NODE_FAULTS = 5
NOT_THE_JOBS_FAULT = frozenset(
    {Ending.STOPPED, Ending.LOST, Ending.EVICTED, Ending.NODE_FAULT, Ending.NEVER_STARTED}
)
_NO_POLICY = Policy()
_SIGNAL_NAMES = {int(number): number.name for number in signal.Signals}


class Exit(NamedTuple):
    """How one container ended."""

    ending: Ending
    exit_code: int | None = None
    signal: int | None = None
    peak_memory_mib: int = 0
    message: str = ""
    peak_gpu_memory_mib: int = 0

    def succeeded(self, spec: JobSpec) -> bool:
        return self.ending is Ending.EXITED and self.exit_code == spec.success_exit_code

    def has_checkpointed(self, spec: JobSpec) -> bool:
        return self.exit_code is not None and self.exit_code == spec.checkpoint_exit_code


class StopRequest(NamedTuple):
    why: int
    reason: str
    hold_code: int | None
    hold_subcode: int
    requeued: bool = False


class Run(NamedTuple):
    """An ended attempt, and what the verdict needs to know of its job."""

    spec: JobSpec
    exit: Exit
    stop: StopRequest
    number: int
    retries_used: int
    ad: Callable[[], Ad]  # made only for a job that has a policy
    node_faults: Callable[[], int]  # among its earlier attempts
    now: float
    seconds: float | None  # None: it never started
    timeouts_used: int
    quick_runs: Callable[[], int]  # in a row, just before this one


class Verdict(NamedTuple):
    stage: Stage
    diagnostics: str
    uses_retry: bool = False
    hold_code: int | None = None
    hold_subcode: int = 0
    memory_mib: int | None = None  # run again with this much
    uses_timeout: bool = False
    longest_pause: int = 0  # set if the job itself is why it runs again
    pause_seconds: int = 0


def deciding_exit(exits: Sequence[Exit], spec: JobSpec) -> Exit:
    """The exit that speaks for an attempt, from its containers' in the order they ended.

    The first that did not succeed made the others crash. But a node's loss is known long after
    its peers have crashed, so it outranks them.
    """

    def weight(exit: Exit) -> int:
        if exit.ending in (Ending.LOST, Ending.NODE_FAULT):
            return 2
        return 0 if exit.succeeded(spec) else 1

    return max(exits, key=weight)


def decide(run: Run) -> Verdict:
    verdict = _by_stop_request(run)
    if run.spec.interactive and run.seconds is not None:
        return _last_word(verdict)
    return _backed_off(run, verdict)


def _by_stop_request(run: Run) -> Verdict:
    """An exit that came before our signal stands; a stop request only prevents another run."""
    stop = run.stop
    if stop.requeued:
        verdict = Verdict(Stage.WAITING, stop.reason, longest_pause=LONGEST_PAUSE_IF_ASKED)
    else:
        verdict = _by_exit(run)
    is_result = run.exit.ending not in NOT_THE_JOBS_FAULT
    if is_result and verdict.stage in (Stage.FINISHED, Stage.FAILED):
        return verdict
    if stop.why == Stop.REMOVE:
        return Verdict(Stage.KILLED, stop.reason)
    if stop.why == Stop.HOLD and verdict.stage is not Stage.KILLED:
        return verdict._replace(
            stage=Stage.HELD,
            diagnostics=stop.reason,
            hold_code=stop.hold_code,
            hold_subcode=stop.hold_subcode,
        )
    return verdict


def _last_word(verdict: Verdict) -> Verdict:
    """Nobody would be at the terminal of an interactive job that ran again."""
    if verdict.stage not in (Stage.WAITING, Stage.HELD):
        return verdict
    return Verdict(Stage.FAILED, f"{verdict.diagnostics} An interactive job is not run again.")


def _backed_off(run: Run, verdict: Verdict) -> Verdict:
    """A job that exits at once, and has itself run again, must not spin."""
    is_quick = run.seconds is not None and run.seconds < QUICK_SECONDS
    if not (verdict.longest_pause and verdict.stage is Stage.WAITING and is_quick):
        return verdict
    if (doublings := run.quick_runs() + 1 - PROMPT_RERUNS) <= 0:
        return verdict
    pause = min(2**doublings, verdict.longest_pause)
    return verdict._replace(stage=Stage.BLOCKED, pause_seconds=pause)


def _by_exit(run: Run) -> Verdict:
    spec, ending = run.spec, run.exit.ending
    policy = spec.policy or _NO_POLICY
    account = describe(run.exit, spec, run.stop.reason)
    if spec.interactive and ending is Ending.STOPPED and not run.stop.why:  # as when it was idle
        return Verdict(Stage.KILLED, account)
    if ending in NOT_THE_JOBS_FAULT:
        if ending is Ending.NODE_FAULT and run.node_faults() + 1 >= MAX_NODE_FAULTS:
            reason = f"{account} That has happened {MAX_NODE_FAULTS} times or more."
            return Verdict(Stage.HELD, reason, hold_code=HoldCode.CANNOT_START)
        never_ran = ending in (Ending.NODE_FAULT, Ending.NEVER_STARTED)
        if spec.requeue or spec.interactive or never_ran or run.stop.hold_code is not None:
            return Verdict(Stage.WAITING, account)
        return Verdict(Stage.FAILED, f"{account} It was submitted with --no-requeue.")
    match ending:
        case Ending.EXITED if run.exit.has_checkpointed(spec):
            return Verdict(Stage.WAITING, account, longest_pause=LONGEST_PAUSE_IF_ASKED)
        case Ending.EXITED:
            return _by_policy(run, policy, account)
        case Ending.REMOVED_OUTSIDE:
            return Verdict(Stage.KILLED, account)
        case Ending.HELD_OUTSIDE:
            return Verdict(Stage.HELD, account, hold_code=HoldCode.SITE_POLICY)
        case Ending.OUT_OF_TIME if run.timeouts_used < spec.requeue_on_timeout:
            again = f"Requeue {run.timeouts_used + 1:,} of {spec.requeue_on_timeout:,}."
            return Verdict(Stage.WAITING, f"{account} {again}", uses_timeout=True)
        case Ending.OUT_OF_TIME if policy.hold_on_time_limit:
            return Verdict(Stage.HELD, account, hold_code=HoldCode.OUT_OF_TIME)
        case Ending.OUT_OF_MEMORY if (policy.retry_memory_mib or 0) > (spec.memory_mib or 0):
            return Verdict(Stage.WAITING, account, memory_mib=_grown(run, policy))
    return _failure(run, account)


def _grown(run: Run, policy: Policy) -> int | None:
    """With a factor, `retry_memory_mib` is where growing stops."""
    if not (run.spec.retry_memory_factor and policy.retry_memory_mib):
        return policy.retry_memory_mib
    had = max(run.spec.memory_mib or run.exit.peak_memory_mib, 1)
    return min(math.ceil(had * run.spec.retry_memory_factor), policy.retry_memory_mib)


def _by_policy(run: Run, policy: Policy, account: str) -> Verdict:
    succeeded = run.exit.succeeded(run.spec)
    result = Verdict(Stage.FINISHED, "") if succeeded else Verdict(Stage.FAILED, account)
    if policy is _NO_POLICY:
        return result if succeeded else _failure(run, account)

    ad = run.ad()

    def holds(expression: str | None) -> bool:
        return expression is not None and parse(expression).holds(ad, {}, now=run.now)

    if holds(policy.on_exit_hold):
        reason, subcode = hold_terms(policy, "on_exit_hold", ad, run.now)
        return Verdict(Stage.HELD, reason, hold_code=HoldCode.JOB_POLICY, hold_subcode=subcode)
    if run.spec.retries:
        done = succeeded or holds(policy.retry_until) or holds(policy.on_exit_remove)
        return result if done else _failure(run, account)
    # Only a plain false keeps it; an undefined value does not.
    if policy.on_exit_remove and parse(policy.on_exit_remove).evaluate(ad, {}, now=run.now) == 0:
        if run.number < MAX_ATTEMPTS_BY_POLICY:
            reason = f"{account} Its on_exit_remove is false."
            return Verdict(Stage.WAITING, reason, longest_pause=LONGEST_PAUSE_SECONDS)
        return Verdict(Stage.FAILED, f"Its on_exit_remove was false {run.number:,} times.")
    return result


def _failure(run: Run, account: str) -> Verdict:
    if run.retries_used < run.spec.retries:
        return Verdict(Stage.WAITING, account, uses_retry=True)
    return Verdict(Stage.FAILED, account)


def hold_terms(policy: Policy, key: str, ad: Ad, now: float) -> tuple[str, int]:
    """The reason and subcode for a hold by `on_exit_hold` or `periodic_hold`."""
    reason, subcode = getattr(policy, f"{key}_reason"), getattr(policy, f"{key}_subcode")
    text = as_text(parse(reason).evaluate(ad, {}, now=now)) if reason else ""
    number = parse(subcode).number(ad, {}, now=now) if subcode else 0
    return (
        text.replace("\0", "") or f"Held, because {key} is true: {getattr(policy, key)}",
        int(number) if abs(number) < 2**31 else 0,
    )


def describe(exit: Exit, spec: JobSpec, stop_reason: str = "") -> str:
    """How it ended, in a sentence or two."""
    match exit.ending:
        case Ending.EXITED if exit.signal:
            return f"Killed by signal {exit.signal} ({_SIGNAL_NAMES.get(exit.signal, 'unnamed')})."
        case Ending.EXITED if exit.has_checkpointed(spec):
            return f"Saved a checkpoint, and exited with code {exit.exit_code} to run again."
        case Ending.EXITED:
            return f"Exited with code {exit.exit_code}."
        case Ending.OUT_OF_MEMORY:
            asked = f"for {format_size(spec.memory_mib)}" if spec.memory_mib else "for no amount"
            reached = format_size(exit.peak_memory_mib)
            return f"Ran out of memory: it asked {asked} and reached {reached}."
        case Ending.OUT_OF_GPU_MEMORY if spec.gpu_share_mib and exit.peak_gpu_memory_mib:
            asked, reached = format_size(spec.gpu_share_mib), format_size(exit.peak_gpu_memory_mib)
            return f"Ran out of GPU memory: it asked for {asked} of its GPU and reached {reached}."
        case Ending.OUT_OF_TIME:
            return f"Reached its time limit of {format_duration(spec.time_limit_seconds or 0)}."
        case Ending.STOPPED | Ending.NEVER_STARTED if stop_reason:
            return stop_reason
    lead = _LEADS[exit.ending]
    return f"{lead}: {exit.message.rstrip('.')}." if exit.message else f"{lead}."


_LEADS = {
    Ending.STOPPED: "Stopped on its node",
    Ending.OUT_OF_GPU_MEMORY: "Ran out of GPU memory",
    Ending.OUT_OF_DISK: "Ran out of disk",
    Ending.CANNOT_START: "Could not start",
    Ending.TRANSFER_FAILED: "Its files could not be transferred",
    Ending.NODE_FAULT: "Its node could not start it",
    Ending.LOST: "Lost",
    Ending.NEVER_STARTED: "Never started",
    Ending.EVICTED: "Evicted in the HTCondor pool",
    Ending.HELD_OUTSIDE: "Held in the HTCondor pool",
    Ending.REMOVED_OUTSIDE: "Removed in the HTCondor pool",
}
_YARN_STATUS_OF_STOP: dict[int, int] = {Stop.SIBLING: -105, Stop.PREEMPT: -102}
_YARN_STATUS = {
    Ending.OUT_OF_MEMORY: -104,
    Ending.OUT_OF_GPU_MEMORY: -104,
    Ending.OUT_OF_DISK: -109,
    Ending.OUT_OF_TIME: -106,
    Ending.CANNOT_START: 127,  # as a shell, and so YARN, reports it
    Ending.NODE_FAULT: -101,
    Ending.EVICTED: -102,
    Ending.HELD_OUTSIDE: -106,
    Ending.REMOVED_OUTSIDE: -106,
}
_ABORTED, _KILLED_BY_RESOURCE_MANAGER = -100, -106


def yarn_exit_status(exit: Exit, stop: int) -> int:
    if exit.ending is Ending.EXITED:
        return 128 + exit.signal if exit.signal else exit.exit_code or 0
    if exit.ending is Ending.STOPPED:
        return _YARN_STATUS_OF_STOP.get(stop, _KILLED_BY_RESOURCE_MANAGER)
    return _YARN_STATUS.get(exit.ending, _ABORTED)
