"""The text of one branch by itself, from the same source as a whole project's."""

from typing import Any

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fanflow.scaffold.answers import Answers
from fanflow.scaffold.render import TEMPLATE_ROOT, context


def fragments(answers: Answers) -> Any:
    """The macros of `_shared/branch.jinja`, as functions that return whole, indented lines."""
    options = yaml.safe_load((TEMPLATE_ROOT / "copier.yml").read_bytes())["_envops"]
    options["undefined"] = StrictUndefined
    environment = Environment(loader=FileSystemLoader(TEMPLATE_ROOT), **options)
    return environment.get_template("_shared/branch.jinja").make_module(context(answers))
