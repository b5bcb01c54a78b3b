"""The retry policy of a job."""

import math
from dataclasses import dataclass

from cronfan.durations import Duration, to_seconds
from cronfan.errors import ConfigError


@dataclass(frozen=True, init=False)
class Retry:
    """Try `attempts` times in all, doubling the wait from `delay` up to `max_delay`."""

    attempts: int
    delay: float
    max_delay: float
    jitter: float

    def __init__(self, attempts: int = 8, delay: Duration = 2, max_delay: Duration = 3600, jitter: float = 0.2) -> None:
        if type(attempts) is not int or not 1 <= attempts < 2**31:
            raise ConfigError(f"Retry: attempts must be a whole number of at least 1, not {attempts!r}")
        if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
            raise ConfigError(f"Retry: jitter must be a fraction from 0 to 1, not {jitter!r}")
        try:
            first = to_seconds(delay, "delay", allow_zero=True)
            longest = to_seconds(max_delay, "max_delay", allow_zero=True)
        except ValueError as error:
            raise ConfigError(f"Retry: {error}") from None
        vars(self).update(attempts=attempts, delay=first, max_delay=longest, jitter=float(jitter))

    def wait(self, failures: int, random_fraction: float) -> float:
        """Seconds to wait after that many failures; `random_fraction`, from 0 to 1, picks the jitter."""
        try:
            base = min(math.ldexp(self.delay, failures - 1), self.max_delay)
        except OverflowError:
            base = self.max_delay
        return base * (1 + self.jitter * random_fraction)
