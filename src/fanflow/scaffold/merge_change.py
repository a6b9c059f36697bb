"""Planning a change of a project's merge: change its answers, render, and merge three ways."""

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from fanflow.errors import UsageError
from fanflow.project import RECORD
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.groups import BranchGroup
from fanflow.scaffold.branch.python.read import groups_of, readable_builder
from fanflow.scaffold.branch.python.source import definition
from fanflow.scaffold.branch_kinds import BranchSpec
from fanflow.scaffold.catalog import TEMPLATES
from fanflow.scaffold.changes import CannotEdit, Change, Snapshot, diff
from fanflow.scaffold.config_file import (
    agents_in,
    argument,
    constants_in,
    literal,
    models_in,
    with_written_default,
)
from fanflow.scaffold.record import Record, parse_record
from fanflow.scaffold.render import encoded, render
from fanflow.scaffold.three_way.files import Contents, Merged, merge_files
from fanflow.scaffold.three_way.sides import Rules
from fanflow.scaffold.versions import this_version

MERGE_NODE, MERGE_FUNCTION = "merge", "merge_node"
PROMPTS = ("instructions", "INSTRUCTIONS")


@dataclass(frozen=True)
class MergePlan:
    """The changes that give a project the merge of `answers`, with notes for the user."""

    changes: list[Change]
    notes: list[str]
    answers: Answers


def plan_merge(files: Snapshot, change: Callable[[Answers], Answers]) -> MergePlan:
    """Plan the new merge that `change` gives the project's answers.

    Raises CannotEdit, with the change to make by hand, if an edit of the owner's is in the way.
    """
    record = _current_record(files)
    draft = Draft.load(files, record.answers.package)
    old = _as_written(record.answers, draft)
    new = replace(change(old), merge_with=change(_with_written_models(old, draft)).merge_with)
    if new.instructions is None and _has_unread_instructions(old, draft):
        new = new.with_instructions("")  # The models go on sharing them.
    base, rendered = encoded(render(old)), render(new)
    merged = merge_files(files.read, base, encoded(rendered), Rules(yours_win=PROMPTS))
    after = Draft.load(files.after(merged.changes), new.package)
    try:
        _check_no_edit_is_in_the_way(merged, draft)
        _check_result(draft, after, old, new)
    except CannotEdit as error:
        raise error.with_manual_steps({"Make this change:": _wanted(base, rendered)}) from None
    stored = _without_hand_written(new, record.answers)
    record = replace(record, answers=stored, files=rendered if stored == new else render(stored))
    changes = [*merged.changes, record.as_change(files.read(RECORD))]
    notes = [*_notes(merged, after, old, new)]
    return MergePlan([each for each in changes if each.before != each.after], notes, new)


def _current_record(files: Snapshot) -> Record:
    record = parse_record(files.read(RECORD))
    if not record.answers.manifest.takes_merge:
        templates = " and ".join(name for name in TEMPLATES if TEMPLATES[name].takes_merge)
        raise UsageError(
            f"the project is from {record.answers.template}, which has no kinds of merge",
            hint=f"edit its code; only {templates} have them",
        )
    if record.version != this_version():
        hint = "run `flow update` first"
        raise CannotEdit("the project's files are from an older fanflow", at=RECORD, hint=hint)
    return record


def _as_written(answers: Answers, draft: Draft) -> Answers:
    """Return the answers that describe the code as it is, with the owner's edits to the merge.

    A branch that was written by hand counts as a function of the owner's, so it can take a role.
    """
    with suppress(CannotEdit):
        group, recorded = _group_in(draft, answers), {b.name: b for b in answers.branches}
        answers = replace(answers, arbiter=group.arbiter).with_branches(
            replace(
                recorded.get(name, BranchSpec(name, python=True)), standby=name in group.standbys
            )
            for name in group.branches
            if name.isidentifier()
        )
    constants = constants_in(draft)
    if answers.merge_kind.votes:
        choices = literal(constants.get("CHOICES")) if answers.choices else None
        agree = literal(argument(constants.get("VOTE"), "agree"))
        answers = replace(answers, agree=agree if isinstance(agree, int) else None)
        if isinstance(choices, list) and all(isinstance(each, str) for each in choices):
            answers = replace(answers, choices=tuple(choices))
    own = _own_instructions(answers, draft)
    return answers if own is None else replace(answers, instructions=own)


def _with_written_models(answers: Answers, draft: Draft) -> Answers:
    """Return answers with only the models that config.py has now, to choose a writer or judge."""
    answers, models = with_written_default(answers, draft), models_in(draft)
    if answers.with_default_model("") not in models:
        answers = replace(answers, runtime_source="registry")
    names = (BranchSpec(each.name, python=True) for each in answers.branches)
    return answers.with_branches([*models, *names])


