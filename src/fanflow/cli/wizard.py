"""The questions of `flow new`. Each is asked only if no option has answered it."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from textwrap import fill

import typer

from fanflow.cli import prompts
from fanflow.cli.commands.templates import shape
from fanflow.cli.console import err
from fanflow.errors import UsageError
from fanflow.providers import PROVIDERS
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch_kinds import MCP, PYTHON, BranchSpec, parse_branch
from fanflow.scaffold.callees import mcp_server, tool_name
from fanflow.scaffold.catalog import MERGES, RUNTIME_SOURCES, TEMPLATES, Template, names_a_project
from fanflow.scaffold.create import check_destination
from fanflow.scaffold.options import Options, answers_to

OTHER_HOST, ANY_ANSWER, NONE = "another host", "any answer", "none"
OWN_PROJECT = "a folder or git URL"
# The wizard accepts `python` and `mcp` alone. On the command line, those words are registry ids.
SHORT_FORMS = {kind.name: kind.example for kind in (PYTHON, MCP)}


def complete(options: Options, runtime_spec: str) -> Options:
    """Ask for the missing options, and return them all once the user has confirmed them."""
    return _Wizard(options, runtime_spec).run()


def ask_access(branch: BranchSpec) -> dict[str, str]:
    """Ask for a branch's base URL and key variable, where those apply. Return any given."""
    given: dict[str, str] = {}

    def ask(field: str, question: str, skip: str) -> None:
        typed = prompts.text(
            question, skip, lambda t: t == skip or branch.with_settings(**{field: t})
        )
        given.update({} if typed == skip else {field: typed})

    subject = branch.name or "the model"
    if branch.provider == "openai":
        ask("base_url", f"Base URL of {subject}", "OpenAI's own")
    if "key_env" in branch.kind.settings(branch) and (given or not branch.provider):
        ask("key_env", f"Variable that holds the key of {subject}", NONE)
    return given


def ask_callee(answers: Answers, default: BranchSpec) -> str:
    """Ask what a new branch calls, and return it as it is written after `--branch NAME=`."""
    typed = prompts.text(
        "Agent (a URL, a registry id or a demo), PROVIDER:MODEL, python or mcp",
        default.callee,
        lambda text: answers.new_branch(default.name, SHORT_FORMS.get(text, text)),
    )
    return _expand_short_form(default.name, typed)


def _expand_short_form(name: str, callee: str) -> str:
    if callee != MCP.name:
        return SHORT_FORMS.get(callee, callee)
    example = parse_branch(name, MCP.example)
    question = f"MCP server of {name}, as a URL or a command"
    server = prompts.text(question, str(example.mcp), mcp_server)
    return f"mcp:{prompts.text('Its tool to call', str(example.tool), tool_name)}@{server}"


def _template_note(template: Template) -> str:
    summary = fill(template.summary, 60).replace("\n", "\n" + " " * len("  Description: "))
    return f"{summary}\n\n{shape(template)}"


