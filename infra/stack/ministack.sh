#!/usr/bin/env bash
# Usage: ministack.sh DIR [install]
# Installs MiniStack into DIR if needed, then serves it on loopback with IAM enforced.
# Functions run on the Python that installs it, so PYTHON matches the template's runtime.
set -euo pipefail
mkdir -p "${1:?usage: ministack.sh DIR [install]}"
dir=$(cd "$1" && pwd)
port=${MINISTACK_PORT:-4567}
uv=${UV:-uv}

if [ ! -e "$dir/installed" ]; then
  "$uv" venv -q --clear -p "${PYTHON:-3.13}" "$dir/venv"
  "$uv" pip install -q --compile-bytecode -p "$dir/venv" \
    ministack==1.5.33 aws-sam-translator==1.115.0
  touch "$dir/installed"
fi
[ "${2:-}" != install ] || exit 0

run=$dir/run-$port
exec 9>"$run.lock"
flock -n 9 || { echo "Already running on port $port." >&2; exit 1; }
rm -rf "$run"
mkdir -p "$run"
cd "$run"

# Functions inherit the server's environment, so it starts from an empty one.
# The IoT and SFTP listeners ignore BIND_HOST and stay off.
exec env -i PATH=/usr/bin:/bin LANG=C.UTF-8 HOME="$run" TMPDIR="$run" \
  BIND_HOST=127.0.0.1 MINISTACK_HOST=127.0.0.1 GATEWAY_PORT="$port" \
  IOT_MTLS_ENABLED=0 SFTP_ENABLED=0 DOCKER_HOST="unix://$run/no-docker" \
  AUTH="${MINISTACK_AUTH:-true}" LOG_LEVEL="${MINISTACK_LOG_LEVEL:-INFO}" \
  MINISTACK_OPENSEARCH_ENDPOINT="127.0.0.1:${OPENSEARCH_PORT:-9200}" \
  AWS_ENDPOINT_URL="http://127.0.0.1:$port" AWS_EC2_METADATA_DISABLED=true \
  AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test AWS_DEFAULT_REGION=us-east-1 \
  "$dir/venv/bin/ministack"
