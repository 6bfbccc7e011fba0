"""The admin's inputs for rules, in the words and units of the command line."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from clustermgr.core.counts import CAPS, KEPT_PER_GPU, format_counts, merged, parse_counts
from clustermgr.core.errors import BadInput
from clustermgr.core.units import format_duration, parse_duration
from scheduler.models.queues import EVERY, Queue
from scheduler.queues.changes import Change
from scheduler.queues.objections import names_of

_COUNTS = {
    "max_per_user": (CAPS, "Such as gpus=2, cpus=32, memory=64G, running=10, waiting=1000."),
    "caps": (CAPS, "Such as gpus=8. There are also cpus, memory, running and waiting."),
    "keep_per_gpu": (KEPT_PER_GPU, "Such as cpus=2, memory=8G."),
    "shared_limits": ((), "Such as matlab=4."),
}


class TextField(forms.CharField):
    """A stored value that people type in another form."""

    def __init__(
        self, read: Callable[[str], Any], write: Callable[[Any], str], **options: Any
    ) -> None:
        super().__init__(required=False, **options)
        self._read, self._write = read, write

    def prepare_value(self, value: Any) -> Any:
        return value if value is None or isinstance(value, str) else self._write(value)

    def clean(self, value: Any) -> Any:
        try:
            return self._read(super().clean(value))
        except BadInput as error:
            raise ValidationError(str(error)) from None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return (self.prepare_value(initial) or "") != (data or "").strip()


class RulesForm(forms.ModelForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, field in list(self.fields.items()):
            words = {"label": field.label, "help_text": field.help_text}
            if name in _COUNTS:
                kinds, example = _COUNTS[name]
                words["help_text"] = f"{field.help_text} {example}".strip()
                self.fields[name] = TextField(partial(_read_counts, kinds), format_counts, **words)
                self.fields[name].widget.attrs["size"] = 60
            elif name.endswith("_time_seconds"):
                words["help_text"] = f"{field.help_text} Such as 90m or 48h."
                self.fields[name] = TextField(_read_seconds, _write_seconds, **words)
            elif name.endswith(("_users", "_groups")) and hasattr(field, "base_field"):
                self.fields[name] = _picker(name, self.initial.get(name) or (), words)
            elif isinstance(field, forms.JSONField):
                field.widget.attrs.update(rows=2)

    def clean(self) -> dict[str, Any]:
        """An emptied JSON field holds nothing."""
        for name, field in self.fields.items():
            if isinstance(field, forms.JSONField) and self.cleaned_data.get(name, ...) is None:
                self.cleaned_data[name] = self.instance._meta.get_field(name).get_default()
        return self.cleaned_data

    @property
    def changes(self) -> dict[str, Any]:
        """The model's fields that were changed, with their new values."""
        stored = {field.name for field in self.instance._meta.fields} - {"parent"}
        return {name: self.cleaned_data[name] for name in self.changed_data if name in stored}


class QueueForm(RulesForm):
    name = forms.CharField(max_length=200)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:  # jobs and history refer to a queue by its path
            self.initial["name"] = self.instance.name
            self.fields["name"].disabled = True

    def apply(self, change: Change, parent_path: str) -> Queue:
        if not self.instance.pk:
            return change.add(parent_path, self.cleaned_data["name"], self.changes)
        queue = change.tree.queues[self.instance.path]
        change.edit(queue, self.changes)
        return queue


def without(fields: Any, unread: Collection[str]) -> list[str]:
    return [name for name in fields if name not in unread]


def _picker(name: str, chosen: Iterable[str], words: dict[str, Any]) -> forms.Field:
    kind = name.rpartition("_")[2].removesuffix("s")
    choices = {EVERY: "* (everyone)"} if kind == "user" else {}
    choices |= {each: each for each in sorted(names_of(kind), key=str.casefold)}
    # A file may have named someone who has yet to be added.
    choices |= {each: f"{each} (unknown)" for each in chosen if each not in choices}
    return forms.MultipleChoiceField(
        choices=list(choices.items()),
        required=False,
        widget=forms.CheckboxSelectMultiple({"class": "people"}),
        error_messages={"invalid_choice": f'There is no {kind} "%(value)s".'},
        **words,
    )


def _read_counts(kinds: Collection[str], text: str) -> dict[str, int]:
    return merged({}, parse_counts(text, kinds))


def _read_seconds(text: str) -> int | None:
    return round(parse_duration(text)) if text else None


def _write_seconds(seconds: int) -> str:
    text = format_duration(seconds)
    return text if parse_duration(text) == seconds else f"{seconds}s"
