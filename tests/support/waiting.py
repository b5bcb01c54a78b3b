import time


def wait_for(condition, seconds=60, *, every=0.05, explain=None):
    """Poll until `condition()` is truthy, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Not true after {seconds} s" + (f"\n{explain()}" if explain else ""))
        time.sleep(every)
    return value
