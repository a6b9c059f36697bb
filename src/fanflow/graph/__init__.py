"""The graph model, its checks, its lowering to LangGraph, state and merging, drawing."""
