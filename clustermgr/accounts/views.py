"""Logging in, and a user's own password and tokens."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth import views as auth_views
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.core.exceptions import NON_FIELD_ERRORS
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from clustermgr.accounts import bootstrap, tokens, users
from clustermgr.accounts.access import login_command, page
from clustermgr.accounts.forms import LoginForm, TokenForm
from clustermgr.accounts.models import Token
from clustermgr.accounts.permissions import caller
from clustermgr.control import people
from clustermgr.core.errors import NotFound
from clustermgr.quotas import room
from clustermgr.web.forms import posted, refusals_in

CODE_LIFETIME = timedelta(minutes=10)


class LoginView(auth_views.LoginView):
    form_class = LoginForm
    template_name = "accounts/login.html"
    http_method_names = ["get", "head", "post"]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | _provider()

    def form_invalid(self, form: Any) -> HttpResponse:
        response = super().form_invalid(form)
        if form.has_error(NON_FIELD_ERRORS, "throttled"):
            response.status_code = 429
        return response


def _provider() -> dict[str, Any]:
    # The provider sends people back to SERVER_URL, whose session must be the one that left.
    return {"provider": settings.OIDC, "oidc_start": settings.SERVER_URL + reverse("oidc-start")}


@login_not_required
@never_cache
@require_http_methods(["GET", "POST"])
def login_link(request: HttpRequest, secret: str) -> HttpResponse:
    token = tokens.find(secret)
    if token is None or token.kind != Token.Kind.LINK or token.user is None:
        return _spent_link(request)
    if token.name == users.FOR_A_TERMINAL:
        return _spent_link(request)
    if token.name == bootstrap.LINK_NAME:
        spent = tokens.revoke(token)
    else:
        # An invitation travels by chat or mail, whose previews open it. Only its form spends it.
        form = SetPasswordForm(token.user, posted(request))
        if not form.is_valid():
            context = {"form": form, "expires_at": token.expires_at}
            return render(request, "accounts/invitation.html", context)
        spent = users.accept_invitation(token.user, token, form.cleaned_data["new_password1"])
    if not spent:
        return _spent_link(request)
    auth.login(request, token.user)
    return redirect(settings.LOGIN_REDIRECT_URL)


def _spent_link(request: HttpRequest) -> HttpResponse:
    return render(request, "accounts/spent_link.html", status=404)


@page(posts=True)
def account(request: HttpRequest) -> HttpResponse:
    user, form, secret = caller(request), TokenForm(posted(request)), None
    if form.is_valid():
        with refusals_in(form), transaction.atomic():
            tokens.require_new_name(user, form.cleaned_data["name"])
            secret = tokens.issue(Token.Kind.USER, user, **form.cleaned_data).secret
            form = TokenForm()
    context = {
        "title": "Your account",
        "form": form,
        "secret": secret,
        "login": login_command(request),
        **_provider(),
        "identities": user.oidc_identities.all(),
        "exception": people.exception_of(user),
        "allowances": room.allowances(user.pk),
        "unix_account": users.account_of(user),
        "tokens": tokens.live().filter(user=user, kind=Token.Kind.USER).order_by("-pk"),
    }
    return render(request, "accounts/account.html", context)


@page(posts=True)
def terminal(request: HttpRequest) -> HttpResponse:
    """For `clustermgr login --browser`, and so for those who have no password here."""
    context = {"title": "Log a terminal in", "minutes": CODE_LIFETIME // timedelta(minutes=1)}
    if request.method == "POST":
        issued = users.one_time_secret(caller(request), users.FOR_A_TERMINAL, CODE_LIFETIME)
        context["code"] = issued.code
    return render(request, "accounts/terminal.html", context)


@page(posts=True)
def password(request: HttpRequest) -> HttpResponse:
    user = caller(request)
    kind = PasswordChangeForm if user.has_usable_password() else SetPasswordForm
    form = kind(user, posted(request))
    if form.is_valid():
        auth.update_session_auth_hash(request, form.save())
        messages.success(request, "Your password is set.")
        return redirect("account")
    context = {
        "title": "Your password",
        "consequence": "Your invitations and other browsers' logins end. Your tokens keep working.",
        "verb": "Set the password",
        "form": form,
        "back": reverse("account"),
    }
    return render(request, "web/confirm.html", context)


@page(posts=True)
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    token = tokens.live().filter(pk=token_id, user=caller(request)).first()
    if token is None:
        raise NotFound("You have no such token. It may have expired or been revoked.")
    if request.method == "POST":
        tokens.revoke(token)
        messages.success(request, f'The token "{token}" is revoked.')
        return redirect("account")
    context = {
        "title": f'Revoke the token "{token}"?',
        "consequence": "Whatever uses it stops working at once. This cannot be undone.",
        "verb": "Revoke",
        "grave": True,
        "back": reverse("account"),
    }
    return render(request, "web/confirm.html", context)
