"""The answers that a project is rendered from, and the changes that keep them consistent."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from fanflow.errors import UsageError, did_you_mean
from fanflow.merges.equality import comparable
from fanflow.project import DEFAULT_PACKAGE
from fanflow.scaffold.branch_kinds import BranchSpec, parse_branch
from fanflow.scaffold.catalog import (
    CHOICE_INSTRUCTIONS,
    DEFAULT_MERGE,
    MERGES,
    MOOD_DEMOS,
    MOOD_EXAMPLE,
    MOODS,
    PLACEHOLDER_INPUT,
    TEMPLATES,
    TEXT_DEMOS,
    VOTE_INSTRUCTIONS,
    Merge,
    Template,
)

# A record from version 0.1 has this on each voter.
_OLD_VOTE_INSTRUCTIONS = (
    "Reply with the answer alone, in as few words as you can, with no explanation."
)


@dataclass(frozen=True, kw_only=True)
class Answers:
    """Everything that a project is rendered from, as `.fanflow.json` stores it.

    `runtime_source` says whether a new branch defaults to an agent or to a model. `provider`,
    `model`, `base_url` and `key_env` describe that default model.
    """

    name: str
    description: str
    template: str
    runtime_source: str
    provider: str
    model: str
    base_url: str | None = None
    key_env: str | None = None
    branches: tuple[BranchSpec, ...]
    runtime_spec: str
    merge: str = DEFAULT_MERGE
    merge_with: BranchSpec | None = None
    package: str = DEFAULT_PACKAGE
    member: str | None = None
    """The project's path from the root of its uv workspace, if it is in one."""
    card_id: str | None = None
    """The id on the agent card. A project from before 0.2 has none until it is updated."""
    instructions: str | None = None
    """The user's part of INSTRUCTIONS, which the models share. With None, each has its own."""
    choices: tuple[str, ...] = ()
    arbiter: str | None = None
    """A cascade's arbiter, if that is not the last standby in `branches`."""
    agree: int | None = None
    asks_for_mark: bool = True
    """Whether a vote's INSTRUCTIONS say how to mark the answer."""

    @property
    def merge_kind(self) -> Merge:
        return MERGES[self.merge]

    @property
    def arbiter_name(self) -> str | None:
        if not self.merge_kind.has_arbiter:
            return None
        return self.arbiter or next((b.name for b in reversed(self.branches) if b.standby), None)

    @property
    def example(self) -> str:
        if self.has_own_choices:
            return PLACEHOLDER_INPUT + self.choices[0]
        return MOOD_EXAMPLE if self.merge_kind.votes else self.manifest.example

    @property
    def has_own_choices(self) -> bool:
        """Whether the vote has choices that the mood demos and their cases do not fit."""
        return bool(self.choices) and {*map(comparable, self.choices)} != {*MOODS}

    @property
    def has_own_task(self) -> bool:
        """Whether the flow has a job of the user's, of which we have no real example."""
        return self.has_own_choices or bool(self.instructions and not self.choices)

    @property
    def answer_format(self) -> str:
        """The part of the instructions that says how to give a ballot. The choices follow it."""
        if not (self.merge_kind.votes and self.asks_for_mark):
            return ""
        return CHOICE_INSTRUCTIONS if self.choices else VOTE_INSTRUCTIONS

    @property
    def full_instructions(self) -> str:
        """The value of INSTRUCTIONS."""
        ending = self.answer_format and self.answer_format + ", ".join(self.choices)
        return " ".join(filter(None, (self.instructions, ending)))

    @property
    def manifest(self) -> Template:
        return TEMPLATES[self.template]

    @property
    def callees(self) -> list[BranchSpec]:
        """A spec for everything that the project calls: its branches, and its merge's writer.

        The default model comes first if the template's own nodes use it.
        """
        own = [self.with_default_model("")] * self.manifest.needs_model
        return [*own, *self.branches, *filter(None, [self.merge_with])]

    def new_branch(self, name: str, callee: str | None = None) -> BranchSpec:
        """Return a spec for one more branch.

        `callee` is written as after `--branch NAME=`. With None, the project's default is used.
        """
        if callee is None and self.runtime_source != "local":
            same_name = f"demo:{name}"
            demos: Sequence[str] = MOOD_DEMOS if self.merge_kind.votes else TEXT_DEMOS
            demos = ("demo:echo",) if self.has_own_choices else demos
            callee = same_name if same_name in demos else demos[len(self.branches) % len(demos)]
        branch = self.with_default_model(name) if callee is None else parse_branch(name, callee)
        if self.instructions is not None:
            return replace(branch, shares_instructions=bool(branch.provider))
        if self.merge_kind.votes:  # In a project from version 0.1, each voter has its own copy.
            siblings = (each.instructions for each in self.branches if each.instructions)
            return branch.with_instructions(next(siblings, VOTE_INSTRUCTIONS))
        return branch

    def with_branches(self, branches: Iterable[BranchSpec]) -> Self:
        return replace(self, branches=tuple(branches))

    def with_default_model(self, name: str) -> BranchSpec:
        """Return a spec for a branch of this name that calls the project's default model."""
        access = {"base_url": self.base_url, "key_env": self.key_env}
        return BranchSpec(name, provider=self.provider, model=self.model).with_settings(**access)

    def with_instructions(self, instructions: str | None) -> Self:
        """Return answers whose models share these instructions, except those with their own."""
        return replace(self, instructions=instructions).with_branches(
            replace(each, shares_instructions=bool(each.provider) and instructions is not None)
            for each in self.branches
        )

    def with_merge(
        self,
        merge: Merge,
        *,
        arbiter: str | None = None,
        writer: str | None = None,
        choices: tuple[str, ...] | None = None,
    ) -> Self:
        """Return answers with another merge, and the instructions and roles that it needs.

        What is not given stays as it is, if it still applies. `writer` is written as after
        `--merge-with`.
        """
        kept_choices = self.choices if merge.votes else ()
        answers = replace(
            self,
            merge=merge.name,
            merge_with=self._writer_for(merge, writer),
            choices=kept_choices if choices is None else choices,
            agree=self.agree if merge.votes else None,
            asks_for_mark=True,
        ).with_branches(
            replace(each, instructions=None)
            if each.instructions in (VOTE_INSTRUCTIONS, _OLD_VOTE_INSTRUCTIONS)
            else each
            for each in self.branches
        )
        arbiter = self._arbiter_among(arbiter) if merge.has_arbiter else None
        # Without `agree`, the arbiter's answer would end the vote before another standby started.
        others = [] if arbiter and not answers.agree else self.branches
        standbys = [each.name for each in others if each.standby and each.name != self.arbiter_name]
        instructions = self.instructions or ("" if merge.votes else None)
        return answers.with_instructions(instructions).with_roles(standbys, arbiter)

    def with_roles(self, standbys: Sequence[str], arbiter: str | None) -> Self:
        """Return answers in which these branches are standbys, with the arbiter as the last."""
        branches = [replace(b, standby=b.name in (*standbys, arbiter)) for b in self.branches]
        if standbys:
            branches.sort(key=lambda each: each.name == arbiter)
        return replace(self, arbiter=None).with_branches(branches)

    def _arbiter_among(self, typed: str | None) -> str:
        names = [each.name for each in self.branches]
        if len(names) < 2:
            hint = "give it another with --branch, or with `flow branch add`"
            raise UsageError("a cascade needs a branch besides its arbiter", hint=hint)
        if typed is not None and typed not in names:
            hint = did_you_mean(typed, names) or f"choose from {', '.join(names)}"
            raise UsageError(f'there is no branch "{typed}" to be the arbiter', hint=hint)
        standbys = [each.name for each in self.branches if each.standby]
        return typed or self.arbiter_name or (standbys or names)[-1]

    def _writer_for(self, merge: Merge, typed: str | None) -> BranchSpec | None:
        """Return the given writer, else the present one, else the last model, else a demo."""
        if not merge.writer:
            return None
        own = self.merge_with
        if own and own.agent in [each.writer.demo for each in MERGES.values() if each.writer]:
            own = None
        default = self.with_default_model("") if self.runtime_source == "local" else None
        model = next((each for each in reversed(self.branches) if each.provider), None)
        known = None if typed is not None else own or default or model
        spec = known or parse_branch("merge", merge.writer.demo if typed is None else typed)
        if spec.kind.is_code:
            hint = "give an agent or a model; for code of your own, edit merge_node"
            raise UsageError(f"--merge-with cannot be {spec.callee}", hint=hint)
        spec = replace(spec, name="merge", weight=1.0, standby=False, shares_instructions=False)
        return spec.with_instructions(merge.writer.instructions)


def random_id() -> str:
    """Return the random part of a card's id."""
    return secrets.token_hex(8)
