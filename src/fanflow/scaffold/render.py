"""Rendering a project's files from its answers. Nothing here touches the user's folder."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from fanflow.project import DEFAULT_PACKAGE
from fanflow.scaffold import code
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.catalog import PLACEHOLDER_INPUT, TEMPLATE_ROOT
from fanflow.scaffold.dependency import VENDOR, eval_requirement, relative_path_in
from fanflow.scaffold.names import distribution_name


def render(answers: Answers) -> dict[str, str]:
    """Return the text of each file by its path: the shared files, and the template's own."""
    import copier  # It takes half a second to import, which would slow --help.
    from plumbum import local

    # With git on its PATH, Copier would run it twenty times, for things that we do not use.
    with TemporaryDirectory() as folder, local.env(PATH=folder):
        for layer in ("_shared/project", answers.template):
            data = {**_context(answers), "layer": layer}
            copier.run_copy(
                str(TEMPLATE_ROOT), folder, data, settings=copier.Settings(), quiet=True
            )
        return {
            _project_path(path.relative_to(folder), answers): path.read_text(encoding="utf-8")
            for path in sorted(Path(folder).rglob("*"))
            if path.is_file()
        }


def encoded(files: Mapping[str, str]) -> dict[str, bytes]:
    """Return rendered files as they are written to disk."""
    return {path: text.encode() for path, text in files.items()}


def fragments(answers: Answers) -> Any:
    """Return the macros of `_shared/branch.jinja`, as functions that give whole, indented lines."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    options = yaml.safe_load((TEMPLATE_ROOT / "copier.yml").read_bytes())["_envops"]
    options["undefined"] = StrictUndefined
    environment = Environment(loader=FileSystemLoader(TEMPLATE_ROOT), **options)
    return environment.get_template("_shared/branch.jinja").make_module(_context(answers))


def _project_path(path: Path, answers: Answers) -> str:
    """Return a rendered file's path in the project, with `app/` renamed to its package."""
    top, *rest = path.parts
    return "/".join([answers.package if top == DEFAULT_PACKAGE else top, *rest])


def _placeholder_cases(answers: Answers) -> str:
    """Return a CSV row for each of the user's choices, or "" if the mood cases fit."""
    if not answers.has_own_choices:
        return ""
    # A spreadsheet would take a cell that begins with a sign for a formula.
    choices = [each for each in answers.choices if each[0] not in "=+-@"]
    csv.writer(rows := io.StringIO(), lineterminator="\n").writerows(
        [("input", "expected"), *((PLACEHOLDER_INPUT + each, each) for each in choices)]
    )
    return rows.getvalue()


def _context(answers: Answers) -> dict[str, Any]:
    """Return the variables that a template may use."""
    needed = {each for branch in answers.callees for each in branch.kind.requirements(branch)}
    return {
        **vars(answers),
        "template": answers.manifest,
        "merge": answers.merge_kind,
        "example": answers.example,
        "card_example": None if answers.has_own_task else answers.example,
        "arbiter": answers.arbiter_name,
        "answer_format": answers.answer_format,
        "placeholder_cases": _placeholder_cases(answers),
        "distribution": distribution_name(answers.name),
        "eval_spec": eval_requirement(answers.runtime_spec),
        "runtime_path": (path := relative_path_in(answers.runtime_spec)),
        "is_vendored": (path or "").startswith(f"{VENDOR}/"),
        "default_model": answers.with_default_model(""),
        "variables": dict.fromkeys(each.key_env for each in answers.callees if each.key_env),
        "has_code": any(each.kind.is_code for each in answers.branches),
        "requirements": sorted(needed),
        "code": code,
    }
