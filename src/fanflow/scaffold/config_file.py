"""Reading a project's config.py as its owner has written it, without running it."""

import ast
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fanflow.errors import FlowError
from fanflow.providers import DEFAULT_PROVIDER, PROVIDERS
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch_kinds import BranchSpec

_ENDPOINT = ("provider", "model", "base_url", "key_env")


def constants_in(draft: Draft) -> dict[str, ast.expr]:
    """Return the value of each constant, or none if the file cannot be read."""
    constants = {}
    with suppress(SyntaxError, ValueError, FlowError):
        for statement in ast.parse(draft[draft.config]).body:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                    ast.Name(name), _, value
                ) if value:
                    constants[name] = value
    return constants


def agents_in(draft: Draft) -> dict[str, ast.Call]:
    """Return the constants that are an `Agent`."""
    return {
        name: value
        for name, value in constants_in(draft).items()
        if isinstance(value, ast.Call) and ast.unparse(value.func) == "Agent"
    }


def models_in(draft: Draft) -> list[BranchSpec]:
    """Return the model and host of each `Agent`, but for those that compute them."""
    constants, models = constants_in(draft), []
    for call in agents_in(draft).values():
        given = {each.arg: each.value for each in call.keywords}
        given |= {"model": call.args[0]} if call.args else {}
        fields = {
            name: literal(constants.get(ast.unparse(given[name]), given[name]))
            for name in _ENDPOINT
            if name in given
        }
        if None in given or not all(isinstance(each, str) for each in fields.values()):
            continue
        provider, model = fields.pop("provider", DEFAULT_PROVIDER), fields.pop("model", None)
        if provider in PROVIDERS and model:
            with suppress(FlowError):  # A URL that holds a key is not copied.
                models.append(
                    BranchSpec("", provider=provider, model=model).with_settings(**fields)
                )
    return models


def with_written_default(answers: Answers, draft: Draft) -> Answers:
    """Return answers whose default model is the last one written, if the owner has replaced it.

    Otherwise a new call would go to a host that the owner has moved the others away from.
    """
    default, models = answers.with_default_model(""), models_in(draft)
    was_written = any(_endpoint(each) == _endpoint(default) for each in answers.branches)
    if not (was_written and models) or default in models:
        return answers
    return replace(answers, **_endpoint(models[-1]))


def has_unknown_host(model: BranchSpec, draft: Draft) -> bool:
    """Return whether config.py gives this provider a `base_url`, but not visibly the model's."""
    has_hosts = any(
        literal(argument(call, "provider")) in (model.provider, None)
        and any(each.arg in ("base_url", None) for each in call.keywords)
        for call in agents_in(draft).values()
    )
    known = {(each.provider, each.base_url) for each in models_in(draft)}
    return has_hosts and (model.provider, model.base_url) not in known


def argument(call: ast.expr | None, name: str) -> ast.expr | None:
    """Return the value of a call's keyword argument, if it has it."""
    keywords = call.keywords if isinstance(call, ast.Call) else []
    return next((each.value for each in keywords if each.arg == name), None)


def literal(value: ast.expr | None) -> Any:
    """Return the value of a literal, or None for any other expression."""
    with suppress(ValueError, TypeError):
        return value and ast.literal_eval(value)
    return None


def _endpoint(model: BranchSpec) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _ENDPOINT}
