"""`flow worker`."""

from fanflow.project import enter_project, project_value


def worker() -> None:
    """Take runs from Temporal, and carry them out."""
    settings = enter_project()

    import asyncio

    from fanflow.runs.temporal.start import work

    asyncio.run(work(project_value("app.graph", "build_graph"), settings))
