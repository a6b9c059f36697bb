"""The answers that a project is rendered from, and how they are derived from the user's options."""

import os
import re
import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fanflow.errors import UsageError, did_you_mean
from fanflow.merges.equality import comparable
from fanflow.project import DEFAULT_PACKAGE, NEW_ID_PREFIX
from fanflow.providers import DEFAULT_PROVIDER, PROVIDERS
from fanflow.scaffold.branch_kinds import BranchSpec, parse_branch
from fanflow.scaffold.callees import model_name
from fanflow.scaffold.catalog import (
    CHOICE_INSTRUCTIONS,
    DEFAULT_MERGE,
    DEFAULT_TEMPLATE,
    MERGES,
    MOOD_DEMOS,
    MOOD_EXAMPLE,
    MOODS,
    PLACEHOLDER_INPUT,
    RUNTIME_SOURCES,
    SYNTHESIS_INSTRUCTIONS,
    TEMPLATES,
    TEXT_DEMOS,
    VOTE_INSTRUCTIONS,
    Merge,
    Template,
    choose,
    choose_template,
)
from fanflow.scaffold.names import branch_name, decode_argument, package_name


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

    @property
    def merge_kind(self) -> Merge:
        return MERGES[self.merge]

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
    def answer_format(self) -> str:
        """The part of the instructions that says how to give a ballot. The choices follow it."""
        if not self.merge_kind.votes:
            return ""
        return CHOICE_INSTRUCTIONS if self.choices else VOTE_INSTRUCTIONS

    @property
    def full_instructions(self) -> str:
        """The value of INSTRUCTIONS."""
        ending = self.answer_format + ", ".join(self.choices)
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


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user asked `flow new` for, by flag or in the wizard. The rest has defaults."""

    folder: str | None = None
    template: str | None = None
    runtime_source: str | None = None
    provider: str | None = None
    model: str | None = None
    branches: tuple[str, ...] = ()
    base_urls: tuple[str, ...] = ()
    key_envs: tuple[str, ...] = ()
    """Each base URL and key variable is `BRANCH=VALUE`, or just a value for the default model."""
    merge: str | None = None
    merge_with: str | None = None
    choices: str | None = None
    instructions: str | None = None
    description: str | None = None
    runtime_spec: str | None = None
    package: str | None = None
    git: bool = True

    @property
    def destination(self) -> Path:
        # Unlike Path's own methods, these leave an unknown ~user as it is, and resolve `..`.
        folder = os.path.expanduser("my-flow" if self.folder is None else self.folder)  # noqa: PTH111
        return Path(os.path.normpath(folder))

    @property
    def names_a_model(self) -> bool:
        return self.provider is not None or self.model is not None

    @property
    def named_provider(self) -> str | None:
        """The provider given by `--provider`, or as the prefix of `--model PROVIDER:MODEL`."""
        prefix, colon, _ = (self.model or "").strip().partition(":")
        return self.provider or (prefix if colon and prefix in PROVIDERS else None)


def answers_to(options: Options, runtime_spec: str) -> Answers:
    """Validate the options, and fill in their defaults. Raises UsageError for a wrong one."""
    template = TEMPLATES[choose_template(options.template or DEFAULT_TEMPLATE)]
    source = "local" if options.names_a_model or template.needs_model else "registry"
    source = choose("runtime source", options.runtime_source or source, RUNTIME_SOURCES)
    if source == "registry" and options.names_a_model and not template.needs_model:
        raise UsageError(
            "--provider and --model are for models, and --runtime-source registry is for agents",
            hint="drop one or the other; to mix the two, use --branch NAME=PROVIDER:MODEL",
        )
    provider = PROVIDERS[choose("provider", options.named_provider or DEFAULT_PROVIDER, PROVIDERS)]
    model = provider.default_model if options.model is None else options.model
    answers = Answers(
        name=" ".join(decode_argument(Path(os.path.realpath(options.destination)).name).split())
        or "flow",
        description=decode_argument(options.description or "").strip() or template.summary,
        template=template.name,
        runtime_source=source,
        provider=provider.name,
        model=model_name(model.strip().removeprefix(f"{provider.name}:")),
        branches=(),
        runtime_spec=runtime_spec,
        merge=_merge_for(options, template),
        package=DEFAULT_PACKAGE if options.package is None else package_name(options.package),
        card_id=NEW_ID_PREFIX + random_id(),
    )
    answers = _with_task(answers, options)
    settings = _settings_in(options)
    default = answers.with_default_model("").with_settings(**settings.pop("", {}))
    answers = replace(answers, base_url=default.base_url, key_env=default.key_env)
    typed = options.branches or answers.merge_kind.branches or template.branches
    answers = _with_merge_roles(_with_typed_branches(answers, typed), options.merge_with)
    if (default.base_url or default.key_env) and source != "local" and not template.needs_model:
        message = "--base-url and --key-env need a branch's name, unless they are for --model"
        raise UsageError(message, hint="write it as in --key-env web=WEB_KEY")
    return _with_settings(answers, settings)


def random_id() -> str:
    """Return the random part of a card's id."""
    return secrets.token_hex(8)


