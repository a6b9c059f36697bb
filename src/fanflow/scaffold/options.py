"""The options of `flow new`, and the answers that they give: alone, or on top of a project's."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from fanflow.errors import UsageError, did_you_mean
from fanflow.merges.vote import are_distinct
from fanflow.project import NEW_ID_PREFIX
from fanflow.providers import DEFAULT_PROVIDER, PROVIDERS
from fanflow.scaffold.answers import Answers, random_id
from fanflow.scaffold.branch_kinds import BranchSpec
from fanflow.scaffold.callees import model_name
from fanflow.scaffold.catalog import (
    DEFAULT_MERGE,
    DEFAULT_TEMPLATE,
    DEMOS,
    MERGES,
    RUNTIME_SOURCES,
    TEMPLATES,
    Merge,
    choose,
    choose_template,
)
from fanflow.scaffold.names import branch_name, decode_argument, package_name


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
    arbiter: str | None = None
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
    """Validate the options for a built-in template, and fill in their defaults."""
    template = TEMPLATES[choose_template(options.template or DEFAULT_TEMPLATE)]
    answers = Answers(
        name="",
        description=template.summary,
        template=template.name,
        runtime_source="local" if template.needs_model else "registry",
        provider=DEFAULT_PROVIDER,
        model=PROVIDERS[DEFAULT_PROVIDER].default_model,
        branches=(),
        runtime_spec=runtime_spec,
    )
    merge = _merge_for(options, answers)
    typed = options.branches or merge.branches or template.branches
    if not template.min_branches <= len(typed) <= template.max_branches:
        raise UsageError(
            f"{template.name} takes {template.min_branches} to {template.max_branches} branches, "
            f"not {len(typed)}",
            hint="give --branch once for each, as in --branch web --branch docs",
        )
    # The merge and the choices decide which demo agents suit the branches.
    choices = _choices_in(options) or ()
    answers = replace(answers, merge=merge.name, choices=choices, instructions="")
    answers = with_options(as_new_project(answers, options), replace(options, branches=(*typed,)))
    return with_merge_options(answers, options)


def as_new_project(answers: Answers, options: Options) -> Answers:
    """Return the answers with the name, id and package of a new project."""
    folder = Path(os.path.realpath(options.destination))
    return replace(
        answers,
        name=" ".join(decode_argument(folder.name).split()) or "flow",
        card_id=NEW_ID_PREFIX + random_id(),
        package=answers.package if options.package is None else package_name(options.package),
    )


def with_options(answers: Answers, options: Options) -> Answers:
    """Apply the options that are not about the merge. A branch replaces one of the same name."""
    settings = _settings_in(options)
    if _merge_for(options, answers).writer:
        settings.pop("merge", None)
    answers = _with_default_model(answers, options, settings.pop("", {}))
    if description := decode_argument(options.description or "").strip():
        answers = replace(answers, description=description)
    if instructions := decode_argument(options.instructions or "").strip():
        if answers.manifest.language != "python":
            hint = "write them in the prompts of its graph.yaml"
            raise UsageError(f"--instructions is not for {answers.template}", hint=hint)
        answers = answers.with_instructions(instructions)
    answers = _with_typed_branches(answers, options.branches)
    names = [branch.name for branch in answers.branches]
    for name in settings.keys() - names:
        hint = did_you_mean(name, names) or f"choose from {', '.join(names)}"
        raise UsageError(f'there is no branch "{name}" for --base-url or --key-env', hint=hint)
    return answers.with_branches(
        each.with_settings(**settings.get(each.name, {})) for each in answers.branches
    )


def with_merge_options(answers: Answers, options: Options) -> Answers:
    """Apply the options that are about the merge."""
    answers = answers.with_merge(
        _merge_for(options, answers),
        arbiter=options.arbiter and branch_name(options.arbiter),
        writer=options.merge_with,
        choices=_choices_in(options),
    )
    settings = _settings_in(options).get("merge", {})
    writer = answers.merge_with and answers.merge_with.with_settings(**settings)
    return replace(answers, merge_with=writer)


def changes_merge(options: Options) -> bool:
    """Return whether any option is about the merge."""
    given = (options.merge, options.merge_with, options.choices)
    return given != (None, None, None) or "merge" in _settings_in(options)


def _merge_for(options: Options, answers: Answers) -> Merge:
    """Return the merge that is named, or else the first that suits the options."""
    template = answers.manifest
    suits: dict[str, Callable[[Merge], object]] = {
        "--merge-with": lambda merge: options.merge_with is None or merge.writer,
        "--choices": lambda merge: options.choices is None or merge.votes,
        "--arbiter": lambda merge: options.arbiter is None or merge.has_arbiter,
    }
    merges = (answers.merge_kind, *MERGES.values())
    default = next((m for m in merges if all(each(m) for each in suits.values())), merges[0])
    merge = MERGES[choose("merge", options.merge, MERGES)] if options.merge else default
    if merge.name != DEFAULT_MERGE and not template.takes_merge:
        flag = "--merge" if options.choices is None else "--choices"
        templates = " or ".join(name for name in TEMPLATES if TEMPLATES[name].takes_merge)
        raise UsageError(f"{flag} is not for {template.name}", hint=f"drop it, or use {templates}")
    for flag in (flag for flag in suits if not suits[flag](merge)):
        hint = f"drop it, or use {' or '.join(n for n in MERGES if suits[flag](MERGES[n]))}"
        raise UsageError(f"{flag} is not for --merge {merge.name}", hint=hint)
    return merge


def _choices_in(options: Options) -> tuple[str, ...] | None:
    if options.choices is None:
        return None
    typed = decode_argument(options.choices).split(",")
    choices = tuple(filter(None, (" ".join(each.split()) for each in typed)))
    if len(choices) < 2 or not are_distinct(choices):
        hint = "separate them with commas, as in --choices refund,bug,other"
        raise UsageError("--choices needs two or more, which differ even without case", hint=hint)
    return choices


def _with_default_model(answers: Answers, options: Options, settings: dict[str, str]) -> Answers:
    """Change what a branch calls by default. Demo agents and the old default model follow."""
    needs_model, old = answers.manifest.needs_model, answers.with_default_model("")
    source = "local" if options.names_a_model else answers.runtime_source
    source = choose("runtime source", options.runtime_source or source, RUNTIME_SOURCES)
    if source == "registry" and options.names_a_model and not needs_model:
        raise UsageError(
            "--provider and --model are for models, and --runtime-source registry is for agents",
            hint="drop one or the other; to mix the two, use --branch NAME=PROVIDER:MODEL",
        )
    if settings and source != "local" and not needs_model:
        message = "--base-url and --key-env need a branch's name, unless they are for --model"
        raise UsageError(message, hint="write it as in --key-env web=WEB_KEY")
    provider = PROVIDERS[choose("provider", options.named_provider or answers.provider, PROVIDERS)]
    new = old
    if provider.name != old.provider:
        new = BranchSpec("", provider=provider.name, model=provider.default_model)
    if options.model is not None:
        new = replace(new, model=model_name(options.model.strip().removeprefix(f"{new.provider}:")))
    new = new.with_settings(**settings)
    if (new, source) == (old, answers.runtime_source):
        return answers
    answers = replace(answers, runtime_source=source, provider=provider.name, model=str(new.model))
    answers = replace(answers, base_url=new.base_url, key_env=new.key_env)
    return answers.with_branches(
        _replacing(each, answers.new_branch(each.name))
        if each.agent in DEMOS or (each.callee, each.base_url) == (old.callee, old.base_url)
        else each
        for each in answers.branches
    )


def _settings_in(options: Options) -> dict[str, dict[str, str]]:
    """Group `--base-url` and `--key-env` by branch name. The name "" is the default model."""
    settings: dict[str, dict[str, str]] = {}
    for field, typed in (("base_url", options.base_urls), ("key_env", options.key_envs)):
        for each in typed:
            named = re.fullmatch(r"([\w .-]{1,64})=(?!=*$)(.*)", each, re.DOTALL)
            name, value = (branch_name(named[1]), named[2]) if named else ("", each)
            settings.setdefault(name, {})[field] = value
    return settings


def _with_typed_branches(answers: Answers, typed: Collection[str]) -> Answers:
    taken: list[str] = []
    for each in typed:
        name, equals, callee = each.partition("=")
        if "://" in name:  # The message omits the URL, which may hold a secret.
            raise UsageError("a branch needs a name before its URL", hint="write NAME=URL")
        taken.append(name := branch_name(name, branches=taken, nodes=answers.manifest.nodes))
        branches = {branch.name: branch for branch in answers.branches}
        new = answers.new_branch(name, callee if equals else None)
        if equals or name not in branches:
            branches[name] = _replacing(branches.get(name, new), new)
        answers = answers.with_branches(branches.values())
    return answers


def _replacing(old: BranchSpec, new: BranchSpec) -> BranchSpec:
    """Return `new` with the role that `old` has in the merge."""
    return replace(new, weight=old.weight, standby=old.standby)