class _Wizard:
    def __init__(self, options: Options, runtime_spec: str) -> None:
        self._options = options
        self._runtime_spec = runtime_spec

    def run(self) -> Options:
        given = self._options
        templates = [] if names_a_project(given.template) else self._allowed_templates()
        self._ask_folder()
        if not given.template:
            self._ask_template(templates)
        if names_a_project(self._options.template):  # It has the other answers.
            self._confirm([("Template", str(self._options.template))])
            return self._options
        if not (given.runtime_source or given.names_a_model):
            self._ask_runtime_source()
        if self._current.runtime_source == "local" or self._current.manifest.needs_model:
            self._ask_model()
        if self._current.manifest.takes_merge and not (given.merge or given.merge_with):
            self._ask_merge()
        if not given.branches:
            self._ask_branches()
        if self._current.merge_kind.votes:
            self._ask_task()
        self._confirm(self._summary())
        return self._options

    @property
    def _current(self) -> Answers:
        return self._answers(self._options)

    def _answers(self, options: Options) -> Answers:
        return answers_to(options, self._runtime_spec)

    def _allowed_templates(self) -> list[str]:
        """Return the templates that suit the options. If none does, raise before any question."""
        allowed, errors = [], []
        for name in [self._options.template] if self._options.template else TEMPLATES:
            try:
                allowed.append(self._answers(replace(self._options, template=name)).template)
            except UsageError as error:
                errors.append(error)
        if not allowed:
            raise errors[0]
        return allowed

    def _ask_folder(self) -> None:
        if self._options.folder is None:
            names = (f"my-flow-{number}" if number > 1 else "my-flow" for number in count(1))
            free = next(name for name in names if not Path(name).exists())
            folder = prompts.text(
                "Project name",
                free,
                lambda name: check_destination(Options(folder=name).destination),
            )
            self._options = replace(self._options, folder=folder)
        check_destination(self._options.destination)

    def _ask_template(self, names: list[str]) -> None:
        notes = {name: _template_note(TEMPLATES[name]) for name in names}
        notes[OWN_PROJECT] = "Starts from one of your projects, with its committed edits and files."
        template = prompts.select("Template", notes, names[0])
        if template == OWN_PROJECT:
            from fanflow.scaffold.template_project.create import fetch  # Slow to import.

            template = prompts.text("Its folder or git URL", "../template", fetch)
            template = template if names_a_project(template) else f"./{template}"
        self._options = replace(self._options, template=template)

    def _ask_runtime_source(self) -> None:
        source = prompts.select("Runtime source", RUNTIME_SOURCES, self._current.runtime_source)
        self._options = replace(self._options, runtime_source=source)

    def _ask_model(self) -> None:
        if not self._options.named_provider:
            notes = {**dict.fromkeys(PROVIDERS), OTHER_HOST: "Groq, vLLM or any with OpenAI's API."}
            provider = prompts.select("Provider", notes, self._current.provider)
            is_other = provider == OTHER_HOST
            self._options = replace(self._options, provider="openai" if is_other else provider)
            if is_other:
                self._ask_access(self._current.with_default_model(""))
        if not self._options.model:
            self._ask_text(
                "Model", self._current.model, lambda text: replace(self._options, model=text)
            )

    def _ask_merge(self) -> None:
        allowed = [m for m in MERGES.values() if m.votes or self._options.choices is None]
        notes = {merge.name: merge.summary for merge in allowed}
        self._options = replace(
            self._options, merge=prompts.select("Merge", notes, self._current.merge)
        )
        if default := self._current.merge_with:
            self._ask_text(
                "Who writes or picks the answer (an agent, or PROVIDER:MODEL)",
                default.callee,
                lambda text: replace(
                    self._options, merge_with=None if text == default.callee else text
                ),
            )
        if self._options.merge_with and (writer := self._current.merge_with):
            self._ask_access(writer)

    def _ask_branches(self) -> None:
        def filled(text: str, callee_of: Callable[[str, str], str]) -> Options:
            parts = (each.partition("=") for each in text.replace(",", " ").split())
            branches = (name + equals + callee_of(name, callee) for name, equals, callee in parts)
            return replace(self._options, branches=tuple(branches))

        answer = prompts.text(
            "Branches, each NAME or NAME=AGENT (or =PROVIDER:MODEL, =python, =mcp)",
            " ".join(branch.name for branch in self._current.branches),
            lambda text: self._answers(filled(text, lambda _, to: SHORT_FORMS.get(to, to))),
        )
        self._options = filled(answer, _expand_short_form)
        for typed, branch in zip(self._options.branches, self._current.branches, strict=True):
            if "=" in typed:
                self._ask_access(branch)

    def _ask_task(self) -> None:
        if self._options.choices is None:
            self._ask_text(
                "The labels to choose among, with commas between",
                ANY_ANSWER,
                lambda text: replace(self._options, choices=None if text == ANY_ANSWER else text),
            )
        if self._options.instructions is None and any(b.provider for b in self._current.branches):
            self._ask_text(
                "Instructions for the models",
                NONE,
                lambda text: replace(self._options, instructions=None if text == NONE else text),
            )

    def _ask_access(self, branch: BranchSpec) -> None:
        if branch.base_url or branch.key_env:
            return
        given, options = ask_access(branch), self._options
        prefix = f"{branch.name}=" if branch.name else ""
        if url := given.get("base_url"):
            options = replace(options, base_urls=(*options.base_urls, prefix + url))
        if variable := given.get("key_env"):
            options = replace(options, key_envs=(*options.key_envs, prefix + variable))
        self._options = options

    def _ask_text(self, question: str, default: str, filled: Callable[[str], Options]) -> None:
        answer = prompts.text(question, default, lambda text: self._answers(filled(text)))
        self._options = filled(answer)

    def _summary(self) -> list[tuple[str, str]]:
        answers = self._current
        rows = [("Template", answers.template)]
        for each in answers.branches:
            role = f"{each.name} {each.kind.role(each)}"
            rows.append(("Standby" if each.standby else "Branch", role))
        if answers.manifest.takes_merge:
            writer = f", by {answers.merge_with.callee}" if answers.merge_with else ""
            rows.append(("Merge", answers.merge + writer))
        if answers.choices:
            rows.append(("Choices", ", ".join(answers.choices)))
        return rows

    def _confirm(self, summary: list[tuple[str, str]]) -> None:
        rows = [("Folder", str(self._options.destination.resolve())), *summary]
        err.print("", *(f"  {label:<9} {value}" for label, value in rows), "", sep="\n")
        if not prompts.confirm("Create it?"):
            err.print("Nothing was created.")
            raise typer.Exit(1)
