"""The identity that distinguishes a flow from the others that use its database."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fanflow.errors import FlowError
from fanflow.project import flow_name_and_id, is_project
from fanflow.settings import Settings


@dataclass(frozen=True)
class Identity:
    """A flow is known by `stored_as` if that is set, or else by its `id`, or else by its `name`."""

    name: str
    id: str | None = None
    stored_as: str | None = None
    owns_database: bool = False
    """Whether this is a project's flow, on that project's default database."""


def identity_of(name: str, id: str | None, settings: Settings) -> Identity:
    """Return the identity of the flow whose card has this `name` and `id`."""
    if settings.stored_as:
        return Identity(_printable(name), id, stored_as=_printable(settings.stored_as))
    is_default = settings.database_url == Settings.model_fields["database_url"].default
    return Identity(_printable(name), id, owns_database=is_default and _is_projects_card(name, id))


def _is_projects_card(name: str, id: str | None) -> bool:
    """Return whether this is the project's card, and not another served from its folder."""
    with suppress(FlowError):
        return is_project(Path()) and flow_name_and_id() == (name, id)
    return False


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text)
