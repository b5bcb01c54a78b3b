"""The command that removes a customer's data."""

from cronfan.admin import erasing
from cronfan.admin.actors import actor
from cronfan_tools import shapes
from cronfan_tools.cli.app_option import AppOption, ready_app
from cronfan_tools.cli.key_files import require_match
from cronfan_tools.cli.options import By, DryRun, GroupFilter, JobArgument, Json, KeyFiles, KeyFilter, selection
from cronfan_tools.cli.output import mention_unmatched, print_json, say
from cronfan_tools.wording import counted


def erase(
    job: JobArgument,
    key: KeyFilter = None,
    keys_from: KeyFiles = None,
    group: GroupFilter = None,
    dry_run: DryRun = False,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Remove the payloads, results and errors of some keys or a group, in every period. Keys and outcomes stay."""
    loaded = ready_app(app)
    chosen = selection(loaded, job, None, key, keys_from, group, None, None)
    done = erasing.erase(loaded, chosen, dry_run=dry_run, by=actor(by, "cli"))
    if as_json:
        print_json(shapes.extended(shapes.Erased, done, dry_run=dry_run))
    elif done.items or done.followers or done.schedule:
        for name, count in {job: done.items, **done.followers}.items():
            say(f"{'Would erase' if dry_run else 'Erased'} {counted(count, 'item')} of {name}.")
        if done.cancelled:
            say(f"{'Would cancel' if dry_run else 'Cancelled'} {counted(done.cancelled, 'unfinished item')} of {job}.")
        if done.schedule:
            say(f"{'Would remove' if dry_run else 'Removed'} the run-time schedule {done.schedule}.")
    else:
        say(f"No item of {job} that matches has anything left to erase.")
    mention_unmatched(done.unmatched, "item")
    if keys_from:
        require_match(chosen.key, done.unmatched, "item")
