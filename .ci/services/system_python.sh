# A Python that any user may run, as an image's is.

from_debian python3
export FANFLOW_TEST_SYSTEM_PYTHON=/usr/bin/python3
