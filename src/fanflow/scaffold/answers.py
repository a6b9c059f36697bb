"""All that a project is rendered from, and how to get it from what the user typed."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fanflow.errors import UsageError
from fanflow.providers import DEFAULT_PROVIDER, PROVIDERS
from fanflow.scaffold.catalog import DEMOS, RUNTIME_SOURCES, TEMPLATES, choose, choose_template
from fanflow.scaffold.names import branch_name
from fanflow.urls import holds_secret, is_http_url


@dataclass(frozen=True)
class BranchSpec:
    """Either `agent` is an A2A agent's reference, or `provider` and `model` name a model."""

    name: str
    agent: str | None = None
    provider: str | None = None
    model: str | None = None
    weight: float = 1.0

    @property
    def constant(self) -> str:
        return f"{self.name.upper()}_{'ID' if self.agent else 'MODEL'}"

    @property
    def function(self) -> str:
        return f"{self.name}_node"

    @property
    def callee(self) -> str:
        """Who answers, as it is typed after `--branch NAME=`."""
        return self.agent or f"{self.provider}:{self.model}"


@dataclass(frozen=True, kw_only=True)
class Answers:
    """`runtime_source`, `provider` and `model` are the defaults for a new branch."""

    name: str
    description: str
    template: str
    runtime_source: str
    provider: str
    model: str
    branches: tuple[BranchSpec, ...]
    runtime_spec: str

    @property
    def models(self) -> list[tuple[str, str]]:
        """The provider and name of each model that the project asks."""
        own = [(self.provider, self.model)] if TEMPLATES[self.template].needs_model else []
        asked = [(b.provider, b.model) for b in self.branches if b.provider and b.model]
        return list(dict.fromkeys([*own, *asked]))

    def new_branch(self, name: str, callee: str | None = None) -> BranchSpec:
        """The next branch. `callee` is an agent reference, `PROVIDER:MODEL`, or the default."""
        if callee is not None:
            provider, colon, model = callee.strip().partition(":")
            if colon and provider in PROVIDERS:
                return self._model_branch(name, provider, model_name(model))
            return BranchSpec(name, agent=agent_reference(callee))
        if self.runtime_source == "local":
            return BranchSpec(name, provider=self.provider, model=self.model)
        namesake, next_demo = f"demo:{name}", DEMOS[len(self.branches) % len(DEMOS)]
        return BranchSpec(name, agent=namesake if namesake in DEMOS else next_demo)

    def with_branches(self, branches: Iterable[BranchSpec]) -> Self:
        return replace(self, branches=tuple(branches))

    def _model_branch(self, name: str, provider: str, model: str) -> BranchSpec:
        is_another = (provider, model) != (self.provider, self.model)
        if is_another and TEMPLATES[self.template].needs_model:
            raise UsageError(
                f'"{name}" cannot have a model of its own, as a graph file has one for all nodes',
                hint="leave the model out to use the project's, or give an A2A agent",
            )
        return BranchSpec(name, provider=provider, model=model)


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user asked for, by flag or in the wizard. What they left out has a default."""

    folder: str | None = None
    template: str | None = None
    runtime_source: str | None = None
    provider: str | None = None
    model: str | None = None
    branches: tuple[str, ...] = ()
    description: str | None = None
    runtime_spec: str | None = None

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
        """As with a branch, the model may be given as `PROVIDER:MODEL`."""
        prefix, colon, _ = (self.model or "").strip().partition(":")
        return self.provider or (prefix if colon and prefix in PROVIDERS else None)


def answers_to(options: Options, runtime_spec: str) -> Answers:
    template = TEMPLATES[choose_template(options.template or "flow-parallel")]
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
        name=" ".join(_text(Path(os.path.realpath(options.destination)).name).split()) or "flow",
        description=_text(options.description or "").strip() or template.summary,
        template=template.name,
        runtime_source=source,
        provider=provider.name,
        model=model_name(model.strip().removeprefix(f"{provider.name}:")),
        branches=(),
        runtime_spec=runtime_spec,
    )
    return _with_typed_branches(answers, options.branches or template.branches)


def agent_reference(typed: str) -> str:
    """An A2A URL, a `demo:` name or a registry id that is fit to be committed."""
    reference = _text(typed).strip()
    if not reference:
        raise UsageError("the agent is empty", hint="give a URL, a registry id or a demo: name")
    if holds_secret(reference):
        raise UsageError(
            "the agent's URL holds a login or a key, which would be committed with the project",
            hint="leave it out, keep it in .env, and pass it in call_agent's `headers`",
        )
    is_meant_as_url = re.search(r"://|^https?:/|^(localhost|\d+(\.\d+){3}):\d", reference, re.I)
    if is_meant_as_url and not is_http_url(reference):
        raise UsageError(
            f'"{reference}" is not an agent\'s URL',
            hint="begin it with http:// or https:// and the host, as in http://localhost:9001",
        )
    return choose("demo agent", reference, DEMOS) if reference.startswith("demo:") else reference


def model_name(typed: str) -> str:
    if not re.fullmatch(r"\S+", name := _text(typed).strip()):
        raise UsageError(f'"{typed}" is not a model\'s name', hint="give one such as llama3.2")
    return name


def _with_typed_branches(answers: Answers, typed: Collection[str]) -> Answers:
    template = TEMPLATES[answers.template]
    if not template.fewest <= len(typed) <= template.most:
        raise UsageError(
            f"{template.name} takes {template.fewest} to {template.most} branches, "
            f"not {len(typed)}",
            hint="give --branch once for each, as in --branch web --branch docs",
        )
    for each in typed:
        name, equals, callee = each.partition("=")
        if "://" in name:  # Not repeated in the message, as it may hold a secret.
            raise UsageError("a branch needs a name before its URL", hint="write NAME=URL")
        taken = [branch.name for branch in answers.branches]
        name = branch_name(name, branches=taken, nodes=template.nodes)
        branch = answers.new_branch(name, callee if equals else None)
        answers = answers.with_branches([*answers.branches, branch])
    return answers


def _text(argument: str) -> str:
    """An argument may hold bytes that are not text, which no file could be written with."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")
