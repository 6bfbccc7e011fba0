"""Several clients at once, each in a process of its own."""

import multiprocessing
import time

CLIENTS = 8


def seconds(prepare, finish=lambda: None):
    """Each client calls `prepare`, and then, together with the others, what that returned.

    The time runs from that moment until all are done and `finish` has returned.
    """
    forks = multiprocessing.get_context("fork")
    ready = forks.Barrier(CLIENTS + 1, timeout=60)

    def client():
        work = prepare()
        ready.wait()
        work()

    clients = [forks.Process(target=client, daemon=True) for _ in range(CLIENTS)]
    for each in clients:
        each.start()
    ready.wait()
    started = time.perf_counter()
    for each in clients:
        each.join()
        assert each.exitcode == 0, "a client failed"
    finish()
    return time.perf_counter() - started
