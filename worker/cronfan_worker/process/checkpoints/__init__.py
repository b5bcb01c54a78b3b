"""What a worker does for `ctx.step`, `sleep`, `wait_for` and `gather`. It is made when a call first uses one."""

from cronfan_worker.process.checkpoints.methods import Checkpoints

__all__ = ["Checkpoints"]
