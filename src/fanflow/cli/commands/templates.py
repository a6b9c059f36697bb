"""`flow templates`: list the project templates."""

from rich.text import Text

from fanflow.cli.console import out
from fanflow.scaffold.catalog import TEMPLATES, Template

_IN_ASCII = str.maketrans("─┄┬├┤└┘┆↑", "-.+++++:^")


def templates() -> None:
    """List the templates, each with its shape."""
    for template in TEMPLATES.values():
        out.print(Text.assemble((template.name, "bold"), "  ", template.summary))
        out.print(f"\n{shape(template)}\n", style="cyan")
    out.print("Create a project with `flow new NAME --template TEMPLATE`.")
    out.print("The folder or git URL of any project of yours is a template too.")


def shape(template: Template) -> str:
    """Return a template's drawing, indented, and in ASCII if the console needs that."""
    drawing = "\n".join(f"    {line}" for line in template.shape)
    return drawing.translate(_IN_ASCII) if out.options.ascii_only else drawing
