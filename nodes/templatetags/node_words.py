"""Filters that put nodes the way people read them."""

from django import template

from clustermgr.core import abilities
from clustermgr.web.templatetags.parts import badge
from nodes.conditions import condition
from nodes.models import Node

register = template.Library()
register.filter("state_in_words", condition)


@register.filter
def node_condition(node: Node) -> str:
    return condition(node.state, silent=node.silent_since is not None, retired=node.retired)


@register.filter
def node_badge(node: Node) -> str:
    return badge(node.state, node_condition(node))


@register.filter
def cannot(node: Node) -> list[str]:
    """Each completes "This node cannot ..."."""
    missing = node.facts.gains_by_upgrade if node.facts else []
    return [abilities.TERMS[ability].deed for ability in missing]


@register.filter
def gpus_out(node: Node) -> list[str]:
    """The cards that take no work."""
    if not (node.gpus and node.facts):
        return []
    faulty = {use.index for use in node.status.gpus if use.problem}
    return [
        f"GPU {gpu.index} is {'faulty' if gpu.index in faulty else 'drained'}"
        for gpu in node.facts.gpus
        if gpu.index in faulty or gpu.index in node.drained_gpus
    ]