def _own_instructions(answers: Answers, draft: Draft) -> str | None:
    """Return the owner's part of INSTRUCTIONS, or None if the rest is not as it was generated."""
    value = constants_in(draft).get("INSTRUCTIONS")
    if answers.choices and isinstance(value, ast.BinOp) and "CHOICES" in ast.unparse(value.right):
        value = value.left
    text = literal(value)
    if answers.instructions is None or not isinstance(text, str):
        return None
    if not answers.answer_format:
        return text
    own, found, rest = text.rpartition(answers.answer_format)
    return own.removesuffix(" ") if found and not rest else None


def _has_unread_instructions(answers: Answers, draft: Draft) -> bool:
    is_used = answers.instructions is not None and "INSTRUCTIONS" in draft.searchable_text(
        draft.config
    )
    return is_used and _own_instructions(answers, draft) is None


def _without_hand_written(new: Answers, recorded: Answers) -> Answers:
    names = {each.name for each in recorded.branches}
    stored = new.with_branches([b for b in new.branches if b.name in names] or new.branches)
    is_implied = stored.arbiter_name == new.arbiter_name
    return stored if is_implied else replace(stored, arbiter=new.arbiter_name)


def _check_no_edit_is_in_the_way(merged: Merged, draft: Draft) -> None:
    """Refuse a conflict, or kept code that would go on acting as the old merge."""
    kept_code = [p for p in merged.kept if p.path.endswith(".py") and p.path != draft.config]
    for place in (*merged.code_conflicts, *kept_code):
        if not place.path.endswith("/agent_card.py"):  # Only its example follows the merge.
            subject = f"`{place.name}`" if place.name else "this"
            raise CannotEdit(f"you have edited {subject}, which has to change", at=place.at)


def _check_result(before: Draft, after: Draft, old: Answers, new: Answers) -> None:
    """Refuse a result that merged cleanly, and yet would not run the new merge."""
    for name in constants_in(before).keys() - constants_in(after).keys():
        for at in after.mentions(rf"\bconfig(\.| import .*)\b{name}\b"):
            raise CannotEdit(f"your code uses `{name}`, which the new merge does not have", at=at)
    group, builder = _group_in(after, new), readable_builder(after)
    action = builder.nodes[MERGE_NODE].args["fn"]
    is_generated = action.last_name == MERGE_FUNCTION and definition(after, action)
    if not (is_generated or (old.merge_kind.votes and new.merge_kind.votes)):
        raise CannotEdit(f"the merge node does not run `{MERGE_FUNCTION}`", at=action.at)
    standbys = {each.name for each in new.branches if each.standby}
    if group.arbiter != new.arbiter_name or not standbys <= {*group.standbys}:
        message = "the vote or its branches are not written as they were generated"
        raise CannotEdit(message, at=action.at)


def _group_in(draft: Draft, answers: Answers) -> BranchGroup:
    for group in groups_of(draft, readable_builder(draft), answers.manifest):
        if group.join == MERGE_NODE:
            return group
    raise CannotEdit(f'no branches meet at a node named "{MERGE_NODE}"', at=draft.graph)


def _wanted(base: Contents, rendered: dict[str, str]) -> str:
    """Return the diff of the generated code and its tests."""
    changes = (Change(path, base.get(path), text.encode()) for path, text in rendered.items())
    code = (each for each in changes if each.path.endswith((".py", ".toml")))
    return "\n".join(line for each in code for line in diff(each))


def _notes(merged: Merged, after: Draft, old: Answers, new: Answers) -> Iterator[str]:
    for place in merged.kept:
        if place.path == after.config and not place.is_named(["instructions"]):
            yield f"kept `{place.name}` in {place.path}, as you have edited it"
    for path in dict.fromkeys(each.path for each in merged.conflicts):
        yield f"{path} may describe the old merge, as your edits there were kept"
    yield from _notes_on_instructions(after, old, new)
    if new.merge_with and new.merge_with.callee != (old.merge_with and old.merge_with.callee):
        yield from new.merge_with.kind.notes_on_branch(new.merge_with, new.branches)


def _notes_on_instructions(after: Draft, old: Answers, new: Answers) -> Iterator[str]:
    """Name the instructions that are the owner's, and so were written for the old merge."""
    prompts = {name: argument(call, "instructions") for name, call in agents_in(after).items()}
    if old.merge_with:
        own = prompts.pop(name := old.merge_with.constant, None)
        wanted = new.merge_with and new.merge_with.instructions
        if own and wanted and new.merge != old.merge and literal(own) != wanted:
            yield f"{name} keeps your instructions: check that they suit {new.merge}"
    if new.answer_format and not old.answer_format:
        for name, own in prompts.items():
            if not (own and ast.unparse(own) == "INSTRUCTIONS"):
                yield f'{name} does not use INSTRUCTIONS: have it end with "Answer: …"'
    asks_for_mark = "Answer:" in after.searchable_text(after.config)
    if asks_for_mark and old.answer_format and not new.answer_format:
        yield f'{after.config} still tells a model to end with "Answer: …", as a vote needed'