def _merge_for(options: Options, template: Template) -> str:
    default = next(name for name in MERGES if MERGES[name].has_writer == bool(options.merge_with))
    if options.choices is not None and not options.merge_with:
        default = next(name for name in MERGES if MERGES[name].votes)
    merge = MERGES[choose("merge", options.merge or default, MERGES)]
    if options.choices is not None and not (merge.votes and template.takes_merge):
        subject = f"--merge {merge.name}" if template.takes_merge else template.name
        raise UsageError(f"--choices is not for {subject}", hint="use --merge vote or cascade")
    if options.merge_with is not None and not merge.has_writer:
        raise UsageError(f"--merge-with is not for --merge {merge.name}", hint="drop one of them")
    if merge.name != DEFAULT_MERGE and not template.takes_merge:
        templates = " or ".join(name for name in TEMPLATES if TEMPLATES[name].takes_merge)
        raise UsageError(f"--merge is not for {template.name}", hint=f"drop it, or use {templates}")
    return merge.name


def _with_task(answers: Answers, options: Options) -> Answers:
    """Add the choices and the shared instructions, which a vote always has."""
    instructions = decode_argument(options.instructions or "").strip()
    if instructions and answers.manifest.language != "python":
        hint = "write them in the prompts of its graph.yaml"
        raise UsageError(f"--instructions is not for {answers.template}", hint=hint)
    typed = decode_argument(options.choices or "").split(",")
    choices = tuple(filter(None, (" ".join(each.split()) for each in typed)))
    if options.choices is not None and len({*map(comparable, choices)} - {""}) < max(
        len(choices), 2
    ):
        hint = "separate them with commas, as in --choices refund,bug,other"
        raise UsageError("--choices needs two or more, which differ even without case", hint=hint)
    is_shared = instructions or answers.merge_kind.votes
    return replace(answers, instructions=instructions if is_shared else None, choices=choices)


def _with_merge_roles(answers: Answers, writer: str | None) -> Answers:
    """Add what the merge needs: an arbiter that is a standby, or a writer."""
    *others, last = answers.branches
    if answers.merge_kind.has_arbiter:
        return answers.with_branches([*others, replace(last, standby=True)])
    if answers.merge_kind.has_writer:
        callee = writer or (None if answers.runtime_source == "local" else TEXT_DEMOS[0])
        merge_with = answers.new_branch("merge", callee).with_instructions(SYNTHESIS_INSTRUCTIONS)
        if merge_with.kind.is_code:
            hint = "give an agent or a model; for code of your own, edit merge_node"
            raise UsageError(f"--merge-with cannot be {merge_with.callee}", hint=hint)
        return replace(answers, merge_with=merge_with)
    return answers


def _settings_in(options: Options) -> dict[str, dict[str, str]]:
    """Group `--base-url` and `--key-env` by branch name. The name "" is the default model."""
    settings: dict[str, dict[str, str]] = {}
    for field, typed in (("base_url", options.base_urls), ("key_env", options.key_envs)):
        for each in typed:
            named = re.fullmatch(r"([\w .-]{1,64})=(?!=*$)(.*)", each, re.DOTALL)
            name, value = (branch_name(named[1]), named[2]) if named else ("", each)
            settings.setdefault(name, {})[field] = value
    return settings


def _with_settings(answers: Answers, settings: dict[str, dict[str, str]]) -> Answers:
    if answers.merge_with:
        answers = replace(
            answers, merge_with=answers.merge_with.with_settings(**settings.pop("merge", {}))
        )
    names = [branch.name for branch in answers.branches]
    for name in settings.keys() - names:
        hint = did_you_mean(name, names) or f"choose from {', '.join(names)}"
        raise UsageError(f'there is no branch "{name}" for --base-url or --key-env', hint=hint)
    return answers.with_branches(
        each.with_settings(**settings.get(each.name, {})) for each in answers.branches
    )


def _with_typed_branches(answers: Answers, typed: Collection[str]) -> Answers:
    template = answers.manifest
    if not template.min_branches <= len(typed) <= template.max_branches:
        raise UsageError(
            f"{template.name} takes {template.min_branches} to {template.max_branches} branches, "
            f"not {len(typed)}",
            hint="give --branch once for each, as in --branch web --branch docs",
        )
    for each in typed:
        name, equals, callee = each.partition("=")
        if "://" in name:  # The message omits the URL, which may hold a secret.
            raise UsageError("a branch needs a name before its URL", hint="write NAME=URL")
        taken = [branch.name for branch in answers.branches]
        name = branch_name(name, branches=taken, nodes=template.nodes)
        branch = answers.new_branch(name, callee if equals else None)
        answers = answers.with_branches([*answers.branches, branch])
    return answers
