"""Imported once by the process that forks the servers, which saves each of them some seconds."""

import gc
from importlib import import_module

# Collecting among these modules is slow, and would keep the process alive for seconds at exit.
gc.disable()
for name in ("dev.child", "engine.builder", "graphfile.load", "calls.call_agent", "calls.call_llm"):
    import_module(f"fanflow.{name}")
gc.freeze()
gc.enable()
