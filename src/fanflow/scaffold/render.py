"""From answers to the text of each file. Nothing here touches the user's folder."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fanflow.providers import PROVIDERS
from fanflow.scaffold import code
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.catalog import TEMPLATES
from fanflow.scaffold.names import package_name

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and an editable install leaves them in the checkout.
TEMPLATE_ROOT = (
    _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parents[1]
) / "templates"


def render(answers: Answers) -> dict[str, str]:
    """Each file by its path: those that all projects share, and the template's own."""
    import copier  # Half a second, which --help must not pay.
    from plumbum import local

    # With git on its PATH, Copier would run it twenty times, for things that we do not use.
    with TemporaryDirectory() as folder, local.env(PATH=folder):
        for layer in ("_shared/project", answers.template):
            data = {**context(answers), "layer": layer}
            copier.run_copy(
                str(TEMPLATE_ROOT), folder, data, settings=copier.Settings(), quiet=True
            )
        return {
            path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8")
            for path in sorted(Path(folder).rglob("*"))
            if path.is_file()
        }


def context(answers: Answers) -> dict[str, Any]:
    """The names that a template may use."""
    providers = sorted({provider for provider, _ in answers.models})
    return {
        **vars(answers),
        "template": TEMPLATES[answers.template],
        "package": package_name(answers.name),
        "requirements": [PROVIDERS[name].requirement for name in providers],
        "code": code,
    }
