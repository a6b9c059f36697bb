# Inspect, an evaluation harness. The tests run its Python themselves.

export FANFLOW_TEST_INSPECT="$TOOLS/inspect/bin/python"
[ -x "$FANFLOW_TEST_INSPECT" ] || uv venv --quiet "$TOOLS/inspect"
uv pip install --quiet --python "$FANFLOW_TEST_INSPECT" "inspect-ai>=0.3,<0.4" openai
