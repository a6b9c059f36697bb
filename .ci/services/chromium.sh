# Chromium, which the tests of the local page start for themselves.

command -v chromium >/dev/null || from_debian chromium
FANFLOW_TEST_CHROMIUM="$(command -v chromium)"
export FANFLOW_TEST_CHROMIUM
