# Shared by the scripts in services/. Each of those is sourced: it installs one program, starts it
# on loopback if it is a server, and exports a FANFLOW_TEST_* variable that tells the tests where.

TOOLS="${XDG_CACHE_HOME:-$HOME/.cache}/fanflow-ci" # Installed programs, kept between runs.
SCRATCH="$(mktemp -d)"                             # Data and logs, removed at exit.
STARTED=()
mkdir -p "$TOOLS"

stop_services() {
  if ((${#STARTED[@]})); then
    kill "${STARTED[@]}" 2>/dev/null || true
    wait "${STARTED[@]}" 2>/dev/null || true
  fi
  rm -rf "$SCRATCH"
}
trap stop_services EXIT

free_port() {
  python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

# from_conda_forge NAME PACKAGE...: install into $TOOLS/NAME, once.
from_conda_forge() {
  [ -d "$TOOLS/$1/bin" ] || micromamba create --quiet --yes -p "$TOOLS/$1" -c conda-forge "${@:2}"
}

# from_debian PACKAGE...
from_debian() {
  dpkg --status "$@" >/dev/null 2>&1 && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# start NAME COMMAND...: run a server until this shell exits.
start() {
  "${@:2}" >"$SCRATCH/$1.log" 2>&1 &
  STARTED+=($!)
}

# wait_for NAME COMMAND...: until the command succeeds, for a minute at most.
wait_for() {
  for _ in $(seq 120); do
    "${@:2}" >/dev/null 2>&1 && return
    sleep 0.5
  done
  echo "$1 did not start:" >&2
  cat "$SCRATCH/$1.log" >&2
  return 1
}
