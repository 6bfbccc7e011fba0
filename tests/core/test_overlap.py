import threading
from itertools import count, islice

import pytest

from clustermgr.core.overlap import THREADS, overlapped
from tests.waiting import wait_until


def test_results_keep_their_order_though_a_later_call_ends_first():
    second_ended = threading.Event()

    def double(number):
        if number == 0:
            assert second_ended.wait(30)
        second_ended.set()
        return 2 * number

    assert list(overlapped(double, range(7), list)) == [0, 2, 4, 6, 8, 10, 12]


def test_one_item_needs_no_thread():
    results = overlapped(lambda _: threading.current_thread(), [1], pytest.fail)
    assert list(results) == [threading.current_thread()]


def test_it_reads_only_a_few_items_ahead():
    items = count()
    assert list(islice(overlapped(str, items, list), 3)) == ["0", "1", "2"]
    assert next(items) == 3 + THREADS


def test_an_error_comes_in_its_turn_and_the_threads_close():
    closed = []
    results = overlapped(int, "1x345", lambda: closed.append(threading.current_thread()))
    assert next(results) == 1
    with pytest.raises(ValueError, match="'x'"):
        next(results)
    wait_until(lambda: len(set(closed)) == THREADS)
