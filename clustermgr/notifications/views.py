from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import caller
from clustermgr.core.errors import BadInput
from clustermgr.notifications import addresses, services
from clustermgr.notifications.forms import AddressForm, DefaultForm
from clustermgr.notifications.models import Message
from clustermgr.web.forms import refusals_in

MESSAGES_SHOWN = 30


@page(posts=True)
def notifications(request: HttpRequest) -> HttpResponse:
    user, deed = caller(request), request.POST.get("do")
    form = AddressForm(request.POST if deed == "add" else None)
    default = DefaultForm(request.POST if deed == "default" else None, addresses.default_of(user))
    done = None
    if form.is_valid():
        with refusals_in(form):
            done = f"Added {addresses.add(user, form.cleaned_data['url'])}."
    elif default.is_valid():
        addresses.set_default(user, default.chosen)
        done = "Saved. It holds for what you submit from now on."
    elif deed in ("test", "remove"):
        done = _act_on_address(request, deed)
    if done:
        messages.success(request, done)
        return redirect("notifications")
    own = Message.objects.filter(user=user).order_by("-pk")
    unsent = list(own.exclude(state=Message.State.SENT)[:MESSAGES_SHOWN])
    context = {
        "title": "Your notifications",
        "form": form,
        "default": default,
        "services": services.allowed(),
        "addresses": user.addresses.order_by("pk"),
        "notices": [*unsent, *own.filter(state=Message.State.SENT)[:MESSAGES_SHOWN]],
    }
    return render(request, "notifications/notifications.html", context)


def _act_on_address(request: HttpRequest, deed: str) -> str:
    address_id = request.POST.get("address", "")
    if not (address_id.isascii() and address_id.isdecimal() and len(address_id) < 19):
        raise BadInput("The form names no address.")
    address = addresses.find(caller(request), address_id)
    if deed == "test":
        addresses.send_test(address)
        return f"A test is on its way to {address}. Reload in a moment to see how it went."
    address.delete()
    return f"Removed {address}."
