from contextlib import closing

import pytest

from tests.support.databases import PostgresDatabase, SqliteFile
from tests.support.flows import Stage
from tests.support.servers import Project, served

KINDS = ["sqlite", pytest.param("postgres", marks=pytest.mark.services)]


def new_database(kind, service, folder):
    return SqliteFile(folder / "f.db") if kind == "sqlite" else PostgresDatabase(service(kind))


@pytest.fixture(params=KINDS)
def database(request, service, tmp_path):
    return new_database(request.param, service, tmp_path)


@pytest.fixture
def project(tmp_path, database):
    with closing(Project(tmp_path, FLOW_DATABASE_URL=database.url)) as project:
        yield project


@pytest.fixture(scope="module", params=KINDS)
def shared(request, service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    stage, database = Stage(folder), new_database(request.param, service, folder)
    with served(stage.build_graph, database_url=database.url) as caller:
        yield caller, stage


@pytest.fixture
def caller(shared):
    """Of a server that a module's tests share, so each asks questions of its own."""
    return shared[0]


@pytest.fixture
def stage(shared):
    return shared[1]


@pytest.fixture
def own_stage(tmp_path):
    return Stage(tmp_path / "stage")
