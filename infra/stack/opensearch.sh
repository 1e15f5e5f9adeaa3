#!/usr/bin/env bash
# Usage: opensearch.sh DIR [install]
# Installs OpenSearch into DIR if needed, then serves an empty single node on loopback.
set -euo pipefail
mkdir -p "${1:?usage: opensearch.sh DIR [install]}"
dir=$(cd "$1" && pwd)
home=$dir/env/libexec/opensearch
port=${OPENSEARCH_PORT:-9200}

if [ ! -e "$dir/installed" ]; then
  micromamba create -y -q -p "$dir/env" -c conda-forge opensearch=3.5.0 openjdk=21
  mkdir -p "$home/plugins" # The package omits this folder and the server needs it.
  touch "$dir/installed"
fi
[ "${2:-}" != install ] || exit 0

run=$dir/run-$port
exec 9>"$run.lock"
flock -n 9 || { echo "Already running on port $port." >&2; exit 1; }
rm -rf "$run"
mkdir -p "$run"/{data,logs,tmp}
cp -r "$home/config" "$run/config"
sed -i "s|logs/|$run/logs/|; s|HeapDumpPath=data|HeapDumpPath=$run/data|" "$run/config/jvm.options"
cat >"$run/config/opensearch.yml" <<YAML
discovery.type: single-node
network.host: 127.0.0.1
http.port: $port
transport.port: 9300-9400
path.data: $run/data
path.logs: $run/logs
cluster.routing.allocation.disk.threshold_enabled: false
YAML

# OpenSearch refuses to run as root.
unprivileged=()
if [ "$(id -u)" = 0 ]; then
  chown -R nobody "$run"
  unprivileged=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
  "${unprivileged[@]}" test -x "$home/bin/opensearch" ||
    { echo "The user 'nobody' cannot reach $dir. Choose a world-readable place." >&2; exit 1; }
fi

cd "$run"
exec "${unprivileged[@]}" env -i PATH=/usr/bin:/bin LANG=C.UTF-8 \
  OPENSEARCH_JAVA_HOME="$dir/env/lib/jvm" OPENSEARCH_PATH_CONF="$run/config" \
  OPENSEARCH_TMPDIR="$run/tmp" \
  OPENSEARCH_JAVA_OPTS="-Xms512m -Xmx512m -Djava.net.preferIPv4Stack=true" \
  "$home/bin/opensearch"
