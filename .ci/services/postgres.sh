# PostgreSQL. FANFLOW_TEST_POSTGRES is a URL without a database: each test creates its own.

compgen -G "/usr/lib/postgresql/*/bin/initdb" >/dev/null || from_debian postgresql
postgres_bin="$(printf '%s\n' /usr/lib/postgresql/*/bin | sort --version-sort | tail -1)"
postgres_port="$(free_port)"

mkdir "$SCRATCH/postgres"
as_owner=(env --chdir=/)
if [ "$(id -u)" = 0 ]; then # It refuses to run as root.
  chmod o+x "$SCRATCH"
  chown postgres "$SCRATCH/postgres"
  as_owner+=(setpriv --reuid=postgres --regid=postgres --init-groups)
fi

"${as_owner[@]}" "$postgres_bin/initdb" --auth=trust --username=flow --encoding=UTF8 --no-locale \
  --no-sync "$SCRATCH/postgres" >/dev/null
start postgres "${as_owner[@]}" "$postgres_bin/postgres" -D "$SCRATCH/postgres" \
  -h 127.0.0.1 -p "$postgres_port" -k "" -c fsync=off
wait_for postgres "$postgres_bin/pg_isready" -h 127.0.0.1 -p "$postgres_port"
export FANFLOW_TEST_POSTGRES="postgresql://flow@127.0.0.1:$postgres_port"
