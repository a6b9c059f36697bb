"""The fields of a graph file. Compiled files store their names, so they cannot be renamed."""

import re
from collections import Counter
from pathlib import PureWindowsPath
from typing import Annotated, Any, Final, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)
from pydantic_core import PydanticCustomError

from fanflow.graph.checks.declarations import NODE_NAME
from fanflow.merges.vote import are_distinct
from fanflow.providers import PROVIDERS

FINALIZE = "finalize"
FILE_WRITE = "file.write"
MAX_NODES = 1000
MAX_NAME_LENGTH = 200
CUSTOM_ERROR: Final = "graph_file"  # The pydantic error type that the validators here raise.

StateType = Literal["string", "integer", "float", "list", "dict"]
Merge = Literal["append_list", "sum_int", "concat_str", "last_write", "first_write"]

_CONDITION = re.compile(
    r"""(?i:true)|approvals_resolved|judge\.route\s*==\s*(?P<route>"[^"]+"|'[^']+'|[\w./-]+)"""
)


def tool_id(name: str) -> str:
    """Return a tool's name as models see it, without dots, which some providers do not allow.

    Tools are matched by this id.
    """
    return name.replace(".", "_")


def has_side_effects(tool: str) -> bool:
    """Return whether the tool is `file.write` or `shell.exec`, which no branch may use."""
    return tool_id(tool) in ("file_write", "shell_exec")


def is_inner_path(name: str) -> bool:
    """Return whether a path names a file inside any folder that it is joined to, on any system."""
    path = PureWindowsPath(name)
    is_file = bool(path.name) and not name.endswith(("/", "\\")) and "\0" not in name
    return is_file and not path.anchor and ".." not in path.parts


def _invalid(expected: str, hint: str) -> PydanticCustomError:
    return PydanticCustomError(CUSTOM_ERROR, "{expected}", {"expected": expected, "hint": hint})


def _check_name(name: str) -> str:
    if not NODE_NAME.fullmatch(name) or len(name) > MAX_NAME_LENGTH:
        hint = f"use up to {MAX_NAME_LENGTH} characters, none of : | [ ], and do not start with __"
        raise _invalid("a name", hint)
    return name


def _check_artifact(name: str) -> str:
    if not is_inner_path(name):
        hint = "give a name such as report.md, with no .."
        raise _invalid("a file inside the run's folder", hint)
    return name


def _check_function(reference: str) -> str:
    module, _, function = reference.partition(":")
    if not all(part.isidentifier() for part in f"{module}.{function}".split(".")):
        raise _invalid("module:function", "write it as in app.steps:count_words")
    return reference


def _normalize_condition(when: str) -> str:
    """Validate an edge's `when`, and return it in its canonical spelling."""
    if not (match := _CONDITION.fullmatch(when.strip())):
        raise _invalid("a condition", "use true, approvals_resolved or judge.route == VALUE")
    if route := match["route"]:
        bare = f"judge.route == {_unquoted(route)}"
        return bare if _CONDITION.fullmatch(bare) else f"judge.route == {route}"
    return match[0].lower()


def _unquoted(text: str) -> str:
    return text[1:-1] if text.startswith(("'", '"')) else text


def _check_distinct(names: list[str]) -> list[str]:
    for name, count in Counter(names).items():
        if count > 1:
            raise _invalid("a list of different names", f'name "{name}" once')
    return names


def _check_provider(name: str) -> str:
    if name not in PROVIDERS:
        raise _invalid("a provider", f"choose from {', '.join(PROVIDERS)}")
    return name


Name = Annotated[str, AfterValidator(_check_name)]
Names = Annotated[list[Name], AfterValidator(_check_distinct)]
Artifact = Annotated[str, AfterValidator(_check_artifact)]
Seconds = Annotated[FiniteFloat, Field(gt=0)]
Dollars = Annotated[FiniteFloat, Field(ge=0)]


class Section(BaseModel):
    """The base class of every mapping in a graph file."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, data: object) -> object:
        """Treat a field that is left empty as if it were omitted."""
        if isinstance(data, dict):
            return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}
        return data


class StateKey(Section):
    """An entry of `state_schema`: a key's type, and how writes to it are merged."""

    type: StateType
    merge: Merge = "last_write"


class Defaults(Section):
    """The `defaults` section: limits and settings for the whole graph."""

    max_iterations: PositiveInt | None = None
    max_total_tool_calls: NonNegativeInt | None = None
    max_web_search_calls: NonNegativeInt | None = None
    pass_threshold: FiniteFloat = Field(default=0.85, ge=0, le=1)
    max_parallel_branches: int = Field(default=8, ge=2)
    attachments: bool | None = None


def _check_require(value: Any) -> Any:
    if value == "all" or (isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value)):
        return value
    raise _invalid("all or a whole number", "give the fewest branches that must succeed")


def _check_vote_key(key: object) -> object:
    names = key if isinstance(key, list) and key else [key]
    if not (key is None or all(isinstance(each, str) for each in names)):
        raise _invalid("a state key, or a list of them", "write it as in `key: label`")
    return key


def _check_choices(choices: list[str]) -> list[str]:
    if not (choices and are_distinct(choices)):
        raise _invalid("a list of texts that all differ", "list each choice once")
    return choices


