# Temporal's development server, in memory.

from_conda_forge temporal temporalio-cli

temporal_port="$(free_port)"
export FANFLOW_TEST_TEMPORAL="127.0.0.1:$temporal_port"
start temporal "$TOOLS/temporal/bin/temporal" server start-dev --headless \
  --ip 127.0.0.1 --port "$temporal_port"
wait_for temporal "$TOOLS/temporal/bin/temporal" operator namespace describe \
  --namespace default --address "$FANFLOW_TEST_TEMPORAL"
