"""The queue tree as it is stored: finding queues, placing jobs in them, checking and editing."""

from scheduler.queues.resolving import configuration
from scheduler.queues.tree import Tree, current_tree, find

__all__ = ["Tree", "configuration", "current_tree", "find"]