class VoteSection(Section):
    """A group's `vote`: the options of its Vote, where `key` is a state key or a list of them."""

    key: Annotated[Any, AfterValidator(_check_vote_key)] = None
    arbiter: Name | None = None
    choices: Annotated[list[str], AfterValidator(_check_choices)] | None = None
    agree: PositiveInt | None = None
    otherwise: Literal["ask", "fail"] | None = None

    @property
    def voted_keys(self) -> list[str]:
        """The state keys that are voted on."""
        return [self.key] if isinstance(self.key, str) else self.key or []

    @model_validator(mode="after")
    def _check_key_for_choices(self) -> "VoteSection":
        if self.choices and isinstance(self.key, list):
            raise _invalid("a vote with `choices` on one key", "give `key` the one that holds them")
        return self


class Group(Section):
    """An entry of `parallel_groups`: its branches, its join, and the join's options."""

    id: Name
    branches: Names
    join: Name
    require: Annotated[Literal["all"] | int, BeforeValidator(_check_require)] = "all"
    first: PositiveInt | None = None
    timeout: Seconds | None = None
    max_concurrency: PositiveInt | None = None
    hedge: Seconds | None = None
    vote: VoteSection | None = None

    @model_validator(mode="before")
    @classmethod
    def _normalize_vote(cls, data: object) -> object:
        """Expand `vote: true` to a vote on the answers' text. A vote's `require` defaults to 1."""
        if not (isinstance(data, dict) and "vote" in data):
            return data
        word = str(data["vote"]).lower()
        if word in ("false", "no", "off", "none"):
            return {**data, "vote": None}
        vote = {} if word in ("true", "yes", "on") else data["vote"]
        return {**data, "vote": vote, "require": data.get("require") or "1"}

    @property
    def vote_node(self) -> str:
        """The name of the node that counts this group's vote. Checkpoints store it."""
        return f"{self.id} vote"


class RunnerSection(Section):
    """A node's `runner`: whether it asks for approval, and which tools it must or must not call."""

    mode: Literal["execute", "plan"] = "execute"
    force_tool: Name | None = None
    exclude_tools: list[Name] = []


class Judge(Section):
    """A judge node's `judge` section: the routes that it may choose."""

    schema_name: str | None = Field(default=None, alias="schema")
    route_values: Names = []


class Artifacts(Section):
    """A node's `artifacts`: the file name under which its answer is saved."""

    primary: Artifact | None = None


class Guardrails(Section):
    """A node's `guardrails`: the most calls that it may make to each tool in one run."""

    tool_call_budget: dict[str, NonNegativeInt] = {}


class LimitSection(Section):
    """A node's `limit`: the rate limit on its model or agent."""

    concurrent: PositiveInt | None = None
    per_minute: Annotated[FiniteFloat, Field(gt=0)] | None = None


class FileNode(Section):
    """An entry of `nodes`."""

    id: Name
    kind: Literal["llm", "judge", "agent", "python"] = "llm"
    prompt: str | None = None
    agent: str | None = None
    attachments: bool | None = None
    relay: bool | None = None
    model: str | None = None
    provider: Annotated[str, AfterValidator(_check_provider)] | None = None
    base_url: str | None = None
    key_env: str | None = None
    options: dict[str, Any] | None = None
    price: Annotated[list[Dollars], Field(min_length=2, max_length=2)] | None = None
    limit: LimitSection | None = None
    call: Annotated[str, AfterValidator(_check_function)] | None = None
    judge: Judge | None = None
    runner: RunnerSection = RunnerSection()
    reads_state: Names = []
    writes_state: Names = []
    artifacts: Artifacts = Artifacts()
    guardrails: Guardrails = Guardrails()
    interrupt_before: bool = False
    interrupt_after: bool = False
    timeout: Seconds | None = None
    retries: NonNegativeInt = 0
    weight: FiniteFloat = 1.0
    standby: bool | None = None
    side_effects: bool | None = None

    @property
    def uses_model(self) -> bool:
        return self.kind in ("llm", "judge")


class FileEdge(Section):
    """An entry of `edges`."""

    source: Name = Field(alias="from")
    target: Name = Field(alias="to")
    when: Annotated[str, AfterValidator(_normalize_condition)] = "true"

    @property
    def route(self) -> str | None:
        """The judge's route that selects this edge, or None if the edge is always taken."""
        return _unquoted(self.when.partition(" == ")[2]) or None


class Finalize(Section):
    """The `finalize` section: the artifact whose text is the run's answer."""

    artifact: Artifact | None = None


class GraphFile(Section):
    """The top level of a graph file."""

    id: str
    version: str | None = None
    category: str | None = None
    description: str | None = None
    checkpointer: Any = Field(default=None, exclude=True)
    state_schema: dict[Name, StateKey] = {}
    defaults: Defaults = Defaults()
    parallel_groups: list[Group] = []
    nodes: list[FileNode]
    edges: list[FileEdge]
    finalize: Finalize = Finalize()

    @property
    def lacks_schema(self) -> bool:
        """Whether there is no `state_schema`, although a group that does not vote needs one."""
        return not self.state_schema and any(not group.vote for group in self.parallel_groups)
