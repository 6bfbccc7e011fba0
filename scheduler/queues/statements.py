"""A queue's rules in plain words: for its page, `queues show`, and the answer to a change."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from clustermgr.core.resources import Resources
from clustermgr.core.units import format_duration, format_size, plural
from scheduler import registered_nodes
from scheduler.models.queues import EVERY, ROOT, Queue
from scheduler.policies.caps import cap_text
from scheduler.policies.config import DEFAULT_PARTITION, Kind
from scheduler.policies.shares import NOMINAL, fair_shares, fractions, queue_shares
from scheduler.policies.user_limits import can_bind
from scheduler.policies.vectors import scale_of
from scheduler.policies.wording import amount_text, listed
from scheduler.queues import user_limit_report
from scheduler.queues.limits import largest_container_text
from scheduler.queues.notation import parse_amount
from scheduler.queues.readers import scheduler_of, unread_fields
from scheduler.queues.resolving import for_showing
from scheduler.queues.tree import Tree

SHARE, MAY_SUBMIT = "Share", "Who may submit"
_CAP_NAMES = {
    "gpus": "GPUs",
    "cpus": "CPUs",
    "memory_mib": "Memory",
    "running": "Running jobs",
    "waiting": "Waiting jobs",
}
_RESOURCE_WORDS = ("the CPUs", "the memory", "the GPUs")


class Statement(NamedTuple):
    name: str
    text: str  # beside the name, in a table
    sentence: str
    cap: tuple[str, str] | None = None  # its queue and kind, if it is a cap per user


class Statements:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._kind = tree, scheduler_of(tree)
        self._configuration = for_showing(tree)
        self._configs = {config.path: config for config in self._configuration.root.walk()}

    def of(self, queue: Queue, user: str | None = None) -> list[Statement]:
        """With a user, the caps are those that bind that user."""
        parts = self._about_sharing(queue), self._about_people(queue), self._caps(queue, user)
        return [each for part in (*parts, self._about_jobs(queue)) for each in part]

    @cached_property
    def _fractions(self) -> dict[str, dict[str, float]]:
        """By partition and queue. Only the capacity scheduler divides each partition by itself."""
        configuration, sizes = self._configuration, registered_nodes.partition_sizes()
        if self._kind is Kind.FAIR:
            size = sum(sizes.values(), Resources()) or NOMINAL
            steady = fair_shares(configuration, {DEFAULT_PARTITION: size})
            return {DEFAULT_PARTITION: fractions(configuration.root, steady, scale_of(size))}
        return {
            partition: {
                path: share.fraction
                for path, share in queue_shares(configuration, sizes, partition).items()
            }
            for partition in sorted(sizes) or [DEFAULT_PARTITION]
        }

    def _about_sharing(self, queue: Queue) -> Iterator[Statement]:
        it, unread = f"Queue {queue}", unread_fields(self._tree, queue)
        if stopped := self._tree.stopped_at(queue):
            text = "Stopped" if stopped is queue else f"Stopped, with {stopped}"
            yield Statement("State", text, f"{it} takes no new jobs. Those that it has run on.")
        if self._kind is not Kind.FIFO and queue.path != ROOT and queue.path in self._configs:
            parts = {name: _percent(own[queue.path]) for name, own in self._fractions.items()}
            text = f"{next(iter(parts.values()))} of the cluster"
            if len(set(parts.values())) > 1:
                places = {
                    name: f"those labelled {name}" if name else "the nodes with no label"
                    for name in parts
                }
                text = listed([f"{part} of {places[name]}" for name, part in parts.items()])
            yield Statement(SHARE, text, f"{it} gets {text} when every queue is busy.")
        if queue.maximum and "maximum" not in unread:
            text = _maximum_text(queue, is_of_parent=self._kind is Kind.CAPACITY)
            yield Statement("Maximum", text, f"{it} may use at most {text}.")
        if queue.max_running is not None and "max_running" not in unread:
            text = plural(queue.max_running, "job cluster")
            yield Statement("Running at once", text, f"{it} runs at most {text} at once.")
        config = self._configs.get(queue.path)
        preempts = self._kind is Kind.FAIR and self._tree.settings.preemption
        if preempts and config and config.fair_share_timeout_seconds is not None:
            wait = format_duration(config.fair_share_timeout_seconds)
            text = f"after {wait} below {_percent(config.fair_share_threshold)} of its fair share"
            who = "A queue" if queue.path == ROOT else it
            yield Statement("Preempts", text, f"{who} preempts others {text}.")
        if config and can_bind(config) and "user_limit_factor" not in unread:
            text = user_limit_report.rule(config, self._configuration.settings, has_gpus=True)
            yield Statement("One user may have", text, f"One user in {queue} may have: {text}")

    def _about_people(self, queue: Queue) -> Iterator[Statement]:
        lineage = list(self._tree.lineage(queue))
        managers = _people(lineage, "administer")
        text = _people(lineage, "submit", "administer") or "only administrators"
        if self._tree.is_leaf(queue) or text != "only administrators":
            yield Statement(MAY_SUBMIT, text, f"Queue {queue} is open to {text}.")
        if managers:
            sentence = f"Other people's jobs in {queue} may be managed by {managers}."
            yield Statement("Who may manage its jobs", managers, sentence)
        if text := _people([queue], "default_for"):
            sentence = f"Jobs of {text} go to {queue} unless they name another queue."
            yield Statement("Default for", text, sentence)

    def _caps(self, queue: Queue, user: str | None) -> Iterator[Statement]:
        for path, caps in self._tree.caps_on(queue, user).items():
            where = "in all queues together" if path == ROOT else f"in queue {path}"
            for key in (key for key in _CAP_NAMES if key in caps):
                text = f"{cap_text(key, caps[key])} {where}"
                more = (
                    "" if key == "waiting" else " Preemptible jobs may use idle room beyond that."
                )
                sentence = f"Each user may have at most {text}.{more}"
                yield Statement(f"{_CAP_NAMES[key]} per user", text, sentence, (path, key))

    def _about_jobs(self, queue: Queue) -> Iterator[Statement]:
        tree, where = self._tree, "" if queue.path == ROOT else f" in queue {queue}"
        longest, shell = (
            tree.max_time_seconds(queue),
            tree.max_time_seconds(queue, interactive=True),
        )
        for name, seconds, sentence in (
            ("Longest run time", longest, "No job{} may run for more than {}."),
            (
                "Default run time",
                tree.default_time_seconds(queue),
                "A job{} with no --time gets {}.",
            ),
            ("Longest shell", shell != longest and shell, "No shell{} may run for more than {}."),
            (
                "Lifetime",
                tree.lifetime_seconds(queue),
                "A job{} is removed {} after it is submitted.",
            ),
        ):
            if seconds:
                text = format_duration(seconds)
                yield Statement(name, text, sentence.format(where, text))
        if rule := tree.idle_gpu_rule(queue):
            whole, half = format_duration(rule[0]), format_duration(rule[0] // 2)
            text = f"its owner is told after {half}"
            text += ", and it runs on" if rule[1] else f", and it is stopped after {whole}"
            sentence = f"When a job{where} leaves its GPUs idle, {text}."
            yield Statement("A job with idle GPUs", text, sentence)
        text = format_size(tree.default_memory_mib(queue))
        yield Statement("Default memory", text, f"A job{where} with no --memory books {text}.")
        if text := largest_container_text(tree, queue):
            yield Statement("Largest job", text, f"A job{where} may have {text} on each node.")


def about_settings(tree: Tree) -> dict[str, str]:
    """Sentences, by what each is about."""
    settings = tree.settings
    scheduler = f"The {settings} is in use."
    preemption = "Preemption is off: no job is stopped to give a queue its share."
    if settings.preemption and settings.kind != Kind.FIFO:
        preemption = (
            "Preemption is on: jobs of a queue or user above their share are stopped and requeued, "
            f"after {format_duration(settings.preemption_notice_seconds)} of notice, for one below."
        )
        if settings.preemption_observe_only:
            preemption = "Preemption is on, but only says what it would stop."
    amounts = listed([cap_text(*each) for each in sorted(settings.keep_per_gpu.items())])
    kept = (
        f"Each free GPU keeps {amounts} on its node from jobs that use no GPU. "
        "Preemptible jobs may borrow that."
    )
    return {
        "scheduler": "No scheduler is chosen, so no job starts."
        if settings.kind == Kind.NONE
        else scheduler,
        "preemption": preemption,
        **({"room kept for free GPUs": kept} if settings.keep_per_gpu else {}),
        **{
            f"a limit on {name}": f"Jobs that run may use {most:,} of {name} between them."
            for name, most in sorted(settings.shared_limits.items())
        },
    }


def _people(queues: list[Queue], *rights: str) -> str:
    users, groups = (
        {name for queue in queues for right in rights for name in getattr(queue, f"{right}_{kind}")}
        for kind in ("users", "groups")
    )
    if EVERY in users | groups:
        return "everyone"
    return listed([*sorted(users), *(f"group {name}" for name in sorted(groups))], most=50)


def _maximum_text(queue: Queue, *, is_of_parent: bool) -> str:
    amount = parse_amount(queue.maximum)
    whole = f"what {queue.parent_path} may" if is_of_parent and queue.parent_path != ROOT else ""
    if amount.cpus and amount.cpus.unit and len(set(amount.parts)) == 1:
        return f"{amount.cpus.value:g}% of {whole + ' use' if whole else 'the cluster'}"
    return listed(
        [
            f"{part.value:g}% of {_RESOURCE_WORDS[r]}" if part.unit else amount_text(r, part.value)
            for r, part in enumerate(amount.parts)
            if part
        ]
    )


def _percent(fraction: float) -> str:
    return f"{round(100 * fraction, 1):g}%"
