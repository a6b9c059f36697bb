"""Planning `flow eval --apply`: a change of merge, and the removal of the other branches."""

from collections.abc import Sequence
from dataclasses import replace

from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.plan import Project
from fanflow.scaffold.catalog import template_like
from fanflow.scaffold.changes import Change, Snapshot
from fanflow.scaffold.merge_change import plan_merge


def plan_rearrangement(
    files: Snapshot, *, keep: Sequence[str], standby: str | None, arbiter: str | None
) -> tuple[list[Change], list[str]]:
    """Return the changes that make the flow a vote or cascade of the branches to `keep`, and notes.

    With a `standby`, any two like ballots settle it. No prompt changes, as the branches' measured
    answers would then no longer hold.
    """

    def rearranged(old: Answers) -> Answers:
        votes = old.merge_kind.votes or len(keep) > 1
        return replace(
            old,
            template=template_like("python", "parallel").name,  # No router may pass a branch over.
            merge="cascade" if arbiter else "vote" if votes else "first",
            merge_with=None,
            agree=2 if standby else None,
            asks_for_mark=old.asks_for_mark and (old.merge_kind.votes or not votes),
        ).with_roles([standby] if standby else [], arbiter)

    plan = plan_merge(files, rearranged)
    files, notes = files.after(plan.changes), plan.notes
    for name in (each.name for each in Project(files).branches() if each.name not in keep):
        removal = Project(files).plan_remove(name)
        files, notes = files.after(removal.changes), [*notes, *removal.notes]
    return files.changes, notes
