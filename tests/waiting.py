import time


def wait_until(condition, timeout=60):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
            raise AssertionError(f"After {timeout} s, the condition at {where} gave {result!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return result
