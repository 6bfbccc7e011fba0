"""A node's state in plain words, for every surface and for the scheduler's reasons."""

from clustermgr.core.states import ACTIVE_NODE_STATES, NodeState

SILENT = "silent"
_WORDS = {
    NodeState.NEW: "starting",
    NodeState.DECOMMISSIONING: "draining",
    NodeState.DECOMMISSIONED: "drained",
    NodeState.REBOOTED: "restarting",
    NodeState.SHUTDOWN: "shut down",
}


def condition(state: str, *, silent: bool = False, retired: bool = False) -> str:
    """To follow "the node is"."""
    if retired:
        return "removed"
    if silent and state in ACTIVE_NODE_STATES:
        return SILENT
    return _WORDS.get(NodeState(state), state.lower())
