# actionlint, for the GitHub workflow of a generated project.

from_conda_forge actionlint actionlint
export FANFLOW_TEST_ACTIONLINT="$TOOLS/actionlint/bin/actionlint"
