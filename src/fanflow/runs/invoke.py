"""One leg of a run: invoking the graph, from the caller's message to its answer or question."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.errors import is_invalid_resume
from langgraph.types import Command, Interrupt

from fanflow.attempt import ABOUT_THE_REQUEST, WITH_THE_ANSWER
from fanflow.engine.flow_graph import FlowGraph, model_of, schema_of
from fanflow.engine.in_and_out import ANSWER_KEYS, answer_in, input_of
from fanflow.errors import FlowError, Problem, StorageError
from fanflow.events import Watcher
from fanflow.project import built, end_of, place_of, problem_of
from fanflow.runs.questions import Dialogue, asked_again, reply_to
from fanflow.runs.run import Message, Run
from fanflow.runs.store.checkpoints import Checkpoints
from fanflow.settings import Settings
from fanflow.state.plain import plain

BuildGraph: TypeAlias = Callable[[Settings], FlowGraph | Awaitable[FlowGraph]]

STARTED_BY = "fanflow_run"  # In the metadata of each checkpoint.


async def load_flow(build_graph: BuildGraph, settings: Settings) -> FlowGraph:
    graph: object = await built(build_graph, settings)
    if not isinstance(graph, FlowGraph):
        raise FlowError(
            f"build_graph returned a {type(graph).__name__}, not a built flow",
            code="PROJECT_ERROR",
            hint="return `GraphBuilder()….build()`; a plain LangGraph graph can be a node in it",
            at=end_of(build_graph),
        )
    return graph


class Invoker:
    def __init__(self, graph: FlowGraph, checkpoints: Checkpoints) -> None:
        self._graph = graph.copy({"checkpointer": checkpoints})
        self._checkpoints = checkpoints

    async def checkpoint_of(self, run: Run) -> str | None:
        """Where a run would go on from, if it has got anywhere."""
        saved = await self._checkpoints.aget_tuple(_config(run))
        return (
            saved.checkpoint["id"] if saved and saved.metadata.get(STARTED_BY) == run.id else None
        )

    async def take(self, run: Run, watcher: Watcher, *, resumes: bool) -> Run:
        """Give the run as completed, paused or failed.

        It `resumes` if an earlier try may have stored its latest message. That is then sent only
        if it is asked for, as LangGraph would take an answer for the node's next question too.
        So are all its answers after an edit, which may have changed what they would mean.
        """
        invoke: Callable[[Any], Awaitable[Any]] = partial(
            self._graph.ainvoke,
            config=watcher.attach(_config(run)),
            output_keys=[*self._graph.output_channels, *ANSWER_KEYS],
            durability="sync",
        )
        dialogue = Dialogue(run, "")
        asked, answer = run.messages[-2] if run.leg else None, run.messages[-1]
        try:
            if dialogue.is_edited:
                await self._checkpoints.forget_answers(run.thread)
            listens = resumes or dialogue.is_edited
            state = await invoke(None if listens else self._input(run, asked, answer))
            while listens and (exchange := dialogue.take_answer(_pauses_in(state))):
                asked, answer = exchange
                state = await invoke(self._input(run, asked, answer))
            if pauses := _pauses_in(state):
                return _paused(run, dialogue.question(await self._first_declared(run, pauses)))
            return replace(run, state="completed", output=plain(answer_in(state)))
        except StorageError:
            raise
        except Exception as error:
            if asked and is_invalid_resume(error):
                return _paused(run, asked_again(asked))
            return replace(run, state="failed", problem=_problem(error, watcher))

    def _input(self, run: Run, question: Message | None, message: Message) -> Any:
        keys = schema_of(self._graph).channels
        if not question:
            return input_of(keys, message.text, message.data, message.files)
        attached = {"data": message.data, "files": message.files or None, **message.about}
        brought = {key: value for key, value in attached.items() if value is not None}
        is_news = brought and message is run.messages[-1]
        update = {"metadata": brought} if is_news and "metadata" in keys else None
        return Command(resume={question.interrupt: reply_to(question, message)}, update=update)

    async def _first_declared(self, run: Run, pauses: Sequence[Interrupt]) -> Interrupt:
        order = model_of(self._graph).order
        tasks = (await self._graph.aget_state(_config(run))).tasks
        ranks = {
            pause.id: (order.get(task.name, 0), index)
            for index, task in enumerate(tasks)
            for pause in task.interrupts
        }
        return min(pauses, key=lambda pause: ranks[pause.id])


def _config(run: Run) -> RunnableConfig:
    options: dict[str, Any] = {"thread_id": run.thread, "artifacts_dir": run.artifacts.absolute()}
    options[ABOUT_THE_REQUEST] = run.messages[0].about
    if run.leg:
        options[WITH_THE_ANSWER] = {"data": run.messages[-1].data, "files": run.messages[-1].files}
    return {"configurable": options, "metadata": {STARTED_BY: run.id}}


def _pauses_in(state: Mapping[str, Any]) -> Sequence[Interrupt]:
    pauses: Sequence[Interrupt] = state.get("__interrupt__", ())
    return pauses


def _paused(run: Run, question: Message) -> Run:
    return replace(run, state="paused", messages=[*run.messages, question])


def _problem(error: Exception, watcher: Watcher) -> Problem:
    if isinstance(error, FlowError):
        return Problem(str(error.code), str(error), error.hint, error.at or place_of(error))
    problem = replace(problem_of(error), message=watcher.describe(error))
    if "not msgpack serializable" in str(error):
        return replace(problem, hint="the state is stored, so have nodes put only data in it")
    return problem
