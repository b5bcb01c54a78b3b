"""The `cronfan_harness` fixture. pytest loads this in every project that has cronfan, so it imports little."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from cronfan_tools.testing import Harness


@pytest.fixture
def cronfan_harness() -> "Iterator[Callable[..., Harness]]":
    """Takes the arguments of `Harness`, and closes the harness when the test ends."""
    from cronfan_tools.testing import Harness

    with ExitStack() as stack:

        def make(*arguments: Any, **options: Any) -> Harness:
            return stack.enter_context(Harness(*arguments, **options))

        yield make
