"""A template project's edits, and how they are carried over to another project's rendering."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from fanflow.scaffold.changes import CannotEdit, Change, Snapshot
from fanflow.scaffold.pyproject import PYPROJECT, edited, parse, value_at
from fanflow.scaffold.record import Record
from fanflow.scaffold.render import encoded
from fanflow.scaffold.template_merge import merge_template
from fanflow.scaffold.three_way.files import Contents, Merged
from fanflow.scaffold.three_way.sides import Rules

_TEMPLATES_OWN = ("test_*", "CARD", "skills", "instructions", "INSTRUCTIONS")
_PROJECTS_OWN = ("name", "id")  # The card's.


@dataclass(frozen=True, kw_only=True)
class TemplateProject:
    """One commit of a project that is used as a template."""

    commit: str
    record: Record
    files: Contents
    executables: Collection[str]
    left_out: Sequence[str]
    """Its submodules, and its links to anything but its own files."""

    @property
    def warnings(self) -> Iterator[str]:
        return (
            f"the template's {each} is a link or a submodule, and is left out"
            for each in self.left_out
        )

    def applied_to(self, project: Record, *, keeps_edited: bool) -> tuple[dict[str, bytes], Merged]:
        """Return a project's rendered files with these edits in them, and the merge that gave them.

        Where an edit conflicts with the project's answers, the edit stands.
        """
        yours, base = (self._renamed(e, project) for e in (self.files, encoded(self.record.files)))
        if PYPROJECT in yours and PYPROJECT in base:
            yours[PYPROJECT] = _named_as(base[PYPROJECT], yours[PYPROJECT])
        files = Snapshot(None, (Change(path, None, content) for path, content in yours.items()))
        rules = Rules(yours_win=_TEMPLATES_OWN, theirs_win=_PROJECTS_OWN, keeps_edited=keeps_edited)
        spec = project.answers.runtime_spec
        merged, _ = merge_template(files, base, encoded(project.files), rules, moves_to=spec)
        changes = files.after(merged.changes).changes
        return {each.path: each.after for each in changes if each.after is not None}, merged

    def is_executable(self, path: str, project: Record) -> bool:
        return any(self._renamed_path(each, project) == path for each in self.executables)

    def _renamed(self, files: Contents, project: Record) -> dict[str, bytes]:
        """Return files with the project's id and package in place of the template's."""
        old, new = self.record.answers, project.answers
        inner = {
            p.split("/")[1] for p in (*self.files, *self.record.files) if _is_in(p, old.package)
        }
        names = "|".join(re.escape(each.removesuffix(".py")) for each in inner)
        # An import from the package, or a path or dotted name that leads to something in it.
        package = (
            rf"(?<=\bfrom ){old.package}(?= import )|(?<![\w./-]){old.package}(?=[./]({names})\b)"
        )
        renamed = {}
        for path, content in files.items():
            if b"\0" not in content:
                content = re.sub(
                    package.encode(errors="surrogateescape"), new.package.encode(), content
                )
                if old.card_id and new.card_id:
                    content = content.replace(old.card_id.encode(), new.card_id.encode())
            renamed[self._renamed_path(path, project)] = content
        return renamed

    def _renamed_path(self, path: str, project: Record) -> str:
        package = self.record.answers.package
        return (
            project.answers.package + path.removeprefix(package) if _is_in(path, package) else path
        )


def _is_in(path: str, folder: str) -> bool:
    return path.startswith(f"{folder}/")


def _named_as(rendered: bytes, pyproject: bytes) -> bytes:
    """Undo an edit of the name in pyproject.toml, so that the merge gives it the project's."""
    with suppress(CannotEdit, KeyError):
        name = value_at(parse(rendered), "project", "name")
        return edited(pyproject, lambda data: data["project"].update(name=name))
    return pyproject
