"""The node's end of a tunnel: a job's terminal, a command run in the job, or one of its ports.

    agent ── door ── keeper ── door ── starter ── terminal
                                          └────── a fork for each command or port

Only a socket goes through the doors. Its bytes then pass between the agent and a process with the
job's account and cgroup, so they never hold up the keeper, and what they cost is the job's.
"""
