"""An app with renamed jobs, as the database knows it. The services and operations work on this, and need no aliases."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from cronfan.job.job import Job
from cronfan.job.revisions import Revisions
from cronfan.model.definition import Definition
from cronfan.model.names import Names


class StoredApp:
    """Stands in for the app. Its jobs have their stored names, and all else is the app's own."""

    def __init__(self, app: Any, names: Names) -> None:
        self._app, self._names = app, names
        self.jobs = {names.stored(name): self._stored_job(job) for name, job in app.jobs.items()}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._app, name)

    @cached_property
    def revisions(self) -> Revisions:
        return Revisions(self.jobs)

    def definitions(self) -> Mapping[str, Definition]:
        return self._definitions

    @cached_property
    def _definitions(self) -> Mapping[str, Definition]:
        coded = self._app.definitions()
        return {self._names.stored(name): self._stored_definition(each) for name, each in coded.items()}

    def _stored(self, *_: object) -> Self:
        return self

    def _stored_job(self, job: Job[Any]) -> Job[Any]:
        stored = copy(job)
        stored.name, stored.definition = self._names.stored(job.name), self._stored_definition(job.definition)
        stored._app = self
        return stored

    def _stored_definition(self, definition: Definition) -> Definition:
        stored = self._names.to_stored(definition)
        return replace(stored, was=None) if stored.was else stored
