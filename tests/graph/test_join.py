"""The join's rule, with no graph around it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanflow import BranchResult, Join
from fanflow.graph.join import Close, EndedBranches, Fail, Start, StartStandby, Wait, decide

OK, FAILED, LATE = (BranchResult("a", status) for status in ("ok", "failed", "timeout"))
DONE = WON = Close("cancelled")

# The join; those ended, running and unstarted; the seconds elapsed; and what is decided.
TABLE = [
    (Join(), [], 0, 0, 0, DONE),
    (Join(), [], 0, 3, 0, Start(3)),
    (Join(), [], 0, 100, 0, Start(64)),
    (Join(), [OK], 2, 0, 99, Wait(None)),
    (Join(), [OK, OK], 0, 0, 0, DONE),
    (Join(), [FAILED], 2, 0, 0, Fail("needs 3 of 3 branches to succeed")),
    (Join(require=0), [FAILED, FAILED], 0, 0, 0, DONE),
    (Join(require=1), [OK], 1, 0, 0, Wait(None)),
    (Join(require=2), [FAILED], 1, 1, 0, Start(1)),
    (Join(require=2), [FAILED, LATE], 1, 0, 0, Fail("needs 2 of 3 branches to succeed")),
    (Join(require=5), [OK, OK], 0, 0, 0, DONE),
    (Join(first=1), [FAILED], 2, 0, 0, Wait(None)),
    (Join(first=1), [OK], 1, 1, 0, WON),
    (Join(first=2, require=0), [FAILED], 1, 0, 0, Fail("needs 2 of 2 branches to succeed")),
    (Join(first=5), [OK], 1, 0, 0, Wait(None)),
    (Join(first=1, timeout=5), [OK], 1, 0, 6, WON),
    (Join(timeout=5), [OK], 1, 0, 2, Wait(3)),
    (Join(timeout=5), [OK], 1, 1, 5, Close("timeout")),
    (Join(timeout=5), [OK, LATE], 0, 0, 5, Fail("needs 2 of 2 branches to succeed")),
    (Join(max_concurrency=2), [], 1, 5, 0, Start(1)),
    (Join(max_concurrency=2), [OK], 2, 5, 0, Wait(None)),
]


@pytest.mark.parametrize(("join", "ended", "running", "unstarted", "elapsed", "decided"), TABLE)
def test_the_table(join, ended, running, unstarted, elapsed, decided):
    assert decide(join, ended, running, unstarted, elapsed) == decided


HEDGED = Join(first=1, hedge=2, timeout=9)


@pytest.mark.parametrize(
    ("join", "ended", "running", "unstarted", "since_last_start", "decided"),
    [
        (Join(first=1), [], 1, 0, 99, Wait(None)),
        (Join(first=1), [FAILED], 0, 0, 0, StartStandby()),
        (Join(first=1), [FAILED], 0, 1, 0, Start(1)),
        (Join(require=1), [OK], 1, 0, 0, Wait(None)),
        (Join(require=1), [OK], 0, 0, 0, DONE),
        (Join(until=any), [OK], 0, 0, 0, StartStandby()),
        (HEDGED, [], 1, 0, 0.5, Wait(1.5)),
        (HEDGED, [], 1, 0, 2, StartStandby()),
        (HEDGED, [], 64, 0, 2, Wait(9)),
    ],
)
def test_the_table_with_a_standby(join, ended, running, unstarted, since_last_start, decided):
    assert (
        decide(join, ended, running, unstarted, 0, standbys=1, since_last_start=since_last_start)
        == decided
    )


def maybe(strategy):
    return st.none() | strategy


JOINS = st.builds(
    Join,
    require=st.just("all") | st.integers(0, 6),
    first=maybe(st.integers(1, 6)),
    timeout=maybe(st.integers(1, 12)),
    max_concurrency=maybe(st.integers(1, 4)),
)
BRANCHES = st.lists(st.tuples(st.integers(1, 6), st.sampled_from([OK, OK, FAILED])), max_size=6)


def apply_join(join, branches):
    """Each branch is its seconds and its result. Gives how it ended, when, and the most at once."""
    unstarted, running, ended, now, most = list(branches), [], EndedBranches(), 0, 0
    while True:
        decided = decide(join, ended, len(running), len(unstarted), now)
        assert decided == decide(join, ended[::-1], len(running), len(unstarted), now)
        match decided:
            case Start(count):
                assert 0 < count <= len(unstarted)
                running += [(now + seconds, result) for seconds, result in unstarted[:count]]
                unstarted, most = unstarted[count:], max(most, len(running))
            case Wait(seconds):
                running.sort(key=lambda each: each[0])
                if seconds is not None and now + seconds < running[0][0]:
                    now += seconds
                else:
                    now, result = running.pop(0)
                    ended.append(result)
            case Close(status) if running or unstarted:
                for _ in [*running, *unstarted]:
                    ended.append(BranchResult("a", status))
                running, unstarted = [], []
            case _:
                return decided, ended, now, most


@settings(derandomize=True, max_examples=400, deadline=None)
@given(JOINS, BRANCHES)
def test_whoever_obeys_it_keeps_the_joins_word(join, branches):
    decided, ended, seconds, most = apply_join(join, branches)
    statuses = [each.status for each in ended]
    wanted = join.first or (len(branches) if join.require == "all" else join.require)
    required = min(wanted, len(branches))

    assert isinstance(decided, Close) == (statuses.count("ok") >= required)
    assert most <= (join.max_concurrency or 64)
    assert seconds <= (join.timeout or seconds)
    assert "timeout" not in statuses or seconds == join.timeout
    assert "cancelled" not in statuses or statuses.count("ok") == join.first
    if not join.timeout:  # Then no success that was needed is given up on.
        assert isinstance(decided, Close) == (sum(each is OK for _, each in branches) >= required)
