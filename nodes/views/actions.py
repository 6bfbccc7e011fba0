from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import caller, require_administrator
from clustermgr.control import drains, membership
from clustermgr.core.units import plural
from clustermgr.web.forms import cleaned, posted
from clustermgr.web.templatetags.words import with_code
from nodes.forms import DrainForm, DrainGpuForm, WhichGpu
from nodes.models import Node


@page(posts=True)
def drain(request: HttpRequest, name: str) -> HttpResponse:
    require_administrator(request.user, "drain a node")
    node = Node.objects.named(name)
    if (index := _which_gpu(request)) is not None:
        return _drain_gpu(request, node, index)
    form = DrainForm(posted(request), initial=DrainForm.as_it_stands(node))
    if form.is_valid():
        membership.drain(node, caller(request), **form.cleaned_data)
        messages.success(request, f"{node} gets no new work.")
        return redirect("node", node.name)
    fates = drains.at_the_deadline(node)
    jobs = ["At a deadline:", *fates] if fates else []
    running = f"It runs {plural(node.container_count, 'job')} now."
    consequence = " ".join(["It gets no new work until it is resumed.", running, *jobs])
    return _confirm(request, node, "Drain", consequence, form)


@page(posts=True)
def resume(request: HttpRequest, name: str) -> HttpResponse:
    require_administrator(request.user, "resume a node")
    node = Node.objects.named(name)
    if (index := _which_gpu(request)) is not None:
        return _resume_gpu(request, node, index)
    if request.method == "POST":
        membership.resume(node, caller(request))
        messages.success(request, with_code(f"{node} is resumed. {drains.about_resume(node)}"))
        return redirect("node", node.name)
    cards = " Its drained GPUs are resumed too." if node.drained_gpus else ""
    return _confirm(request, node, "Resume", drains.about_resume(node) + cards)


def _which_gpu(request: HttpRequest) -> int | None:
    return cleaned(WhichGpu(request.GET))["gpu"]


def _drain_gpu(request: HttpRequest, node: Node, index: int) -> HttpResponse:
    form = DrainGpuForm(posted(request))
    if form.is_valid():
        membership.drain_gpu(node, caller(request), index, **form.cleaned_data)
        messages.success(request, f"GPU {index} of {node} gets no new work.")
        return redirect("node", node.name)
    consequence = drains.about_gpu_drain(node, index)
    return _confirm(request, node, "Drain", consequence, form, f"GPU {index} of ")


def _resume_gpu(request: HttpRequest, node: Node, index: int) -> HttpResponse:
    if request.method == "POST":
        membership.resume_gpu(node, caller(request), index)
        messages.success(request, f"GPU {index} of {node} is resumed.")
        return redirect("node", node.name)
    consequence = drains.about_gpu_resume(node, index)
    return _confirm(request, node, "Resume", consequence, part=f"GPU {index} of ")


def _confirm(
    request: HttpRequest,
    node: Node,
    verb: str,
    consequence: str,
    form: DrainGpuForm | None = None,
    part: str = "",
) -> HttpResponse:
    context = {
        "title": f"{verb} {part}{node}?",
        "section": "nodes",
        "verb": verb,
        "consequence": consequence,
        "form": form,
        "back": reverse("node", args=[node.name]),
    }
    return render(request, "web/confirm.html", context)
