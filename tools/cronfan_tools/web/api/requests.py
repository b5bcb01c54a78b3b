"""What a request may say. These models check it, and describe it in the OpenAPI document."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from cronfan.durations import LONGEST_SECONDS
from cronfan.model.enqueue_rules import OnConflict
from cronfan.model.item_states import ItemState
from cronfan.sources import MAX_KEY_BYTES, key_text

MOST_IN_A_LIST = 1000

Text = Annotated[str, StringConstraints(min_length=1, max_length=MAX_KEY_BYTES), AfterValidator(key_text)]
Key = Annotated[str | int, Field(description="Text of 1 to 255 bytes, or a whole number."), AfterValidator(key_text)]
Words = Annotated[str, StringConstraints(max_length=200, pattern=r"\S")]
Id = Annotated[int, Field(ge=1, le=2**63 - 1)]
Limit = Annotated[int, Field(ge=1, le=MOST_IN_A_LIST)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class RunsQuery(Request):
    limit: Limit = 20
    before: Text | None = Field(None, description="The period at which the previous page ended.")


class ItemsQuery(Request):
    period: Text | None = None
    state: ItemState | None = None
    key: Text | None = None
    group: Text | None = None
    error: Words | None = None
    stale: bool = False
    limit: Limit = 50
    before: Id | None = Field(None, description="The id at which the previous page ended.")


class HistoryQuery(Request):
    limit: Limit = MOST_IN_A_LIST


class NewItem(Request):
    key: Key | None = None
    payload: Any = None
    group: Key | None = None
    delay: Annotated[float, Field(ge=0, le=LONGEST_SECONDS)] | None = Field(None, description="In seconds.")
    again: bool = False
    on_conflict: OnConflict = Field("error", description="A known key with another payload is a 409, or is ignored.")
    by: Words = Field("api", description="The name for the audit trail, which records `again`.")


NewItems = Annotated[list[NewItem], Field(max_length=MOST_IN_A_LIST)]


class Change(Request):
    by: Words = Field("api", description="The name for the audit trail.")


class Signal(Change):
    payload: Any = None
    replace: bool = Field(False, description="Mend the payload of a signal that was sent.")
    on_conflict: OnConflict = Field("error", description="A known name with another payload is a 409, or is ignored.")


class Rehearsable(Change):
    dry_run: bool = False


class Run(Change):
    period: Text | None = None
    extra: bool = False
    force: bool = Field(False, description="Run a period that is not due yet, in place of its scheduled run.")


class Backfill(Rehearsable):
    start: Text = Field(alias="from", description="An ISO date or time, in the job's zone unless it has one.")
    end: Text = Field(alias="to")


class Filters(Rehearsable):
    period: Text | None = None
    keys: Annotated[list[Key], Field(min_length=1, max_length=MOST_IN_A_LIST)] | None = None
    group: Key | None = None
    error: Words | None = None
    id: Id | None = None


class Retry(Filters):
    state: Literal["dead", "cancelled"] = "dead"
    refresh: bool = False


class Cancel(Filters):
    state: Literal["queued", "dead"] | None = None
    all: bool = False
    running: bool = False
    kill: bool = False


class Redo(Filters):
    refresh: bool | None = None
    stale: bool = False
    all: bool = False
    followers: Literal["all", "none"] | Annotated[list[Text], Field(max_length=MOST_IN_A_LIST)] | None = None


class Erase(Rehearsable):
    keys: Annotated[list[Key], Field(min_length=1, max_length=MOST_IN_A_LIST)] | None = None
    group: Key | None = None


class Rescan(Rehearsable):
    period: Text


class Resume(Rehearsable):
    skip_missed: bool = False


class Approve(Rehearsable):
    period: Text | None = None


class Dismiss(Change):
    period: Text | None = None
