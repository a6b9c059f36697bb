# LiteLLM, with the proxy that the benchmarks measure. The tests run its Python themselves.

export FANFLOW_TEST_LITELLM="$TOOLS/litellm/bin/python"
[ -x "$FANFLOW_TEST_LITELLM" ] || uv venv --quiet "$TOOLS/litellm"
uv pip install --quiet --python "$FANFLOW_TEST_LITELLM" "litellm[proxy]>=1.108,<1.116"
