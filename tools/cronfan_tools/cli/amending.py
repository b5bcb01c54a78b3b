"""The commands that put a finished run right."""

from typing import Annotated

import typer

from cronfan.admin import amendments, approving
from cronfan.admin.actors import actor
from cronfan.admin.amendments import Amendment, Consequence, Followers
from cronfan.errors import UsageError
from cronfan_tools import shapes
from cronfan_tools.cli.app_option import AppOption, ready_app
from cronfan_tools.cli.key_files import require_match
from cronfan_tools.cli.options import (
    By,
    DryRun,
    ErrorFilter,
    GroupFilter,
    IdFilter,
    JobArgument,
    Json,
    KeyFiles,
    KeyFilter,
    PeriodFilter,
    StaleFilter,
    selection,
)
from cronfan_tools.cli.output import mention_unmatched, print_json, say
from cronfan_tools.cli.starting import mention_obstacles
from cronfan_tools.periods import period_key
from cronfan_tools.wording import command, counted, listed


def redo(
    job: JobArgument,
    period: PeriodFilter = None,
    key: KeyFilter = None,
    keys_from: KeyFiles = None,
    group: GroupFilter = None,
    error: ErrorFilter = None,
    item_id: IdFilter = None,
    stale: StaleFilter = False,
    everything: Annotated[
        bool, typer.Option("--all", help="In every period, and without a filter every item.")
    ] = False,
    followers: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B|all|none", help="The followers to redo too. The others that have run become stale."),
    ] = None,
    refresh: Annotated[
        bool | None, typer.Option(help="Read the payloads from the source again, or repeat them as they are stored.")
    ] = None,
    dry_run: DryRun = False,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Run done items again, under new idempotency keys: what they charge or send, they do once more."""
    loaded, named = ready_app(app), _followers(followers)
    chosen = selection(loaded, job, period, key, keys_from, group, error, item_id, stale)
    who = actor(by, "cli")
    done = amendments.redo(
        loaded, chosen, followers=named, everything=everything, refresh=refresh, dry_run=dry_run, by=who
    )
    wanted = "stale item" if stale else "done item"
    if as_json:
        print_json(shapes.extended(shapes.Amended, done, dry_run=dry_run))
    elif done.items:
        periods = f" for {listed(done.periods)}" if done.periods else ""
        verb = "Would redo" if dry_run else "Redoing"
        say(f"{verb} {counted(done.items, wanted)} of {job}{periods}, under new idempotency keys.")
        _say_consequences(done, dry_run)
        if named is None and any(each.effect == "stale" and each.items for each in done.followers):
            say("To go ahead, say which followers to redo too, with --followers NAMES, all or none.")
        if done.must_say_refresh:
            say("To go ahead, say --refresh to read the payloads again, or --no-refresh to repeat them as stored.")
    else:
        say(f"No {wanted} of {job} matches, so there is nothing to redo.")
    mention_unmatched(done.unmatched, wanted)
    if keys_from:
        require_match(chosen.key, done.unmatched, wanted)
    if done.items and not dry_run:
        mention_obstacles(loaded, job, needs_leader=bool(done.waits_for or refresh or loaded.settings.broker_url))


def _followers(given: list[str] | None) -> Followers:
    if given is None:
        return None
    names = {name.strip() for each in given for name in each.split(",")} - {""}
    if not names or (len(names) > 1 and names & {"all", "none"}):
        raise UsageError("--followers takes the names of jobs, as in pdf,mail, or else just one of all and none")
    return names.pop() if len(names) == 1 else names


def rescan(
    job: JobArgument,
    period: Annotated[str, typer.Option(metavar="P", help="The run to add to.")],
    dry_run: DryRun = False,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Read a run's source again, and add only the keys that are new. Nothing that is done runs again."""
    loaded = ready_app(app)
    done = amendments.rescan(loaded, job, period_key(loaded, job, period), dry_run=dry_run, by=actor(by, "cli"))
    if as_json:
        print_json(shapes.extended(shapes.Amended, done, dry_run=dry_run))
    else:
        verb = "would" if dry_run else "will"
        say(
            f"The scheduler {verb} read the source of {job} for {done.periods[0]} again, and add the keys that are new."
        )
        _say_consequences(done, dry_run, only_if="if a key is new")
    if not dry_run:
        mention_obstacles(loaded, job)


def _say_consequences(done: Amendment, dry_run: bool, only_if: str = "") -> None:
    for each in done.followers:
        say(f"  {each.job}: {' '.join(filter(None, [_fate(each, dry_run), only_if]))}")
    if done.waits_for:
        say(f"It {'would begin' if dry_run else 'begins'} once {' and '.join(done.waits_for)} has succeeded.")


def _fate(follower: Consequence, dry_run: bool) -> str:
    will = "would" if dry_run else "will"
    what = "its run" if follower.items is None else counted(follower.items, "item")
    if follower.effect == "follows":
        return f"{will} follow, with nothing done twice"
    return f"{what} {will} {'be done again' if follower.effect == 'redone' else 'not run again, and become stale'}"


def dismiss(
    job: JobArgument,
    period: Annotated[
        str | None, typer.Option(metavar="P", help="The run. Without it, stale enqueued items, or the job's removal.")
    ] = None,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Accept a failed or stale run as it is, so that it is no longer a problem."""
    loaded = ready_app(app)
    key = period_key(loaded, job, period)
    kinds = amendments.dismiss(loaded, job, key, by=actor(by, "cli"))
    if as_json:
        print_json(shapes.Dismissed(job, key, kinds))
    elif kinds == ["needs_approval"]:
        say(f"Declined the items that {job} lacks for {key}.")
    elif "stalled" in kinds:
        say(f"Dismissed {key} of {job}, which ends the wait.")
    elif "orphaned" in kinds:
        say(f"Accepted that {job} has left the code{', and its stale items' * ('stale' in kinds)}.")
    elif kinds:
        what = f"the run of {job} for {key}" if key else f"the enqueued items of {job}"
        say(f"Accepted {what} as {' and '.join(kind.removesuffix('_run') for kind in kinds)}.")
    elif key:
        say(f"The run of {job} for {key} is neither failed nor stale, or was dismissed before. Nothing changed.")
    else:
        say(f"No enqueued item of {job} is stale. Name a run with --period; {command('runs', job)} lists them.")


def approve(
    job: JobArgument,
    period: Annotated[str | None, typer.Option(metavar="P", help="The run. Without it, all that waits.")] = None,
    dry_run: DryRun = False,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Let work go on that waits for approval, or for a worker that fits. `cancel` declines it."""
    loaded = ready_app(app)
    key = period_key(loaded, job, period)
    if dry_run:
        _show_preview(job, approving.preview(loaded, job, key), as_json)
        return
    done = approving.approve(loaded, job, key, by=actor(by, "cli"))
    if as_json:
        print_json(done)
        return
    if done.periods:
        say(f"Approved {job} for {listed(done.periods)}.")
    if done.items:
        say(f"{counted(done.items, 'item')} of {job} will run with the payload that is stored.")
    if not done.periods and not done.items:
        say(f"Nothing of {job} waits for approval there. Nothing changed.")


def _show_preview(job: str, found: approving.Preview, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    from cronfan_tools.cli.review_view import show_review

    for review in found.reviews:
        show_review(review)
    if found.periods:
        say(f"This would approve {job} for {listed(found.periods)}.")
    if found.items:
        say(f"{counted(found.items, 'item')} of {job} would run with the payload that is stored.")
    if not found.periods and not found.items:
        say(f"Nothing of {job} waits for approval there.")
