"""FakeFlow, which runs a project's whole flow on fakes and reports what each part did."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fanflow.attempt import current_attempt, skip_side_effects
from fanflow.calls.call_agent import call_agent
from fanflow.calls.request import OnChunk, Reply, Request
from fanflow.calls.send import intercept_process
from fanflow.engine.compile import Compiler
from fanflow.engine.flow_graph import FlowGraph, graph_model_of
from fanflow.engine.functions import as_async_node
from fanflow.engine.node import NodeRunner
from fanflow.errors import AgentError, FlowError, did_you_mean
from fanflow.events import BranchEvent, Event, NodeEvent, Watcher
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import Node, vote_of
from fanflow.merges.vote import Vote
from fanflow.settings import Settings
from fanflow.state.merging import display_text, tagged
from fanflow.state.reading import build_agent_context
from fanflow.testing.fakes import Fake, FakeTransport
from fanflow.testing.samples import Sample, Sampler

_FIRST_OWN_SAMPLE = 11  # Lower numbers are left for the samples that a test names.


@dataclass
class FakeRun:
    """What one run of a FakeFlow did. A name is a node's, or an item's such as `worker[3]`."""

    text: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    """The output's data, or an empty dict if that is not a dict."""
    answers: dict[str, str] = field(default_factory=dict)
    """The text of each node that answered, in the order of arrival."""
    statuses: dict[str, str] = field(default_factory=dict)
    """How each branch of a fan-out ended: ok, failed, timeout, cancelled or skipped."""
    sent: dict[str, str] = field(default_factory=dict)
    """All the text that each node sent to its agents, models and tools."""


class FakeFlow:
    """A flow that runs on fakes, given its `build_graph`.

    Nodes with side effects are skipped, and so are any that `skip` names.
    `branches` names those of its first fan-out, with standbys last, or else the nodes that call an
    agent or a model. `shares` has each one's share of their total weight.
    """

    def __init__(
        self,
        build_graph: Callable[[Settings], FlowGraph | Awaitable[FlowGraph]],
        *,
        skip: Collection[str] = (),
    ) -> None:
        self._build_graph, self._skip = build_graph, skip
        self._model = model = graph_model_of(asyncio.run(self._build()))
        fans = find_fan_outs(model)
        calling = [node.name for node in model.nodes if node.kind in ("registry_node", "llm")]
        self.branches = sorted(fans[0].branches if fans else calling, key=model.is_standby)
        weights = {name: model.by_name[name].weight for name in self.branches}
        self.shares = {name: each / (sum(weights.values()) or 1) for name, each in weights.items()}
        votes = [*(node.merge for node in model.nodes), *(vote_of(fan.policy) for fan in fans)]
        self._vote = next((each for each in votes if isinstance(each, Vote)), None)
        self._sampler: Sampler | None = None

    def ask(
        self, question: str, fakes: Mapping[str, object] | None = None, *, others: object = None
    ) -> FakeRun:
        """Run the flow once. `fakes` has a reply or a Fake by name, and `others` is for the rest.

        Without `others`, each of the rest gets a Sample of its own. A branch that calls nothing
        runs its own code, and then its fake, if it has one, replaces its answer.

        Raise AssertionError if a branch fails that was not scripted to, as a join would hide that.
        """
        for name in fakes or ():
            if str(name).partition("[")[0] not in self._model.by_name:
                hint = did_you_mean(str(name), self._model.by_name) or "see `flow graph show`"
                raise FlowError(f'the flow has no node "{name}"', code="NO_FAKE", hint=hint)
        self._sampler = self._sampler or self._new_sampler(question)
        script = _Script(fakes or {}, others, self._sampler)
        try:
            return asyncio.run(self._run(question, script))
        finally:
            script.check_branches()

    def answer_when_all_give(self, question: str, reply: object) -> str:
        """Return the text of the flow's answer if every call gets the same reply."""
        return self.ask(question, others=reply).text

    async def _build(self) -> FlowGraph:
        graph = self._build_graph(Settings())
        return await graph if inspect.isawaitable(graph) else graph

    def _new_sampler(self, question: str) -> Sampler:
        """Find the type in which a vote's models answer, by a run in which every call fails."""
        script = _Script({}, AgentError("it is down"), Sampler())
        if self._vote:
            with suppress(FlowError):
                asyncio.run(self._run(question, script))
        typed = (script.schemas[name] for name in self.branches if name in script.schemas)
        return Sampler(self._vote, next(typed, None))

    async def _run(self, question: str, script: "_Script") -> FakeRun:
        skip = self._skip

        class FakingCompiler(Compiler):
            def runner_for(self, node: Node) -> NodeRunner:
                gate = self.gate_by_branch_node.get(node.name)
                is_whole_branch = gate and gate.fan.branches.get(node.name) == (node.name,)
                if is_whole_branch and inspect.isfunction(node.action):
                    node = replace(node, action=script.faking(node.action))
                return super().runner_for(
                    replace(node, side_effects=True) if node.name in skip else node
                )

        graph = FakingCompiler.recompile(await self._build())
        with intercept_process(script.intercept), _without_side_effects() as folder:
            config = Watcher(script.note).attach({"configurable": {"artifacts_dir": folder}})
            output = await graph.with_config(config).ask(question)
        data = output.get("output_data")
        return replace(
            script.run, text=display_text(output), data=data if isinstance(data, dict) else {}
        )


