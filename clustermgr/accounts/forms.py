from datetime import timedelta
from typing import Any

from django import forms
from django.contrib.auth.forms import AuthenticationForm

from clustermgr.accounts import throttle
from clustermgr.core.units import plural


class LoginForm(AuthenticationForm):
    error_messages = {
        **AuthenticationForm.error_messages,
        "invalid_login": "The user name or the password is wrong.",
    }

    def clean(self) -> dict[str, Any]:
        if self.errors or self.request is None:
            return self.cleaned_data
        source = self.cleaned_data["username"], self.request.META.get("REMOTE_ADDR", "")
        if not throttle.may_try(*source):
            raise forms.ValidationError(throttle.REFUSAL, code="throttled")
        cleaned = super().clean()
        throttle.succeeded(*source)
        return cleaned


class TokenForm(forms.Form):
    name = forms.CharField(
        max_length=255, widget=forms.TextInput({"placeholder": "Where you will use it"})
    )
    lifetime = forms.TypedChoiceField(
        label="Expires",
        choices=[("", "Never"), *((days, f"In {plural(days, 'day')}") for days in (1, 30, 365))],
        coerce=lambda days: timedelta(days=int(days)),
        empty_value=None,
        required=False,
    )
    read_only = forms.BooleanField(label="Read only", required=False)
