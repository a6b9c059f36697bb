"""Telling one flow from another in a database that both use, and from itself under a new name."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from fanflow.errors import FlowError
from fanflow.settings import Settings

_CREATED = "created as "


@dataclass(frozen=True)
class Identity:
    """The name decides. The rest is for knowing a flow again when that has changed."""

    name: str
    origin: str = ""
    """What a new name leaves as it is. A copy of the project has the same."""
    machine: str = ""
    path: str = ""

    @property
    def is_a_project(self) -> bool:
        return self.origin.startswith(_CREATED)

    def is_beside(self, other: "Identity") -> bool:
        """Whether it still exists, in another place on the other's machine."""
        is_elsewhere = self.machine == other.machine and self.path not in ("", other.path)
        return is_elsewhere and bool(other.path) and Path(self.path).exists()


def identity_of(name: str, id: str | None, settings: Settings) -> Identity:
    """`name` and `id` are the card's."""
    return Identity(_storable(settings.stored_as or id or name))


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
