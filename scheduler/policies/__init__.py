"""The three schedulers, as a pure function from a snapshot to a plan: `planner.plan`.

Nothing here touches Django, a clock or the network, so tests run what production runs.

A pass opens a balance for every queue, user and job cluster (`balance_sheet`), and lines up the
waiting groups' claims (`ordering`, `turns`). It serves them one job at a time (`placing`), within
`limits` and around `reservations`, finding nodes by `shapes` and the `node_index`, and GPUs among
their `cards`. What is left gets `reasons`, `standbys` and perhaps a round of `preemption`.
Preemptible jobs play no part in any of that: they are lent the `idle_room` at the end, and give
it back by `evictions`.

`backlog` stands in front of all this, and keeps long lines of alike job clusters out of it.
"""
