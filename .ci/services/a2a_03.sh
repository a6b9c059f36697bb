# a2a-sdk 0.3, which cannot share an environment with 1.x. The tests run its Python themselves.

export FANFLOW_TEST_A2A_03="$TOOLS/a2a_03/bin/python"
[ -x "$FANFLOW_TEST_A2A_03" ] || uv venv --quiet "$TOOLS/a2a_03"
uv pip install --quiet --python "$FANFLOW_TEST_A2A_03" "a2a-sdk[http-server]>=0.3,<0.4" uvicorn
