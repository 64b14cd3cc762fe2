# Source this from bash, with $PYTHON set to the interpreter that has the package installed.
# Starts an MLflow server and PostgreSQL on loopback, names them in STUDY_TEST_TRACKING_URI and
# STUDY_TEST_STORAGE, and stops both when the shell exits (it sets the EXIT trap).

servers_dir=$(mktemp -d)
servers_mlflow_pid=
servers_postgres_bin=$(dirname "$(command -v initdb || printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)")

servers_postgres() {  # PostgreSQL refuses to run as root
    local program="$servers_postgres_bin/$1" as_user=()
    shift
    if [ "$(id -u)" = 0 ]; then as_user=(runuser -u postgres --); fi
    (cd "$servers_dir" && "${as_user[@]}" "$program" -D postgres/data "$@" >/dev/null)
}

servers_stop() {
    if [ -n "$servers_mlflow_pid" ]; then
        kill "$servers_mlflow_pid" 2>/dev/null || true
        wait "$servers_mlflow_pid" 2>/dev/null || true
    fi
    servers_postgres pg_ctl -m immediate stop 2>/dev/null || true
    rm -rf "$servers_dir"
}

servers_start() {
    local mlflow_port postgres_port password python
    python=$(command -v "$PYTHON")
    read -r mlflow_port postgres_port password < <("$PYTHON" -c '
import secrets, socket
listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(listener.getsockname()[1] for listener in listeners), secrets.token_hex(12))')

    # Without a PATH, MLflow does not look for Docker's daemon.
    PATH=/dev/null MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false "$python" -m mlflow server \
        --backend-store-uri "sqlite:///$servers_dir/mlflow.db" --artifacts-destination "$servers_dir/artifacts" \
        --host 127.0.0.1 --port "$mlflow_port" --workers 1 >"$servers_dir/mlflow.log" 2>&1 &
    servers_mlflow_pid=$!

    mkdir -m 700 "$servers_dir/postgres"
    echo "$password" >"$servers_dir/postgres/password"
    if [ "$(id -u)" = 0 ]; then chmod 711 "$servers_dir" && chown -R postgres "$servers_dir/postgres"; fi
    servers_postgres initdb -U study --pwfile postgres/password -A scram-sha-256 -E UTF8 --no-locale --no-sync || return
    servers_postgres pg_ctl -w -l postgres/log \
        -o "-p $postgres_port -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off" start || return
    export STUDY_TEST_STORAGE="postgresql://study:$password@127.0.0.1:$postgres_port/postgres"

    for _ in $(seq 240); do
        if (: </dev/tcp/127.0.0.1/"$mlflow_port") 2>/dev/null; then
            export STUDY_TEST_TRACKING_URI="http://127.0.0.1:$mlflow_port"
            return
        fi
        kill -0 "$servers_mlflow_pid" 2>/dev/null || break
        sleep 0.5
    done
    cat "$servers_dir/mlflow.log" >&2
    return 1
}

trap servers_stop EXIT
servers_start
