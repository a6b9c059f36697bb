# Agent frameworks, each in an environment of its own, as they need different versions of a2a-sdk.
# FANFLOW_TEST_FRAMEWORKS is the folder that holds them. The tests start the agents themselves.

export FANFLOW_TEST_FRAMEWORKS="$TOOLS/frameworks"

framework() {
  [ -x "$FANFLOW_TEST_FRAMEWORKS/$1/bin/python" ] || uv venv --quiet "$FANFLOW_TEST_FRAMEWORKS/$1"
  uv pip install --quiet --python "$FANFLOW_TEST_FRAMEWORKS/$1" uvicorn "${@:2}"
}

framework agno "agno[os,a2a,openai]>=3.1,<3.2"
framework adk "google-adk[a2a]>=2.17,<2.18"
framework strands "strands-agents[a2a,openai]>=1.70,<1.71"
framework fasta2a "fasta2a[pydantic-ai]>=2.1,<2.2" "pydantic-ai-slim[openai]>=2.82,<3" httpx
