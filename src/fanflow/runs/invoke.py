"""Builds a flow's graph, and invokes it for a run until it answers, pauses or fails."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Interrupt

from fanflow.attempt import ANSWER_ATTACHMENTS, REQUEST_METADATA
from fanflow.engine.flow_graph import FlowGraph, graph_model_of, inputs_of, schema_of
from fanflow.engine.input_output import ANSWER_KEYS, answer_in, graph_input_of
from fanflow.errors import AgentError, FlowError, Problem, StorageError
from fanflow.events import Watcher
from fanflow.project import call_build_graph, last_line_of, location_of, problem_of
from fanflow.runs.questions import Questions
from fanflow.runs.run import Run
from fanflow.runs.store.checkpoints import Checkpoints
from fanflow.settings import Settings
from fanflow.state.json_values import to_jsonable

BuildGraph: TypeAlias = Callable[[Settings], FlowGraph | Awaitable[FlowGraph]]

RUN_ID_KEY = "fanflow_run"  # The key of the run's id in the metadata of each checkpoint.


async def load_flow(build_graph: BuildGraph, settings: Settings) -> FlowGraph:
    """Call the user's `build_graph`, and check that it returns a built flow."""
    graph: object = await call_build_graph(build_graph, settings)
    if not isinstance(graph, FlowGraph):
        raise FlowError(
            f"build_graph returned a {type(graph).__name__}, not a built flow",
            code="PROJECT_ERROR",
            hint="return `GraphBuilder()….build()`; a plain LangGraph graph can be a node in it",
            at=last_line_of(build_graph),
        )
    return graph


class Invoker:
    """Translates between a stored run and LangGraph's input, config and output."""

    def __init__(self, graph: FlowGraph, checkpoints: Checkpoints) -> None:
        self._graph = graph.copy({"checkpointer": checkpoints})
        self._checkpoints = checkpoints

    async def checkpoint_of(self, run: Run) -> str | None:
        """Return the id of the run's latest checkpoint, or None if it has none yet."""
        saved = await self._checkpoints.aget_tuple(_config(run))
        return (
            saved.checkpoint["id"] if saved and saved.metadata.get(RUN_ID_KEY) == run.id else None
        )

    async def invoke(self, run: Run, watcher: Watcher, *, has_checkpoint: bool) -> Run:
        """Invoke the graph, and return the run as completed, paused or failed."""
        questions, config = Questions(run), _config(run)
        config["configurable"] |= questions.config
        try:
            if run.resume_count:
                await self._checkpoints.forget_answers(run.thread)
            state = await self._graph.ainvoke(
                await self._input(run, has_checkpoint),
                watcher.attach(config),
                output_keys=[*self._graph.output_channels, *ANSWER_KEYS],
                durability="sync",
            )
            if pauses := state.get("__interrupt__"):
                question = questions.message_for(await self._first_declared(run, pauses))
                return replace(run, state="paused", messages=[*run.messages, question])
            return replace(run, state="completed", output=to_jsonable(answer_in(state)))
        except StorageError:
            raise
        except Exception as error:
            return replace(run, state="failed", problem=_problem(error, watcher))

    async def _input(self, run: Run, has_checkpoint: bool) -> Any:
        """Return the graph's input: a new request, an answer's attachments, or None to resume."""
        keys, message = schema_of(self._graph).channels, run.messages[-1]
        if not run.resume_count:
            request = (message.text, message.data, message.files, inputs_of(self._graph))
            return None if has_checkpoint else graph_input_of(keys, *request, chat=message.chat)
        attached = {"data": message.data, "files": message.files or None, **message.about}
        metadata = {key: value for key, value in attached.items() if value is not None}
        if metadata and "metadata" in keys and await self._is_at_last_question(run):
            return Command(update={"metadata": metadata})
        return None

    async def _is_at_last_question(self, run: Run) -> bool:
        """Return whether the graph is still paused at the question that was last answered.

        After a crash it may be past that, and a later node may have changed `metadata`.
        """
        pauses = (await self._graph.aget_state(_config(run))).interrupts
        return any(pause.id == run.messages[-2].interrupt for pause in pauses)

    async def _first_declared(self, run: Run, pauses: Sequence[Interrupt]) -> Interrupt:
        order = graph_model_of(self._graph).order
        tasks = (await self._graph.aget_state(_config(run))).tasks
        ranks = {
            pause.id: (order.get(task.name, 0), index)
            for index, task in enumerate(tasks)
            for pause in task.interrupts
        }
        return min(pauses, key=lambda pause: ranks[pause.id])


def _config(run: Run) -> RunnableConfig:
    options: dict[str, Any] = {"thread_id": run.thread, "artifacts_dir": run.artifacts.absolute()}
    options[REQUEST_METADATA] = run.messages[0].about
    if run.resume_count:
        options[ANSWER_ATTACHMENTS] = {
            "data": run.messages[-1].data,
            "files": run.messages[-1].files,
        }
    return {"configurable": options, "metadata": {RUN_ID_KEY: run.id}}


def _problem(error: Exception, watcher: Watcher) -> Problem:
    if isinstance(error, FlowError):
        node = error.node if isinstance(error, AgentError) else None
        message = f'node "{node}": {error}' if node else str(error)
        return Problem(str(error.code), message, error.hint, error.at or location_of(error))
    problem = replace(problem_of(error), message=watcher.describe(error))
    if "not msgpack serializable" in str(error):
        return replace(problem, hint="the state is stored, so have nodes put only data in it")
    return problem
