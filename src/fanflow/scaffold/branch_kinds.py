"""The kinds of branch. Each has a class here, and its code in `templates/_shared/kinds/`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fanflow.errors import UsageError
from fanflow.providers import PROVIDERS, key_instruction
from fanflow.scaffold.callees import (
    check_no_key,
    check_setting,
    command_words,
    is_meant_as_url,
    mcp_server,
    model_name,
    tool_name,
)
from fanflow.scaffold.catalog import DEMOS, choose
from fanflow.scaffold.names import decode_argument
from fanflow.urls import begins_as_url, is_http_url

MCP_REQUIREMENT = "mcp>=2.4,<3"  # It must match fanflow's `mcp` extra.


@dataclass(frozen=True)
class BranchSpec:
    """A branch to generate, as `.fanflow.json` stores it. Each kind uses some of the fields."""

    name: str
    agent: str | None = None
    provider: str | None = None
    model: str | None = None
    weight: float = 1.0
    base_url: str | None = None
    key_env: str | None = None
    instructions: str | None = None
    shares_instructions: bool = False
    """Whether a model with no `instructions` of its own gets the project's INSTRUCTIONS."""
    standby: bool = False
    mcp: str | None = None
    """The MCP server's URL, or its command with quotes around any word that has a space."""
    tool: str | None = None
    python: bool = False

    @property
    def kind(self) -> "BranchKind":
        return next(kind for kind in KINDS if kind.callee(self))

    @property
    def callee(self) -> str:
        """What the branch calls, written as after `--branch NAME=`."""
        return str(self.kind.callee(self))

    @property
    def endpoint(self) -> tuple[str, str | None, str | None]:
        """What the branch calls, at which host, and with which key."""
        return self.callee, self.base_url, self.key_env

    @property
    def command(self) -> list[str]:
        """The words of the MCP server's command, or an empty list if the server is a URL."""
        return [] if begins_as_url(self.mcp or "") else command_words(self.mcp or "")

    @property
    def constant(self) -> str:
        """The name of the branch's constant in config.py."""
        return f"{self.name.upper()}_{self.kind.constant_suffix}"

    @property
    def function(self) -> str:
        """The name of the branch's function in nodes.py."""
        return f"{self.name}_node"

    @property
    def config_imports(self) -> tuple[str, ...]:
        return self.kind.config_imports(self)

    def with_instructions(self, instructions: str) -> "BranchSpec":
        """Return a copy with these instructions, if this kind of branch takes any."""
        takes_any = "instructions" in self.kind.settings(self)
        return replace(self, instructions=instructions) if takes_any else self

    def with_settings(self, **typed: str | None) -> "BranchSpec":
        """Return a copy with the `base_url`, `key_env` or `instructions` that the user typed.

        Raises UsageError if a value is invalid, or does not apply to this kind of branch.
        """
        values = {
            field: decode_argument(text).strip()
            for field, text in typed.items()
            if text is not None
        }
        for field, value in values.items():
            if field not in self.kind.settings(self):
                flag = f"--{field.replace('_', '-')}"
                subject = f"a branch of kind {self.kind.name}" if self.kind.is_code else self.callee
                raise UsageError(f"{flag} is not for {subject}", hint="leave it out")
            check_setting(field, value)
        changes: dict[str, Any] = {field: value or None for field, value in values.items()}
        if values.get("base_url", self.base_url) != self.base_url:
            changes.setdefault("key_env", None)  # The old key belongs to another host.
        return replace(self, **changes)


