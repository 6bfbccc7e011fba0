"""Whether a node keeps jobs from GPUs that are not theirs, in the words of every surface."""

from clustermgr.core.messages import NodeFacts


def weakness(facts: NodeFacts) -> str:
    """How a job could get at another's GPU, and what to do. Empty if it could not."""
    if not facts.gpus:
        return ""
    if not facts.isolates_gpus:
        return f"Only CUDA_VISIBLE_DEVICES keeps a job to its own GPUs. {_remedy(facts)}"
    if facts.docker_users:
        return (
            f"Docker is open to {facts.docker_users}, and its containers can use any GPU. "
            "Take users out of its group, and have them run images with --image."
        )
    return ""


def summary(facts: NodeFacts) -> str:
    """Empty for a node with no GPUs of its own."""
    if not facts.gpus:
        return ""
    return weakness(facts) or "A job can open only the GPUs that it was given."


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
