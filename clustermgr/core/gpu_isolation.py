"""Whether a node keeps jobs from GPUs that are not theirs, in the words of every surface."""

from typing import NamedTuple

from clustermgr.core.messages import NodeFacts

HOLDS = "A job can open only the GPUs that it was given."


class Weakness(NamedTuple):
    text: str
    remedy: str


def weakness(facts: NodeFacts) -> Weakness | None:
    """How a job could get at another's GPU, on a node that has some."""
    if not facts.isolates_gpus:
        return Weakness("Only CUDA_VISIBLE_DEVICES keeps a job to its own GPUs.", _remedy(facts))
    if facts.docker_users:
        return Weakness(
            f"Docker is open to {facts.docker_users}, and its containers can use any GPU.",
            "Take users out of its group, and have them run images with --image.",
        )
    return None


def summary(facts: NodeFacts) -> str:
    """Empty for a node with no GPUs of its own."""
    return " ".join(weakness(facts) or [HOLDS]) if facts.gpus else ""


def _remedy(facts: NodeFacts) -> str:
    if not facts.keeper_version or facts.keeper_version == "1.0.0":
        return "Upgrade the node's agent."
    if facts.account and not facts.shared_account:
        return "Run the node's agent as root."
    if "cgroup" not in facts.enforcement:
        return "Let the node's agent use cgroups."
    return (
        "The agent must be root, with the right to control devices, and find every card's device."
    )
