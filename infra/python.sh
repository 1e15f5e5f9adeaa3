#!/usr/bin/env bash
# Prints the path of a Python of Lambda's version, which uv installs if the machine has none.
set -euo pipefail
version=$(sed -n 's/^ *Runtime: python//p' "$(dirname "$0")/../template.yaml" | sort -u)
uv=${UV:-uv}
command -v "$uv" >/dev/null || { echo "This needs uv: https://docs.astral.sh/uv/" >&2; exit 1; }
# pyenv hides the versions that are not selected.
PYENV_VERSION=$version "$uv" python find --system --no-project "$version" 2>/dev/null ||
  { "$uv" python install -q "$version" && "$uv" python find --managed-python --no-project "$version"; }
