"""Imports the runtime in the fork server of `flow dev`, which saves each child some seconds."""

import gc
from importlib import import_module

from fanflow.calls.preload import A2A_MODULES

# Collecting garbage among these modules is slow, and would delay the process's exit by seconds.
gc.disable()
for name in ("dev.child", "engine.builder", "graphfile.load", "calls.call_agent", "calls.call_llm"):
    import_module(f"fanflow.{name}")
for name in A2A_MODULES:
    import_module(name)
gc.freeze()
gc.enable()
