"""The scheduler process. Any number may run; the one that holds the lease makes the passes.

leadership  who leads, and how a frozen leader is shut out
reading     the cluster as the policies see it, kept up to date from what changed
passes      one pass: read, plan, apply
standbys    how many jobs to send ahead
chores      what the leader does by the clock
"""

from scheduler.loop.process import run

__all__ = ["run"]
