#!/usr/bin/env bash
# Installs topicbus outside the checkout, from a built wheel and from a git URL, and runs the demo's check.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m build --outdir dist "$repo" >build.log 2>&1 || { cat build.log; exit 1; }
for source in dist/*.whl "git+file://$repo"; do
    echo "Installing from $source"
    "$python" -m venv --clear env
    env/bin/pip install --quiet --disable-pip-version-check --constraint "$repo/constraints.txt" "$source"
    env/bin/topicbus demo --check
done
