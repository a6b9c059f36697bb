"""What stops a worker, or a replica, from starting. tests/runs has them at work."""

from contextlib import closing

import pytest

from tests.support.agents import nobody_listening
from tests.support.databases import PostgresDatabase
from tests.support.servers import Project

COMMANDS = [["worker"], ["serve", "--port", "0"]]


@pytest.fixture
def project(tmp_path):
    with nobody_listening() as url:
        address = url.removeprefix("http://")
        env = {"FLOW_TEMPORAL_ADDRESS": address, "FLOW_DATABASE_URL": f"postgresql://{address}/a"}
        with closing(Project(tmp_path, **env)) as project:
            yield project


@pytest.mark.slow
def test_a_worker_needs_temporal(project):
    done = project.flow("worker", FLOW_TEMPORAL_ADDRESS="")
    assert done.status == 1
    assert "FLOW_TEMPORAL_ADDRESS is not set" in done.err


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"FLOW_DATABASE_URL": ""}, "set FLOW_DATABASE_URL"),
        ({"without": ["temporalio"]}, "fanflow[temporal]"),
        ({"without": ["psycopg"]}, "fanflow[postgres]"),
    ],
)
@pytest.mark.slow
def test_what_is_missing_stops_start_up_with_the_fix(project, command, options, fix):
    done = project.flow(*command, **options)
    assert done.status == 1
    assert fix in done.err


@pytest.mark.services
@pytest.mark.parametrize("command", COMMANDS)
def test_an_unreachable_temporal_names_its_setting(project, command, service):
    done = project.flow(*command, FLOW_DATABASE_URL=PostgresDatabase(service("postgres")).url)
    assert done.status == 1
    assert "change FLOW_TEMPORAL_ADDRESS" in done.err
