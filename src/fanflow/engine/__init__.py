"""Running a graph on LangGraph."""
