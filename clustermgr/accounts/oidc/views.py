from collections.abc import Callable
from functools import wraps

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from clustermgr.accounts import users
from clustermgr.accounts.access import page
from clustermgr.accounts.oidc import people, protocol
from clustermgr.accounts.oidc_settings import Provider
from clustermgr.accounts.permissions import caller
from clustermgr.core.errors import ClusterError, Unreachable
from clustermgr.web.forms import way_back

LOGIN_SECONDS = 900  # the life of a session that has only been sent to the provider
_NEXT, _PENDING = "oidc_next", "oidc_pending"


def _door(view: Callable[[HttpRequest, Provider], HttpResponse]) -> Callable[..., HttpResponse]:
    @login_not_required
    @never_cache
    @require_GET
    @wraps(view)
    def guarded(request: HttpRequest) -> HttpResponse:
        if settings.OIDC is None:
            return redirect("login")
        try:
            return view(request, settings.OIDC)
        except ClusterError as error:
            status = 502 if isinstance(error, Unreachable) else 403
            return render(request, "accounts/not_let_in.html", {"why": str(error)}, status=status)

    return guarded


@_door
def start(request: HttpRequest, provider: Provider) -> HttpResponse:
    response = protocol.send_to(provider, request, settings.SERVER_URL + reverse("oidc-callback"))
    request.session[_NEXT] = way_back(request, "applications")
    if request.user.is_anonymous:
        request.session.set_expiry(LOGIN_SECONDS)
    return response


@_door
def callback(request: HttpRequest, provider: Provider) -> HttpResponse:
    person = people.admit(provider, protocol.claims_from(provider, request))
    if request.user.is_authenticated:
        request.session[_PENDING] = person
        return redirect("oidc-connect")
    user = people.user_of(person) or people.enrol(person)
    auth.login(request, user)
    request.session.set_expiry(None)
    if users.account_of(user) is None:
        messages.warning(
            request,
            "You have no Unix account here yet, so your jobs run only on nodes with a shared one. "
            "An administrator sets it.",
        )
    return redirect(request.session.pop(_NEXT, settings.LOGIN_REDIRECT_URL))


@page(posts=True)
def connect(request: HttpRequest) -> HttpResponse:
    """Any site can send a browser to the provider and back, so connecting takes a form."""
    if _PENDING not in request.session:
        messages.warning(request, "No login was waiting to be connected.")
        return redirect("account")
    person, user = people.Person(*request.session[_PENDING]), caller(request)
    if request.method == "POST":
        people.connect(person, user)
        del request.session[_PENDING]
        messages.success(request, f"{person.name} now logs in as {user}.")
        return redirect("account")
    context = {
        "title": f"Connect {person.name}?",
        "consequence": f"Whoever can log in there as {person.name} can then log in as {user}.",
        "verb": "Connect",
        "back": reverse("account"),
    }
    return render(request, "web/confirm.html", context)
