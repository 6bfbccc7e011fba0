"""The keeper: a small detached process that starts, limits and reaps containers.

    agent ── socket ── keeper ── starter ── job
                          └───── starter ── job

A starter is a fork of the keeper that has moved into a cgroup and taken the job's account. It
does all that touches a job's paths, so a planted link gains nothing and a hung mount blocks one
job. It adopts the job's orphans, so it knows when the whole tree is gone. Together with its
cgroup and pipes it makes a slot, which runs short jobs one after another.

The agent's side is `keepers`, which also says how a keeper is replaced.
"""