class BranchKind(ABC):
    """One kind of branch: how it is typed, what it needs, and what to tell the user about it."""

    name: str
    function: str = ""
    """The fanflow function that the branch's node calls."""
    node_kind: str = ""
    constant_suffix: str = ""
    example: str
    """An example of a callee of this kind."""
    takes_state = False
    """Whether the branch's call is passed `state=`, for the conversation's history."""
    is_code = False
    """Whether the branch needs a function even in a YAML graph. It is sent no attachments."""

    @abstractmethod
    def parse(self, name: str, typed: str) -> BranchSpec | None:
        """Parse the text after `--branch NAME=`. Return None if it is of another kind."""

    @abstractmethod
    def callee(self, branch: BranchSpec) -> str | None:
        """Return the text that `parse` reads this branch from, or None if it is of another kind."""

    @abstractmethod
    def settings(self, branch: BranchSpec) -> tuple[str, ...]:
        """Return the fields that `BranchSpec.with_settings` may set."""

    @abstractmethod
    def config_imports(self, branch: BranchSpec) -> tuple[str, ...]:
        """Return the names that config.py must import from fanflow for this branch."""

    def requirements(self, branch: BranchSpec) -> list[str]:
        """Return the packages that the branch needs besides fanflow."""
        return []

    def role(self, branch: BranchSpec) -> str:
        """Return a phrase that follows the branch's name, such as "asks demo:echo"."""
        return f"asks {branch.callee}"

    @abstractmethod
    def notes_on_project(self, branches: Sequence[BranchSpec], package: str) -> Iterator[str]:
        """Yield what the user must still set up in a new project with these branches."""

    @abstractmethod
    def notes_on_branch(self, branch: BranchSpec, others: Sequence[BranchSpec]) -> Iterator[str]:
        """Yield what the user must still set up after adding a branch beside `others`."""


class _AgentKind(BranchKind):
    name, function, node_kind, constant_suffix = "agent", "call_agent", "registry_node", "ID"
    example = DEMOS[0]

    def parse(self, name: str, typed: str) -> BranchSpec:
        reference = decode_argument(typed).strip()
        if not reference:
            raise UsageError("no agent was given", hint="give a URL, a registry id or a demo: name")
        check_no_key("the agent's URL", reference)
        if is_meant_as_url(reference) and not is_http_url(reference):
            raise UsageError(
                f'"{reference}" is not an agent\'s URL',
                hint="begin it with http:// or https:// and the host, as in http://localhost:9001",
            )
        is_demo = reference.startswith("demo:")
        return BranchSpec(name, choose("demo agent", reference, DEMOS) if is_demo else reference)

    def callee(self, branch: BranchSpec) -> str | None:
        return branch.agent

    def settings(self, branch: BranchSpec) -> tuple[str, ...]:
        return () if branch.agent in DEMOS else ("key_env",)

    def config_imports(self, branch: BranchSpec) -> tuple[str, ...]:
        return ("Remote",) if branch.key_env else ()

    def notes_on_project(self, branches: Sequence[BranchSpec], package: str) -> Iterator[str]:
        if any(each.agent in DEMOS for each in branches):
            yield (
                "The `demo:` agents are placeholders that follow simple rules, and use no model.\n"
                f"Put your own agents in their place in {package}/config.py."
            )
        if ids := [each.callee for each in branches if _is_registry_id(each.callee)]:
            yield f"To look up {', '.join(ids)}, set FLOW_REGISTRY_HOST: see .env.example."
        for each in (each for each in branches if each.key_env):
            yield f"To call {each.name}, {key_instruction(str(each.key_env))}."

    def notes_on_branch(self, branch: BranchSpec, others: Sequence[BranchSpec]) -> Iterator[str]:
        if branch.agent in DEMOS:
            yield f"{branch.agent} is a placeholder: put your own agent in its place"
        elif _is_registry_id(branch.callee):
            yield f"to look up {branch.agent}, FLOW_REGISTRY_HOST must be set: see .env.example"
        if branch.key_env:
            yield f"to run it, {key_instruction(branch.key_env)}"


class _ModelKind(BranchKind):
    name, function, node_kind, constant_suffix = "model", "call_llm", "llm", "MODEL"
    example, takes_state = "ollama:llama3.2", True

    def parse(self, name: str, typed: str) -> BranchSpec | None:
        provider, colon, model = typed.strip().partition(":")
        if not (colon and provider in PROVIDERS):
            return None
        return BranchSpec(name, provider=provider, model=model_name(model))

    def callee(self, branch: BranchSpec) -> str | None:
        return branch.provider and branch.model and f"{branch.provider}:{branch.model}"

    def settings(self, branch: BranchSpec) -> tuple[str, ...]:
        return ("base_url", "key_env", "instructions")

    def config_imports(self, branch: BranchSpec) -> tuple[str, ...]:
        return ("Agent",)

    def requirements(self, branch: BranchSpec) -> list[str]:
        return [PROVIDERS[str(branch.provider)].requirement]

    def notes_on_project(self, branches: Sequence[BranchSpec], package: str) -> Iterator[str]:
        for step in dict.fromkeys(map(_setup_step, branches)):
            models = {str(each.model): None for each in branches if _setup_step(each) == step}
            needs = f"the model{'s' * (len(models) > 1)} {', '.join(models)}"
            yield f"To run, it needs {needs}: {step}.\nIts tests need no model."

    def notes_on_branch(self, branch: BranchSpec, others: Sequence[BranchSpec]) -> Iterator[str]:
        if all(branch.endpoint != each.endpoint for each in others):
            yield f"to run it, {_setup_step(branch)}"


