import time

import pytest

from cronfan.model.causes import cause, pattern


@pytest.mark.parametrize(
    ("error", "fixed"),
    [
        ("KeyError: 'plan'", "KeyError: …"),
        ("Http404: No tax rate for customer 4711.", "Http404: No tax rate for customer …."),
        ("Bounce: a.b+c@example.org can't be reached, it's gone", "Bounce: … can't be reached, it's gone"),
        ('IntegrityError: key "x" at 1e0c-77ab, for 12.50 EUR', "IntegrityError: key … at …, for … EUR"),
    ],
)
def test_variable_parts_are_left_out(error, fixed):
    assert pattern(error) == fixed


def test_the_type_and_the_place_count_but_not_the_folder():
    def at(path, line):
        return f'Traceback:\n  File "/w.py", line 1, in call\n  File "{path}", line {line}, in bill\n    raise'

    same = cause("Error: no 1", at("/release-1/jobs.py", 7))
    assert same == cause("Error: no 2", at("/release-2/jobs.py", 7))
    assert same not in (cause("Error: no 1", at("/jobs.py", 8)), cause("Fault: no 1", at("/jobs.py", 7)))


@pytest.mark.parametrize("text", ["a", "a.", "'", "1-", "@"])
def test_the_longest_error_is_read_quickly(text):
    began = time.process_time()
    cause(text * 2000, '  File "' + "/a" * 8000)
    assert time.process_time() - began < 0.2
