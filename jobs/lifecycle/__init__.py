"""The one door for job state. Pages, API, admin, scheduler and agent reports all pass through it.

Every change happens inside `ledger.open_ledger`, which locks the job clusters concerned and
writes their counts and events in the same transaction.

    stages      where a job can be, and the legal moves
    ledger      the locks, counts and events of one transaction
    creation    a job cluster is stored
    requests    people and policies remove, hold, release, reopen and regroup sets of jobs
    placement   the scheduler gives jobs attempts and containers
    containers  the live ones, as read for a report
    reports     agents say that containers started and ended
    results     the files that they left
    retries     a job that failed prefers another node
    verdict     what an ended attempt means for its job (pure)

Row locks are taken in one order: job clusters, then nodes, then usage, each by ascending key.
"""
