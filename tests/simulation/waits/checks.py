"""Promise 12, judged after each transaction by the stored rows alone."""

from tests.simulation.waits.workload import CHILDREN
from tests.simulation.world import require

_ENDED = ("done", "cancelled")


class Checks:
    def __init__(self, trial):
        self._world, self._mirror, self._calls = trial.world, trial.mirror, trial.workload.calls
        self._committed_at = {}
        """By the name of a signal."""

    def after_step(self, actor, changes):
        for old, new in changes["signals"]:
            if old is None:
                self._committed_at[new.name] = self._world.now()
        before, steps = {old.id: old for old, _ in changes["items"] if old}, []
        for old, new in changes["checkpoints"]:
            require(new and not (old and old.ended_at), "A checkpoint that has ended stays as it is", old, new)
            require(not old or old.deadline == new.deadline, "A deadline does not move", old, new)
            if new.kind == "step":
                call, item = self._calls[int(new.value)], before.get(new.item_id) or self._mirror.items[new.item_id]
                holds = (call.item_id, call.token, call.process) == (item.id, item.token, actor.process)
                require(holds and not item.stopping, "Only the call that holds the claim stores a step", new, item)
                steps.append(int(new.value))
            elif new.ended_at and new.kind != "gather":
                self._check_wait(new)
        written = sorted(row.call for _, row in changes["writes"])
        mailed = sorted(int(new.payload) for old, new in changes["items"] if old is None and new.job == "mail")
        expected = sorted(number for number in steps if self._calls[number].wrote)
        require(written == expected, "A step's writes commit with it, exactly once", written, expected)
        require(mailed == sorted(steps), "A step's enqueues commit with it, exactly once", mailed, steps)

    def at_rest(self):
        for gather in self._mirror.gathers.values():
            parent, children = self._mirror.items[gather.item_id], self._children(gather)
            if parent.state == "cancelled" or parent.generation != gather.generation:
                ended = all(child.state in _ENDED for child in children)
                require(ended, "Children are cancelled with their parent", parent, *children)
            require(len(children) <= len(CHILDREN), "Each child is stored once", *children)

    def unfinished(self):
        """The children of a parent that has been redone stay cancelled, since it has new ones."""
        items, gathers = self._mirror.items, self._mirror.gathers.values()
        old = [gather for gather in gathers if items[gather.item_id].generation != gather.generation]
        given_up = {child.id for gather in old for child in self._children(gather) if child.state == "cancelled"}
        return [item for item in items.values() if item.state != "done" and item.id not in given_up]

    def _children(self, gather):
        return [item for item in self._mirror.items.values() if item.run_id == 2**52 + gather.id]

    def _check_wait(self, checkpoint):
        signal = self._mirror.signals.get(checkpoint.signal_name)
        if checkpoint.value is not None:
            in_time = signal and signal.payload == checkpoint.value and signal.sent_at <= checkpoint.deadline
            require(in_time, "A wait gives only a signal that was sent in time", checkpoint, signal)
            return
        require(checkpoint.ended_at >= checkpoint.deadline, "No wait ends before its time", checkpoint)
        missed = signal and self._committed_at[signal.name] <= checkpoint.deadline
        require(not missed, "A signal is never missed", checkpoint, signal)
