"""The three schedulers, as a pure function from a snapshot to a plan: `planner.plan`.

Nothing here touches Django, a clock or the network, so tests run what production runs.
"""
