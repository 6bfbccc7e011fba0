"""Kinds of filter that several apps' filtersets use."""

from collections.abc import Iterable
from typing import Any

import django_filters
from django import forms
from django.db.models import QuerySet

MAX_LIST_ITEMS = 1000


def _items(values: Iterable[str]) -> list[str]:
    items = [item.strip() for value in values for item in value.split(",") if item.strip()]
    if len(items) > MAX_LIST_ITEMS:
        raise forms.ValidationError(f"Give at most {MAX_LIST_ITEMS} values.")
    return items


class _ChoiceListField(forms.MultipleChoiceField):
    def to_python(self, value: Any) -> list[str]:
        spelling = {name.lower(): name for name in self._names()}
        return [spelling.get(item.lower(), item) for item in _items(value or ())]

    def validate(self, value: list[str]) -> None:
        names = self._names()
        for item in value:
            if item not in names:
                raise forms.ValidationError(f'"{item}" is not one of {", ".join(names)}.')

    def _names(self) -> list[str]:
        return [str(name) for name, _ in self.widget.choices]


class _TextListField(forms.CharField):
    widget = forms.MultipleHiddenInput

    def to_python(self, value: Any) -> Any:
        return _items(value or ())

    def run_validators(self, value: Any) -> None:
        for item in value:
            super().run_validators(item)


class ChoiceListFilter(django_filters.MultipleChoiceFilter):
    """Any of several names: repeated or separated by commas, in any letter case."""

    field_class = _ChoiceListField

    def __init__(self, *args: Any, names: Iterable[str], **kwargs: Any) -> None:
        choices = [(str(name), str(name)) for name in names]
        super().__init__(*args, choices=choices, distinct=False, **kwargs)

    def filter(self, queryset: QuerySet[Any], value: list[str]) -> QuerySet[Any]:
        return queryset.filter(**{f"{self.field_name}__in": value}) if value else queryset


class TextListFilter(django_filters.CharFilter):
    """Any of several texts, repeated or separated by commas. Give it a `method`."""

    field_class = _TextListField


class IntegerFilter(django_filters.NumberFilter):
    field_class = forms.IntegerField

    def get_max_validator(self) -> None:
        """Django itself answers a lookup that is out of the column's range with no rows."""
