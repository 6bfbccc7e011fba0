from django import forms
from django.http import QueryDict

from clustermgr.notifications.addresses import OCCASIONS


class AddressForm(forms.Form):
    url = forms.CharField(
        label="Address",
        help_text="A mail address, or the URL of a webhook. It is not shown again.",
        widget=forms.TextInput({"autocomplete": "off", "spellcheck": "false"}),
    )


class DefaultForm(forms.Form):
    def __init__(self, data: QueryDict | None, chosen: list[str]) -> None:
        super().__init__(data)
        for name, label in OCCASIONS.items():
            self.fields[name] = forms.BooleanField(
                label=label, required=False, initial=name in chosen
            )

    @property
    def chosen(self) -> list[str]:
        return [name for name, is_ticked in self.cleaned_data.items() if is_ticked]
