"""Telling one flow from another in a database that both use, and from itself under a new name."""

import inspect
import socket
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fanflow.engine.flow_graph import FlowGraph, model_of
from fanflow.errors import FlowError
from fanflow.project import is_project, recorded_answer
from fanflow.settings import Settings
from fanflow.sources import flow_files, version_of

_CREATED = "created as "


@dataclass(frozen=True)
class Identity:
    """The name decides. The rest is for knowing a flow again when that has changed."""

    name: str
    origin: str = ""
    """What a new name leaves as it is. A copy of the project has the same."""
    machine: str = ""
    path: str = ""
    version: str = field(default="", compare=False)
    """That of its code, as this process has loaded it."""

    @property
    def is_a_project(self) -> bool:
        return self.origin.startswith(_CREATED)

    def is_beside(self, other: "Identity") -> bool:
        """Whether it still exists, in another place on the other's machine."""
        is_elsewhere = self.machine == other.machine and self.path not in ("", other.path)
        return is_elsewhere and bool(other.path) and Path(self.path).exists()


def identity_of(
    name: str, build_graph: Callable[..., Any], graph: FlowGraph, settings: Settings
) -> Identity:
    """`name` is the card's."""
    file = getattr(inspect.getmodule(build_graph), "__file__", None)
    version = version_of(flow_files(Path()) if is_project(Path()) else [Path(file or "")])
    if settings.stored_as:
        return Identity(_storable(settings.stored_as), version=version)
    created = recorded_answer("name")
    origin = f"{_CREATED}{created}" if created else " ".join(sorted(model_of(graph).by_name))
    origin += f" by {getattr(build_graph, '__qualname__', '')}"
    path = Path(file if file and not created else ".").resolve()
    known_by = (name, origin, socket.gethostname(), str(path))
    return replace(Identity(*map(_storable, known_by)), version=version)


def recognised(flow: Identity, known: Collection[Identity]) -> Identity | None:
    """The flow as it was last seen, if it has been."""
    if namesake := next((each for each in known if each.name == flow.name), None):
        return namesake
    kin = [each for each in known if flow.origin and each.origin == flow.origin]
    near = [each for each in kin if each.machine == flow.machine]
    found = [each for each in near if each.path == flow.path]
    if not found and flow.is_a_project:
        found = [each for each in near if not each.is_beside(flow)]  # Or this is a copy.
        if kin and not near:
            raise _renamed_or_copied(flow.name, kin[0].name)
    return found[0] if len(found) == 1 else None


def _renamed_or_copied(name: str, earlier: str) -> FlowError:
    return FlowError(
        f'the database has the tasks of "{earlier}", and "{name}" may be that flow or a copy of it',
        code="UNKNOWN_FLOW",
        hint=f'if it was renamed, set FLOW_STORED_AS="{earlier}"; '
        f'if it is another flow, set FLOW_STORED_AS="{name}"',
    )


def _storable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text)