class _Script(FakeTransport):
    """The fakes of one run, and the record of what they were sent."""

    def __init__(self, fakes: Mapping[str, object], others: object, sampler: Sampler) -> None:
        numbers = count(_FIRST_OWN_SAMPLE)
        own_sample = Fake(lambda _: Sample(next(numbers)))
        super().__init__({**fakes, None: own_sample if others is None else others}, sampler)
        self.run = FakeRun()
        self.schemas: dict[str, Mapping[str, Any]] = {}
        self._named, self._has_others = fakes.keys(), others is not None
        self._meant_to_fail: set[str | None] = set()
        self._failures: list[BranchEvent] = []

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        if (attempt := current_attempt.get()) and not request.is_listing:
            name = _name_of(attempt.node, attempt.source)
            self.run.sent[name] = self.run.sent.get(name, "") + str(request.messages[-1].text)
            self.schemas |= {name: request.output_type} if request.output_type else {}
        try:
            return await super().send(request, on_chunk)
        except Exception:
            self._meant_to_fail.update(attempt.sources if attempt else ())
            raise

    def faking(self, function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
        """Wrap a branch's function, so that its fake answers for it if it makes no call."""
        call = as_async_node(function)

        async def node(state: Mapping[str, Any]) -> Any:
            update, attempt = await call(state), current_attempt.get()
            assert attempt
            name = _name_of(attempt.node, attempt.source)
            has_answered = isinstance(update, dict) and "messages" in update
            has_fake = self._has_others or self._named & {name, attempt.node}
            if has_answered and has_fake and name not in self.run.sent:
                reply = await call_agent(name, build_agent_context(state))
                return update | tagged(attempt.node, reply)
            return update

        return node

    def note(self, event: Event) -> None:
        """Record one of the run's events."""
        if isinstance(event, BranchEvent):
            self.run.statuses[event.source] = event.status
            self._failures += [event] if event.status == "failed" else []
        if isinstance(event, NodeEvent) and event.status == "ok" and event.text:
            self.run.answers[event.name] = event.text

    def check_branches(self) -> None:
        for each in self._failures:
            if each.source not in self._meant_to_fail:
                place = f", at {each.at}" if each.at else ""
                raise AssertionError(f"the branch {each.source} failed{place}: {each.error}")


def _name_of(node: str, source: str | None) -> str:
    return source if source and source.startswith(f"{node}[") else node


@contextmanager
def _without_side_effects() -> Iterator[Path]:
    """Skip the nodes that have side effects, and yield a temporary folder for artifacts."""
    token = skip_side_effects.set(lambda _: None)
    try:
        with TemporaryDirectory() as folder:
            yield Path(folder)
    finally:
        skip_side_effects.reset(token)
