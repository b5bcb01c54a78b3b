"""Running a claimed item, or a batch of them, on a thread."""

import time
from contextvars import copy_context

from cronfan import App
from cronfan.store.db.database import Database
from cronfan_worker.process.batches import run_batch
from cronfan_worker.process.call import Call
from cronfan_worker.process.caller import Caller
from cronfan_worker.process.tasks import Task
from cronfan_worker.shared_slots import SharedSlots


class Executor:
    def __init__(self, app: App, database: Database, slots: SharedSlots) -> None:
        self.caller = Caller(app, database, slots)

    def execute(self, task: Task, thread: int) -> None:
        """Run the task, with its companions, and fill in the results. This never raises."""
        caller = self.caller
        if task.turn:
            time.sleep(task.turn.wait)
        if not caller.may_start(task):
            task.hand_back()
        elif task.origin.job.definition.batch:
            run_batch(caller, [task, *task.companions], thread)
        else:
            call = Call(caller.app, caller.database, [task], caller.slots, thread)
            # In a copy, so that the next item on this thread sees none of the context variables that this one sets.
            context = copy_context()
            context.run(caller.conclude, call, context.run(caller.run, call))
