"""What every check has."""


class Check:
    def __init__(self, trial):
        self.trial, self.world, self.mirror = trial, trial.world, trial.mirror

    def after_step(self, actor, changes):
        """`changes` holds, by table, the (old, new) rows of what the actor has just committed."""

    def at_end(self):
        pass

    def call_of(self, running_item):
        return self.trial.workload.calls.get((running_item.id, running_item.token))


def entered(state, changes):
    """The (old, new) rows of the items that came into a state."""
    return [
        (old, new) for old, new in changes["items"] if new and new.state == state and (not old or old.state != state)
    ]
