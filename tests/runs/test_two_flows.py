"""Which stored tasks are whose: flows that share a database, and cards that change."""

import asyncio
import re
from contextlib import ExitStack, closing

import pytest

from fanflow import Card, FlowError, Settings
from fanflow.runs.identity import Identity, identity_of
from fanflow.runs.store.storage import open_storage
from tests.support.callers import RpcError, answer_of, state_of
from tests.support.flows import answer_to
from tests.support.servers import Project

SETTING = r'FLOW_STORED_AS="(.*?)"'


def set_card(project, name, id=None):
    card = f"from fanflow import Card\nCARD = Card({name!r}, id={id!r})"
    project.write("app/agent_card.py", card)


@pytest.fixture
def new_project(tmp_path, database):
    def make(folder, name, id=None):
        (tmp_path / folder).mkdir()
        project = Project(tmp_path / folder, FLOW_DATABASE_URL=database.url)
        set_card(project, name, id)
        return projects.enter_context(closing(project))

    with ExitStack() as projects:
        yield make


@pytest.fixture
def own_project(tmp_path):
    """On its default database."""
    with closing(Project(tmp_path)) as project:
        yield project


@pytest.fixture
def start(database):
    """Starts a flow. Its tasks, threads and Temporal queue all follow from the id that it gets."""

    async def storage_id(name, id=None, **settings):
        settings = Settings(database_url=database.url, **settings)
        async with open_storage(settings, identity_of(name, id, settings)) as storage:
            return storage.id + storage.copy_suffix

    return storage_id


async def test_namesakes_with_ids_of_their_own_are_different_flows(start):
    cards = [("my-flow", "fl_1"), ("my-flow", "fl_2"), ("my-flow", "x"), ("my-flow",), ("x",)]
    flows = [await start(*card) for card in cards]
    assert len(set(flows)) == len(cards)
    assert [await start(*card) for card in cards] == flows


@pytest.mark.parametrize("added", ["added-id", "billing"])
async def test_only_the_first_id_that_is_added_keeps_the_tasks_of_a_name(start, added):
    billing = await start("billing")
    assert await start("billing", "fl_new") != billing
    assert await start("billing", added) == billing
    assert await start("billing", "another-id") != billing
    assert await start("billing") != billing
    assert await start("billing", added) == billing


async def test_replicas_that_start_at_once_agree(start):
    billing = await start("billing")
    ids = ["one", "two", "fl_three"] * 3
    flows = await asyncio.gather(*(start("billing", each) for each in ids))
    assert flows == flows[:3] * 3
    assert len(set(flows)) == 3
    assert billing in flows[:2]


async def test_stored_as_overrides_the_card_before_and_after_it_gains_an_id(start):
    billing = await start("billing")
    assert await start("billing", stored_as="staging") != billing
    assert await start("invoices", stored_as="billing") == billing
    assert await start("billing", "added-id") == billing
    await start("billing")  # A namesake, which has the name from now on.
    for stored_as in ("billing", "added-id"):
        assert await start("invoices", "other-id", stored_as=stored_as) == billing
    assert await start("billing", "added-id") == billing


async def test_stored_as_can_become_the_id(start):
    await start("billing")
    staging = await start("billing", stored_as="staging")
    assert await start("billing", "staging") == staging


@pytest.mark.parametrize("earlier", [(), [("billing",)], [("the-id",)]], ids=str)
async def test_a_known_id_under_a_new_name_asks_whether_it_is_a_rename_or_a_copy(start, earlier):
    for card in earlier:
        await start(*card)
    billing = await start("billing", "the-id")
    with pytest.raises(FlowError) as error:
        await start("invoices", "the-id")
    assert error.value.code == "UNKNOWN_FLOW"
    [stored_as], [new_id] = (re.findall(each, error.value.hint) for each in (SETTING, 'id="(.*)"'))

    assert await start("invoices", new_id) != billing
    assert await start("billing", "the-id") == billing

    assert await start("invoices", "the-id", stored_as=stored_as) == billing
    assert await start("invoices", "the-id") == billing


async def test_a_flow_that_starts_empty_is_told_the_setting_for_each_other_flow(start, caplog):
    others = [await start(*card) for card in [("a",), ("a", "id"), ("a",), ("b", "fl_1")]]
    caplog.clear()
    await start("c")
    [warning] = caplog.messages
    reached = [await start("c", stored_as=each) for each in re.findall(SETTING, warning)]
    assert sorted(reached) == sorted(set(others))


