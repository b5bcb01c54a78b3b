"""When failing calls are a provider's outage, for how long its jobs are held, and which failures use an attempt."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

SUSPECTS = 3
"""So many different groups, or ungrouped items, must fail with no success between. One dead host is no outage."""
LONGEST_PROBE = timedelta(seconds=60)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 60


@dataclass(frozen=True)
class Symptom:
    """A handler's error that may be the provider's fault."""

    reason: str
    certain: bool = False
    """The handler raised `Unavailable`, and not just an exception that `outage` lists."""
    retry_after: float | None = None


@dataclass(frozen=True)
class Verdict:
    uses_attempt: bool
    wait: float = 0
    """If it uses none: the seconds after which the item is due again."""


@dataclass(frozen=True)
class Provider:
    """What is known about the system that a job calls, or that the jobs of a shared limit do."""

    reason: str | None = None
    failing_since: datetime | None = None
    """The first failure since the last success."""
    suspects: tuple[str, ...] = ()
    recoveries: int = 0
    """How often a success has followed a failure. An item notes this number when it fails."""
    held_since: datetime | None = None
    probe_at: datetime | None = None
    failed_probes: int = 0

    def succeeded(self, *, probe: bool) -> "Provider":
        """A call that was already under way when the hold began proves nothing."""
        if self.failing_since is None or (self.held_since and not probe):
            return self
        return Provider(recoveries=self.recoveries + 1)

    def failed(self, symptom: Symptom, suspect: str, now: datetime, *, probe: bool) -> "Provider":
        provider = replace(self, reason=symptom.reason, failing_since=self.failing_since or now)
        if self.held_since:
            if probe:
                return provider.probe_ended(now, symptom.retry_after)
            return replace(
                provider, probe_at=max(self.probe_at or now, now + timedelta(seconds=symptom.retry_after or 0))
            )
        suspects = self.suspects if suspect in self.suspects else (*self.suspects, suspect)
        if not symptom.certain and len(suspects) < SUSPECTS:
            return replace(provider, suspects=suspects)
        return replace(provider, suspects=(), held_since=now, probe_at=now + _pause(0, symptom.retry_after))

    def probe_began(self, now: datetime) -> "Provider":
        return replace(self, probe_at=now + LONGEST_PROBE)

    def probe_ended(self, now: datetime, retry_after: float | None = None) -> "Provider":
        """In any way but success."""
        if self.held_since is None:
            return self
        failed_probes = self.failed_probes + 1
        return replace(self, failed_probes=failed_probes, probe_at=now + _pause(failed_probes, retry_after))

    def resumed(self) -> "Provider":
        return Provider(recoveries=self.recoveries)

    def judge(self, noted_recoveries: int | None, now: datetime, max_outage: float, *, probe: bool) -> Verdict:
        """On a failure that is yet to be counted. The item noted `noted_recoveries` when it last failed like this."""
        age = (now - (self.failing_since or now)).total_seconds()
        if self.held_since:
            return Verdict(uses_attempt=probe and age > max_outage)
        others_succeeded = noted_recoveries is not None and self.recoveries > noted_recoveries
        # Waiting as long as the trouble has lasted doubles the pause each time.
        wait = min(max(age, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        return Verdict(others_succeeded or age > max_outage, wait)


def _pause(failed_probes: int, retry_after: float | None) -> timedelta:
    backoff = min(_FIRST_PAUSE_SECONDS * 2 ** min(failed_probes, 10), _LONGEST_PAUSE_SECONDS)
    return timedelta(seconds=backoff if retry_after is None else retry_after)
