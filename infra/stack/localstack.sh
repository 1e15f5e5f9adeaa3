#!/usr/bin/env bash
# Usage: localstack.sh DIR [install]
# Installs LocalStack into DIR if needed, then serves it on loopback without Docker.
# A private MiniStack stores the DynamoDB tables and stops together with it.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: localstack.sh DIR [install]}"
dir=$(cd "$1" && pwd)
port=${LOCALSTACK_PORT:-4566}
dynamodb_port=${DYNAMODB_PORT:-4568}
uv=${UV:-uv}
stamp=$(cat "$here"/plugin/pyproject.toml "$here"/plugin/*/*.py | cksum)

"$here/ministack.sh" "$dir/dynamodb" install
if [ ! -e "$dir/installed" ]; then
  "$uv" venv -q --clear -p "$dir/dynamodb/venv" "$dir/venv"
  "$uv" pip install -q --compile-bytecode -p "$dir/venv" --exclude-newer 2026-03-24 \
    'localstack-core[runtime]==2026.3.0'
  # Functions get an interpreter that holds only what the Lambda runtime supplies.
  "$uv" venv -q --clear -p "$dir/dynamodb/venv" "$dir/runtime"
  "$uv" pip install -q --compile-bytecode -p "$dir/runtime" awslambdaric==4.2.3 boto3==1.43.106
  touch "$dir/installed"
fi
if [ "$(cat "$dir/installed")" != "$stamp" ]; then
  "$uv" pip install -q -p "$dir/venv" --no-deps --reinstall "$here/plugin"
  echo "$stamp" >"$dir/installed"
fi
[ "${2:-}" != install ] || exit 0

run=$dir/run-$port
exec 9>"$run.lock"
flock -n 9 || { echo "Already running on port $port." >&2; exit 1; }
rm -rf "$run"
mkdir -p "$run"
cd "$run"
# Its state is of no use, and its own shutdown can hang. Functions end when it is gone.
trap 'kill -KILL $(jobs -p) 2>/dev/null || true; wait' EXIT

MINISTACK_PORT=$dynamodb_port MINISTACK_AUTH=false MINISTACK_LOG_LEVEL=WARNING \
  "$here/ministack.sh" "$dir/dynamodb" >"$run/dynamodb.log" 2>&1 &

env -i PATH=/usr/bin:/bin LANG=C.UTF-8 HOME="$run" TMPDIR="$run" FILESYSTEM_ROOT="$run" \
  PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 DEBUG="${LOCALSTACK_DEBUG:-0}" \
  GATEWAY_SERVER=hypercorn GATEWAY_LISTEN="127.0.0.1:$port" LOCALSTACK_HOST="127.0.0.1:$port" \
  OVERRIDE_IN_DOCKER=0 DOCKER_CMD=false DNS_ADDRESS=0 \
  DISABLE_EVENTS=1 SKIP_SSL_CERT_DOWNLOAD=1 \
  SERVICES=apigateway,cloudformation,cloudwatch,dynamodb,dynamodbstreams,events,iam,kms,lambda,logs,opensearch,s3,secretsmanager,sns,sqs,ssm,sts \
  SQS_ENDPOINT_STRATEGY=path \
  LAMBDA_RUNTIME_EXECUTOR=subprocess LAMBDA_PYTHON="$dir/runtime/bin/python" \
  LAMBDA_EVENT_SOURCE_MAPPING_POLL_INTERVAL_SEC=0.25 LAMBDA_EVENT_SOURCE_MAPPING_MAX_BACKOFF_ON_EMPTY_POLL_SEC=2 \
  PROVIDER_OVERRIDE_DYNAMODB=v2 DYNAMODB_LOCAL_PORT="$dynamodb_port" \
  OPENSEARCH_CUSTOM_BACKEND="http://127.0.0.1:${OPENSEARCH_PORT:-9200}" OPENSEARCH_ENDPOINT_STRATEGY=path \
  AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test AWS_EC2_METADATA_DISABLED=true \
  "$dir/venv/bin/python" -m localstack.runtime.main &

wait -n # Either server's exit ends both.
