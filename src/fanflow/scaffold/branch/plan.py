"""Planning the changes that add or remove a branch. Nothing here writes to disk."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fanflow.errors import FlowError, UsageError
from fanflow.project import RECORD
from fanflow.providers import PROVIDERS
from fanflow.scaffold.branch.dependencies import add_variable, drop_variable
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.groups import BranchGroup
from fanflow.scaffold.branch.python.editor import add, remove
from fanflow.scaffold.branch.python.read import callees
from fanflow.scaffold.branch_kinds import BranchSpec
from fanflow.scaffold.catalog import Language, template_like
from fanflow.scaffold.changes import CannotEdit, Change, Snapshot
from fanflow.scaffold.config_file import has_unknown_host, models_in, with_written_default
from fanflow.scaffold.options import Options, answers_to
from fanflow.scaffold.record import parse_record
from fanflow.scaffold.render import encoded, fragments
from fanflow.urls import without_secrets

if TYPE_CHECKING:
    from fanflow.scaffold.branch.yaml.editor import GraphFileEditor


@dataclass(frozen=True)
class BranchPlan:
    """The changes that add or remove the branch named `branch`, with notes for the user."""

    changes: list[Change]
    notes: list[str]
    branch: str


@dataclass(frozen=True)
class BranchInfo:
    """One row of `flow branch list`."""

    name: str
    callees: list[str]
    leads_to: str
    is_standby: bool


class _PythonEditor:
    """The functions that edit a Python graph, with the interface of `GraphFileEditor`."""

    language: Language = "python"
    callees = staticmethod(callees)
    add = staticmethod(add)
    remove = staticmethod(remove)


class Project:
    """A project's files, from which edits are planned.

    The project need not have a record (`.fanflow.json`).
    """

    def __init__(self, files: Snapshot) -> None:
        self._recorded = files.read(RECORD)
        self._record = None if self._recorded is None else parse_record(self._recorded)
        answers = self._record.answers if self._record else answers_to(Options(), "")
        self._draft = Draft.load(files, answers.package)
        self._editor = _editor_for(self._draft)
        language = self._editor.language
        if language != answers.manifest.language:
            self._record = None  # The record describes a graph in the other language.
            template = template_like(language, "parallel")
            source = "local" if template.needs_model else answers.runtime_source
            answers = replace(answers, template=template.name, runtime_source=source)
        is_python = language == "python"  # A graph file's nodes follow config.py by themselves.
        self.answers = with_written_default(answers, self._draft) if is_python else answers

    def branches(self) -> list[BranchInfo]:
        return [
            BranchInfo(
                name,
                [without_secrets(each, still_usable=True) for each in dict.fromkeys(callees)],
                group.after(name),
                name in group.standbys,
            )
            for group, name, callees in self._editor.callees(self._draft, self.answers)
        ]

    def usual_model(self) -> BranchSpec:
        """Return the default model, or if every model here has another provider, one of that.

        It has their host and key too, if they all have the same.
        """
        default = self.answers.with_default_model("")
        try:
            callees = [each for branch in self.branches() for each in branch.callees]
        except CannotEdit:
            callees = [each.callee for each in self.answers.callees]
        providers = {each.partition(":")[0] for each in callees} & PROVIDERS.keys()
        if len(providers) != 1:
            return default
        provider = PROVIDERS[providers.pop()]
        if provider.name != default.provider:
            default = BranchSpec("", provider=provider.name, model=provider.default_model)
        models = (
            models_in(self._draft) if self._editor.language == "python" else self.answers.branches
        )
        hosts = {(b.base_url, b.key_env) for b in models if b.callee in callees and b.provider}
        if len(hosts) != 1:
            return default
        [(base_url, key_env)] = hosts
        return replace(default, base_url=base_url, key_env=key_env)

    def check_implied_host(self, branch: BranchSpec) -> None:
        """Refuse to guess a model's host, as a wrong guess would send the flow's inputs there."""
        # In a graph file, a node of the default model names none, and so uses config.py's.
        is_default = branch.endpoint == self.answers.with_default_model("").endpoint
        uses_config = is_default and self._editor.language != "python"
        if branch.provider and not uses_config and has_unknown_host(branch, self._draft):
            raise UsageError(
                f"the models in {self._draft.config} do not show which host serves {branch.model}",
                hint=f"give --base-url URL, or --provider {branch.provider} for its usual address",
            )

    def plan_add(self, branch: BranchSpec, join: str | None = None) -> BranchPlan:
        """Plan a new branch. Among several fan-outs, `join` names the one to add it to."""
        self._check_runtime()
        draft, before = self._draft.unedited(), self.answers.branches
        is_defined = re.search(r"\bINSTRUCTIONS\b", draft.searchable_text(draft.config))
        if branch.shares_instructions and not (is_defined or branch.instructions):
            branch = branch.with_instructions(self.answers.full_instructions)
        group = self._add(draft, branch, join)
        plan = BranchPlan(draft.changes(), draft.notes, branch.name)
        if not any(each.name in group.branches for each in before):
            return plan  # The user wrote this fan-out, so the record does not have it.
        return self._with_record(
            plan, [*before, branch], lambda recorded: self._add(recorded, branch, None)
        )

    def plan_remove(self, typed: str) -> BranchPlan:
        """Plan the removal of a branch."""
        draft = self._draft.unedited()
        name = self._remove(draft, typed)
        return self._with_record(
            BranchPlan(draft.changes(), draft.notes, name),
            [each for each in self.answers.branches if each.name != name],
            lambda recorded: self._remove(recorded, name),
        )

    def _check_runtime(self) -> None:
        """Refuse a project whose fanflow lacks names that a new branch imports.

        That is the first release, which is the only one that generated an empty `__init__.py`.
        """
        if self._record and self._record.files.get(f"{self.answers.package}/__init__.py") == "":
            raise CannotEdit(
                "the project's fanflow is too old to run the branch that this one would write",
                at=RECORD,
                hint="run `flow update` first, or use the project's own: `uv run flow branch add`",
            )

    def _add(self, draft: Draft, branch: BranchSpec, join: str | None) -> BranchGroup:
        group = _editor_for(draft).add(draft, self.answers, branch, join)
        add_variable(draft, branch, group.fragments)
        return group

    def _remove(self, draft: Draft, typed: str) -> str:
        name = _editor_for(draft).remove(draft, self.answers, typed)
        for branch in self.answers.branches:
            if branch.name == name and branch.key_env:
                drop_variable(draft, branch, fragments(self.answers))
        return name

    def _with_record(
        self, plan: BranchPlan, branches: list[BranchSpec], edit: Callable[[Draft], object]
    ) -> BranchPlan:
        """Add the record's change to a plan, by making the same edit to its stored files.

        Rendering them again would hide the template's changes from the next `flow update`.
        """
        if not self._record:
            return plan
        files = dict(self._record.files)
        recorded = Draft(encoded(files), self._draft.package)
        try:
            edit(recorded)
        except FlowError:
            return plan  # `flow update` will treat the edit as the user's own.
        for change in recorded.changes():
            if change.path in recorded:
                files[change.path] = recorded[change.path]
            else:
                del files[change.path]
        answers = self._record.answers.with_branches(branches)
        record = replace(self._record, answers=answers, files=files)
        plan.changes.append(record.as_change(self._recorded))
        return plan


def _editor_for(draft: Draft) -> "_PythonEditor | GraphFileEditor":
    """Return the YAML editor if graph.py only loads a graph file, and else the Python editor."""
    code = draft.searchable_text(draft.graph)
    if "load_graph" in code and "GraphBuilder(" not in code:
        for name in re.findall(rf"""["'](?:{draft.package}/)?([^"'\n]+\.ya?ml)["']""", code):
            if (path := f"{draft.package}/{name}") in draft:
                # The graph file reader is slow to import, and Python projects do not need it.
                from fanflow.scaffold.branch.yaml.editor import GraphFileEditor

                return GraphFileEditor(path)
    return _PythonEditor()
