from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import caller, require_administrator
from clustermgr.control import membership
from clustermgr.core.units import plural
from clustermgr.web.forms import posted
from nodes.forms import DrainForm
from nodes.models import Node


@page(posts=True)
def drain(request: HttpRequest, name: str) -> HttpResponse:
    require_administrator(request.user, "drain a node")
    node, form = Node.objects.named(name), DrainForm(posted(request))
    if form.is_valid():
        membership.drain(node, caller(request), **form.cleaned_data)
        messages.success(request, f"{node} gets no new work.")
        return redirect("node", node.name)
    running = plural(node.container_count, "container")
    consequence = f"It gets no new work until it is resumed. It runs {running} now."
    return _confirm(request, node, "Drain", consequence, form)


@page(posts=True)
def resume(request: HttpRequest, name: str) -> HttpResponse:
    require_administrator(request.user, "resume a node")
    node = Node.objects.named(name)
    if request.method == "POST":
        membership.resume(node, caller(request))
        messages.success(request, f"{node} takes work again.")
        return redirect("node", node.name)
    return _confirm(request, node, "Resume", "The scheduler will place jobs on it again.")


def _confirm(
    request: HttpRequest, node: Node, verb: str, consequence: str, form: DrainForm | None = None
) -> HttpResponse:
    context = {
        "title": f"{verb} {node}?",
        "section": "nodes",
        "verb": verb,
        "consequence": consequence,
        "form": form,
        "back": reverse("node", args=[node.name]),
    }
    return render(request, "web/confirm.html", context)