@pytest.mark.parametrize(("origin", "is_kept"), [("created as a by build", True), ("", False)])
async def test_a_default_database_from_0_1_follows_a_card_but_not_a_setting(
    database, start, origin, is_kept
):
    billing = await start("billing")
    database.query(f"UPDATE flow_flows SET origin = '{origin}', holder = '4a2d1e0ef9ce7d'")
    renamed = Identity("invoices", "fl_new", owns_database=True)
    async with open_storage(Settings(database_url=database.url), renamed) as storage:
        assert (storage.id == billing) == is_kept
    assert await start("invoices", "added-id", stored_as="billing") == billing


@pytest.mark.parametrize(
    ("id", "fault"),
    [("", "empty"), (" ", "empty"), (7, "not text"), ("x" * 257, "too long"), ("a\0", "control")],
    ids=["empty", "blank", "number", "long", "nul"],
)
def test_a_bad_id_is_refused(id, fault):
    with pytest.raises(FlowError, match=f"its id .*{fault}") as error:
        Card("billing", id=id)
    assert error.value.code == "INVALID_CARD"


@pytest.mark.slow
def test_a_namesake_never_sees_or_recovers_anothers_task(new_project):
    payroll, marketing = new_project("a", "my-flow"), new_project("b", "my-flow", "fl_new")
    server = payroll.serve()
    task = server.caller().start("hold:a", context="talk")
    payroll.stage.reached("hold:a", "a")
    dying = marketing.serve()
    dying.says("'my-flow' starts with no tasks")
    dying.caller().start("hold:c")
    marketing.stage.reached("hold:c", "c")
    server.kill()
    dying.kill()

    caller = marketing.serve().caller()
    marketing.stage.reached("hold:c", "c", times=2)  # So it has looked for the runs of the dead.
    assert answer_of(caller.send("recall", context="talk")) == "recall"
    assert caller.call("ListTasks")["totalSize"] == 2
    for attempt in (caller.get, caller.cancel):
        with pytest.raises(RpcError, match="-32001"):
            attempt(task)
    assert marketing.stage.record("hold:a") == []
    payroll.stage.release("hold:a")
    set_card(payroll, "my-flow", "added-id")
    assert answer_of(payroll.serve().caller().settled(task)) == answer_to("hold:a")


@pytest.mark.slow
def test_a_renamed_flow_keeps_its_tasks_and_conversations(new_project):
    project = new_project("a", "billing", "fl_1")
    server = project.serve()
    paused = server.caller().send("ask:a", context="talk")
    server.kill()
    set_card(project, "invoices", "fl_1")
    refused = project.flow("serve", "--port", "0")
    assert refused.status == 1
    project.flow("run", "hello", FLOW_STORED_AS=refused.says(SETTING)[1])
    caller = project.serve().caller()
    assert state_of(caller.send("yes", task=paused)) == "completed"
    assert answer_of(caller.send("recall", context="talk")) == "ask:a | recall"


@pytest.mark.slow
def test_a_projects_default_database_is_its_own_whatever_its_card_says(own_project):
    cards = [("billing", None), ("invoices", None), ("invoices", "x"), ("bills", "fl_y")]
    for number, card in enumerate(cards, 1):
        set_card(own_project, *card)
        done = own_project.flow("run", "--thread", "talk", "recall")
        assert done.out == " | ".join(["recall"] * number) + "\n"


@pytest.mark.slow
def test_another_card_that_is_served_from_a_projects_folder_is_another_flow(own_project):
    own_project.flow("run", "hello")
    other = """
import asyncio
from fanflow import Card, create_app
asyncio.run(create_app(build_graph, Card("other")).started())
"""
    graph = (own_project.folder / "app/graph.py").read_text()
    own_project.write("app/graph.py", graph + other)
    assert "'other' starts with no tasks" in own_project.flow("run", "hello").err


@pytest.mark.slow
@pytest.mark.parametrize("card", ["import missing", "CARD = 7", "CARD = Card('a', id='')"])
def test_flow_run_stops_at_a_broken_card(own_project, card):
    own_project.write("app/agent_card.py", f"from fanflow import Card\n{card}")
    done = own_project.flow("run", "hello")
    assert done.status == 1
    assert "app/agent_card.py:2" in done.err
    assert not (own_project.folder / ".flow").exists()


@pytest.mark.slow
def test_retention_removes_only_the_flows_own_tasks(new_project, database):
    billing, support = new_project("a", "billing"), new_project("b", "support")
    billing.flow("run", "--thread", "talk", "old")
    support.flow("run", "old")
    support.flow("run", "new", FLOW_RETENTION_DAYS="1e-12")
    assert database.query("SELECT count(*) FROM flow_runs") == [(2,)]
    assert billing.flow("run", "--thread", "talk", "recall").out == "old | recall\n"