class _PythonKind(BranchKind):
    name, example, is_code = "python", "python:", True

    def parse(self, name: str, typed: str) -> BranchSpec | None:
        return BranchSpec(name, python=True) if typed.strip() == self.example else None

    def callee(self, branch: BranchSpec) -> str | None:
        return self.example if branch.python else None

    def settings(self, branch: BranchSpec) -> tuple[str, ...]:
        return ()

    def config_imports(self, branch: BranchSpec) -> tuple[str, ...]:
        return ()

    def role(self, branch: BranchSpec) -> str:
        return "runs a function of your own"

    def notes_on_project(self, branches: Sequence[BranchSpec], package: str) -> Iterator[str]:
        if functions := [each.function for each in branches]:
            yield f"Fill in {', '.join(functions)} in {package}/nodes.py."

    def notes_on_branch(self, branch: BranchSpec, others: Sequence[BranchSpec]) -> Iterator[str]:
        yield f"fill in `{branch.function}`, which only counts words for now"


class _McpKind(BranchKind):
    name, function, constant_suffix, is_code = "mcp", "call_tool", "MCP", True
    example = "mcp:search@http://localhost:9001/mcp"

    def parse(self, name: str, typed: str) -> BranchSpec | None:
        if not (text := decode_argument(typed).strip()).startswith("mcp:"):
            return None
        tool, at, server = text.removeprefix("mcp:").partition("@")
        if not at or "://" in tool:
            hint = f"write mcp:TOOL@SERVER, as in {self.example}"
            raise UsageError("an MCP branch needs a tool and a server", hint=hint)
        return BranchSpec(name, mcp=mcp_server(server), tool=tool_name(tool))

    def callee(self, branch: BranchSpec) -> str | None:
        return branch.mcp and branch.tool and f"mcp:{branch.tool}@{branch.mcp}"

    def settings(self, branch: BranchSpec) -> tuple[str, ...]:
        return ("key_env",)

    def config_imports(self, branch: BranchSpec) -> tuple[str, ...]:
        return ("Mcp",)

    def requirements(self, branch: BranchSpec) -> list[str]:
        return [MCP_REQUIREMENT]

    def role(self, branch: BranchSpec) -> str:
        return f"calls the tool {branch.tool} of {branch.mcp}"

    def notes_on_project(self, branches: Sequence[BranchSpec], package: str) -> Iterator[str]:
        for each in branches:
            yield from (f"For {each.name}: {note}." for note in self.notes_on_branch(each, ()))

    def notes_on_branch(self, branch: BranchSpec, others: Sequence[BranchSpec]) -> Iterator[str]:
        yield f"if the tool needs more than the question, give it a dict in `{branch.function}`"
        if branch.key_env:
            yield f"to run it, {key_instruction(branch.key_env)}"


AGENT, MODEL, PYTHON, MCP = _AgentKind(), _ModelKind(), _PythonKind(), _McpKind()
KINDS: tuple[BranchKind, ...] = (AGENT, MODEL, PYTHON, MCP)


def parse_branch(name: str, typed: str) -> BranchSpec:
    """Parse the text after `--branch NAME=`.

    The agent kind is tried last, because it takes any text for a registry id.
    """
    return next(filter(None, (kind.parse(name, typed) for kind in reversed(KINDS))))


def _is_registry_id(reference: str) -> bool:
    return reference not in DEMOS and "://" not in reference


def _setup_step(branch: BranchSpec) -> str:
    if branch.key_env:
        return key_instruction(branch.key_env)
    if branch.base_url:
        return f"have it served at {branch.base_url}, and if that needs a key, give it a `key_env`"
    return PROVIDERS[str(branch.provider)].set_up(str(branch.model))
