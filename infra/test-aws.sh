#!/usr/bin/env bash
# Usage: test-aws.sh [PYTEST ARGUMENTS]
#        test-aws.sh --serve [PARAMETER=VALUE]...
# Builds the template, deploys it on LocalStack and on MiniStack, and runs tests/aws on both.
# With --serve, it deploys on LocalStack, says how to reach the stack, and runs until stopped.
#
#   STACK_DIR        where to install the emulators, OpenSearch and the SAM CLI
#   LOCALSTACK_URL   use this running LocalStack, and start no emulator
#   OPENSEARCH_URL   use this running OpenSearch
#   LOOPBACK_HOST    the name by which functions reach this machine, if they run in containers
set -euo pipefail
cd "$(dirname "$0")/.."
export UV=${UV:-uv}

need() { command -v "$1" >/dev/null || { echo "test-aws needs $1: $2" >&2; exit 1; }; }
need "$UV" https://docs.astral.sh/uv/
need make "install it with your package manager."
need curl "install it with your package manager."
if [ -z "${LOCALSTACK_URL:-}" ]; then
  [ "$(uname)" = Linux ] ||
    { echo "Without Docker the emulators need Linux. Start LocalStack and set LOCALSTACK_URL." >&2; exit 1; }
  need flock "it is part of util-linux."
  [ -n "${OPENSEARCH_URL:-}" ] ||
    need micromamba "it installs OpenSearch. See https://mamba.readthedocs.io, or set OPENSEARCH_URL."
fi

# OpenSearch will not run as root, and another user may not be able to reach root's checkout.
if [ "$(id -u)" = 0 ]; then default=/var/tmp/toolcrib-stack; else default=$PWD/.tools/stack; fi
mkdir -p "${STACK_DIR:=$default}"
stack=$(cd "$STACK_DIR" && pwd)
[ -O "$stack" ] || { echo "$stack belongs to another user. Set STACK_DIR." >&2; exit 1; }
[ -x .venv/bin/pytest ] || "$UV" sync --frozen
PYTHON=$(infra/python.sh)
export PYTHON

started=() localstack='' ministack='' opensearch=''
stop() {
  [ ${#started[@]} = 0 ] || kill "${started[@]}" 2>/dev/null || true
  wait
}
trap stop EXIT

serve() {
  "infra/stack/$1.sh" "$stack/$1" >"$stack/$1.log" 2>&1 &
  started+=($!)
}
await() { # NAME URL PID
  for _ in $(seq 600); do
    kill -0 "$3" 2>/dev/null || break
    if curl -fs -o /dev/null "$2"; then return; fi
    sleep 0.5
  done
  tail -n 20 "$stack/$1.log" >&2
  echo "$1 did not start. Its log is $stack/$1.log." >&2
  exit 1
}
free_port() { "$PYTHON" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

if [ -z "${LOCALSTACK_URL:-}" ]; then
  MINISTACK_PORT=$(free_port) LOCALSTACK_PORT=$(free_port) DYNAMODB_PORT=$(free_port)
  if [ -n "${OPENSEARCH_URL:-}" ]; then OPENSEARCH_PORT=${OPENSEARCH_URL##*:}; else OPENSEARCH_PORT=$(free_port); fi
  export MINISTACK_PORT LOCALSTACK_PORT DYNAMODB_PORT OPENSEARCH_PORT
  serve localstack && localstack=$!
  [ "${1:-}" = --serve ] || { serve ministack && ministack=$!; }
  [ -n "${OPENSEARCH_URL:-}" ] || { serve opensearch && opensearch=$!; }
fi

if ! "$stack/sam/bin/sam" --version 2>/dev/null | grep -q ' 1\.170\.0$'; then
  "$UV" venv -q --clear -p "$PYTHON" "$stack/sam"
  "$UV" pip install -q -p "$stack/sam" aws-sam-cli==1.170.0
fi
# No account of the user's is in reach from here on.
unset "${!AWS_@}" "${!ANTHROPIC_@}"
export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test AWS_DEFAULT_REGION=us-east-1
export AWS_EC2_METADATA_DISABLED=true SAM_CLI_TELEMETRY=0 SAM="$stack/sam/bin/sam"
echo "Building. The emulators' logs are in $stack."
"$SAM" validate --lint
# The emulators that start here run functions on this machine's processor.
[ -n "${LOCALSTACK_URL:-}" ] || { LAYER_MACHINE=$(uname -m); export LAYER_MACHINE; }
"$SAM" build >/dev/null
echo "The layer is $(find .aws-sam/build/CoreLayer -type f -exec cat {} + | wc -c) bytes unzipped."

run_tests() { # NAME URL
  EMULATOR=$1 EMULATOR_URL=$2 exec .venv/bin/pytest -p no:cacheprovider -o addopts= -q -rs tests/aws "${@:3}"
}
url=${LOCALSTACK_URL:-http://127.0.0.1:$LOCALSTACK_PORT}
[ -z "$localstack" ] || await localstack "$url/_localstack/health" "$localstack"
if [ -n "$opensearch" ]; then
  export OPENSEARCH_URL=http://127.0.0.1:$OPENSEARCH_PORT
  await opensearch "$OPENSEARCH_URL" "$opensearch"
fi
if [ "${1:-}" = --serve ]; then
  AWS_ENDPOINT_URL=$url EMULATOR_URL=$url .venv/bin/python -m tests.aws.serve "${@:2}" &
  started+=($!)
  wait $!
  exit
fi
[ -n "$localstack" ] || run_tests own "$url" "$@"
await ministack "http://127.0.0.1:$MINISTACK_PORT/_ministack/health" "$ministack"

# Side by side, because much of each run is waiting for leases and timeouts.
run_tests ministack "http://127.0.0.1:$MINISTACK_PORT" "$@" >"$stack/ministack-tests.log" 2>&1 &
ministack_tests=$!
run_tests localstack "$url" "$@" &
localstack_tests=$!
started+=("$ministack_tests" "$localstack_tests")
status=0
echo "LocalStack:"
# Pytest's status 5 means that it ran nothing, which a choice of tests may cause on one emulator.
for tests in "$localstack_tests" "$ministack_tests"; do
  wait "$tests" || { [ $? = 5 ] && [ $# != 0 ]; } || status=1
done
echo "MiniStack, with IAM enforced:"
cat "$stack/ministack-tests.log"
exit "$status"
