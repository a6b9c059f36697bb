"""Planning a new project from a template project, with the options of `flow new` on top."""

from collections.abc import Iterator
from dataclasses import replace

from fanflow.errors import FlowError
from fanflow.project import RECORD
from fanflow.scaffold import code
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.plan import Project
from fanflow.scaffold.changes import CannotEdit, Change, Snapshot
from fanflow.scaffold.create import NewProject
from fanflow.scaffold.dependency import with_extras_of
from fanflow.scaffold.merge_change import plan_merge
from fanflow.scaffold.names import branch_name
from fanflow.scaffold.options import (
    Options,
    as_new_project,
    changes_merge,
    with_merge_options,
    with_options,
)
from fanflow.scaffold.record import Record, parse_record
from fanflow.scaffold.render import encoded, render
from fanflow.scaffold.template_project.edits import TemplateProject
from fanflow.scaffold.template_project.source import Location
from fanflow.scaffold.three_way.files import merge_files
from fanflow.scaffold.three_way.sides import Rules
from fanflow.scaffold.versions import this_version


def fetch(typed: str) -> TemplateProject:
    """Return the template project that `--template` names."""
    hint = "check the folder or URL, and use a fanflow that is as new as the template's"
    with Location.parse(typed).opened(hint) as repository:
        return repository.latest()


def plan_from_project(options: Options, runtime_spec: str, member: str | None) -> NewProject:
    """Plan the project. Raises FlowError if an option collides with the template's edits."""
    template, location = fetch(str(options.template)), Location.parse(str(options.template))
    answers = as_new_project(template.record.answers, options)
    spec = with_extras_of(answers.runtime_spec, runtime_spec)
    answers = replace(answers, runtime_spec=spec, member=member)
    source = location.as_source(template.commit, options.destination)
    record = Record(answers, render(answers), this_version(), source)
    files = _with_edits(template, record)
    warnings = [*template.warnings, *_check_card(files, answers)]
    try:
        files = _with_options(files, record, options)
        if changes_merge(options):
            plan = plan_merge(files, lambda each: with_merge_options(each, options))
            files, warnings = files.after(plan.changes), [*warnings, *plan.notes]
    except CannotEdit as error:
        hint = "nothing was written; leave the option out, and change the new project by hand"
        message = f"an option collides with the template's edits: {error}"
        raise CannotEdit(message, at=f"{location.place}: {error.at}", hint=hint) from None
    return NewProject(parse_record(files.read(RECORD)).answers, files.changes, warnings)


def _with_edits(template: TemplateProject, record: Record) -> Snapshot:
    contents, merged = template.applied_to(record, keeps_edited=True)
    for place in merged.code_conflicts:
        raise FlowError(
            "the template's edits conflict with what this fanflow generates",
            code="BAD_TEMPLATE",
            at=place.at,
            hint="nothing was written; run `flow update` in the template, and commit it",
        )
    changes = (
        Change(path, None, content, is_executable=template.is_executable(path, record))
        for path, content in contents.items()
    )
    return Snapshot(None, [*changes, record.as_change(None)])


def _check_card(files: Snapshot, answers: Answers) -> Iterator[str]:
    """Refuse a project that would share the template's id, and so its stored tasks."""
    card = f"{answers.package}/agent_card.py"
    if not any(
        str(answers.card_id).encode() in (e.after or b"") for e in files.changes if e.path != RECORD
    ):
        hint = f"nothing was written; in the template, write the id as it is in its {RECORD}"
        message = "the template's card cannot be given a new id"
        raise FlowError(message, code="BAD_TEMPLATE", at=card, hint=hint)
    if code.python(answers.name).encode() not in (files.read(card) or b""):
        yield f"give the flow its own name in {card}"


def _with_options(files: Snapshot, record: Record, options: Options) -> Snapshot:
    """Change the branches that the template has by rendering, and add others with the editor.

    The editor follows the graph as it is written, where a rendering knows only the generated one.
    """
    wanted, count = with_options(record.answers, options), len(record.answers.branches)
    answers = wanted.with_branches(wanted.branches[:count])
    if answers != record.answers:
        new = replace(record, answers=answers, files=render(answers))
        merged = merge_files(files.read, encoded(record.files), encoded(new.files), Rules())
        for place in (*merged.code_conflicts, *merged.kept):
            raise CannotEdit(f"both change `{place.name or place.path}`", at=place.at)
        files = files.after([*merged.changes, new.as_change(None)])
    with_no_callee = {branch_name(each) for each in options.branches if "=" not in each}
    for branch in wanted.branches[count:]:
        project = Project(files)
        is_host_given = options.named_provider or branch.base_url != record.answers.base_url
        if branch.name in with_no_callee and not is_host_given:
            project.check_implied_host(branch)
        files = files.after(project.plan_add(branch).changes)
    return files
