"""What adding or removing a branch would change. Nothing here writes."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fanflow.errors import FlowError
from fanflow.project import RECORD
from fanflow.scaffold.answers import Options, answers_to
from fanflow.scaffold.branch.dependencies import add_variable, drop_variable
from fanflow.scaffold.branch.draft import Draft, Unsure
from fanflow.scaffold.branch.groups import BranchGroup
from fanflow.scaffold.branch.python.editor import add, remove
from fanflow.scaffold.branch.python.read import callees
from fanflow.scaffold.catalog import Language, template_like
from fanflow.scaffold.changes import Change, read, saved_like
from fanflow.scaffold.kinds import BranchSpec
from fanflow.scaffold.record import read_record
from fanflow.scaffold.render import fragments
from fanflow.urls import without_secrets

if TYPE_CHECKING:
    from fanflow.scaffold.branch.yaml.editor import GraphFileEditor


@dataclass(frozen=True)
class BranchPlan:
    changes: list[Change]
    notes: list[str]
    branch: str


@dataclass(frozen=True)
class Listed:
    name: str
    callees: list[str]
    leads_to: str
    is_standby: bool


class _PythonEditor:
    language: Language = "python"
    callees = staticmethod(callees)
    add = staticmethod(add)
    remove = staticmethod(remove)


class Project:
    """A project's files as they were when it was opened. It need not have a record."""

    def __init__(self, root: Path) -> None:
        self._draft = Draft.of(root)
        self._recorded = read(root, RECORD)
        self._record = None if self._recorded is None else read_record(root)
        self._editor = _editor_for(self._draft)
        answers = self._record.answers if self._record else answers_to(Options(), "")
        language = self._editor.language
        if language != answers.manifest.language:
            self._record = None  # It is of a graph in the other language.
            template = template_like(language, "parallel")
            source = "local" if template.needs_model else answers.runtime_source
            answers = replace(answers, template=template.name, runtime_source=source)
        self.answers = answers

    def branches(self) -> list[Listed]:
        return [
            Listed(
                name,
                [without_secrets(each, still_usable=True) for each in dict.fromkeys(callees)],
                group.after(name),
                name in group.standbys,
            )
            for group, name, callees in self._editor.callees(self._draft, self.answers)
        ]

    def plan_add(self, branch: BranchSpec, join: str | None = None) -> BranchPlan:
        self._check_runtime()
        draft, before = self._draft.afresh(), self.answers.branches
        group = self._add(draft, branch, join)
        plan = BranchPlan(draft.changes(), draft.notes, branch.name)
        if not any(each.name in group.branches for each in before):
            return plan  # The fan-out is the user's own.
        return self._recording(
            plan, [*before, branch], lambda recorded: self._add(recorded, branch, None)
        )

    def plan_remove(self, typed: str) -> BranchPlan:
        draft = self._draft.afresh()
        name = self._remove(draft, typed)
        return self._recording(
            BranchPlan(draft.changes(), draft.notes, name),
            [each for each in self.answers.branches if each.name != name],
            lambda recorded: self._remove(recorded, name),
        )

    def _check_runtime(self) -> None:
        """The first release lacks names that a new branch imports. Only it left this file empty."""
        if self._record and self._record.files.get(f"{self.answers.package}/__init__.py") == "":
            raise Unsure(
                "the project's fanflow is too old to run the branch that this one would write",
                at=RECORD,
                hint="run `flow update` first, or use the project's own: `uv run flow branch add`",
            )

    def _add(self, draft: Draft, branch: BranchSpec, join: str | None) -> BranchGroup:
        group = _editor_for(draft).add(draft, self.answers, branch, join)
        add_variable(draft, branch, group.parts)
        return group

    def _remove(self, draft: Draft, typed: str) -> str:
        name = _editor_for(draft).remove(draft, self.answers, typed)
        for branch in self.answers.branches:
            if branch.name == name and branch.key_env:
                drop_variable(draft, branch, fragments(self.answers))
        return name

    def _recording(
        self, plan: BranchPlan, branches: list[BranchSpec], edit: Callable[[Draft], object]
    ) -> BranchPlan:
        """The record gets the same edit. Rendered anew, it would hide the next update's changes."""
        if not self._record:
            return plan
        files = dict(self._record.files)
        recorded = Draft({path: text.encode() for path, text in files.items()}, self._draft.package)
        try:
            edit(recorded)
        except FlowError:
            return plan  # To `flow update`, the edit is then one of the user's own.
        for change in recorded.changes():
            if change.path in recorded:
                files[change.path] = recorded[change.path]
            else:
                del files[change.path]
        answers = self.answers.with_branches(branches)
        record = replace(self._record, answers=answers, files=files).to_bytes().decode()
        plan.changes.append(Change(RECORD, self._recorded, saved_like(self._recorded, record)))
        return plan


def _editor_for(draft: Draft) -> "_PythonEditor | GraphFileEditor":
    """A project is in YAML if its graph.py loads a file, and builds no graph of its own."""
    code = draft.as_text(draft.graph)
    if "load_graph" in code and "GraphBuilder(" not in code:
        for name in re.findall(rf"""["'](?:{draft.package}/)?([^"'\n]+\.ya?ml)["']""", code):
            if (path := f"{draft.package}/{name}") in draft:
                # The format's reader takes a moment to import, which Python projects need not pay.
                from fanflow.scaffold.branch.yaml.editor import GraphFileEditor

                return GraphFileEditor(path)
    return _PythonEditor()
