"""Runs a fan-out's branches in parallel, and joins them exactly once.

Branches advance in steps. In one step, each unfinished branch runs its next node:

1. The gate (`gate.py`), a hidden node, sends out one LangGraph task for each such branch.
2. Each task (`branch_step.py`) runs its node, and writes a report of how the branch stands.
3. The tasks share a race (`race.py`), which starts and cancels them as the Join requires.
4. The gate reads the reports, and either begins another step or goes on to the join.

A step is normally one LangGraph superstep. A very wide one is split into several, called waves.

The gate's record and the reports are checkpointed. The race is only in memory, and is rebuilt from
them when a run resumes.
"""
