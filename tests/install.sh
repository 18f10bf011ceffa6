#!/usr/bin/env bash
# Installs topicbus outside the checkout, from a built wheel and from a git URL, and runs the demo's check.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m build --outdir dist "$repo" >build.log 2>&1 || { cat build.log; exit 1; }

check() {
    echo "Installing from $2"
    "$python" -m venv "$1"
    # Most of the modules are never imported.
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile \
        --constraint "$repo/constraints.txt" "$2"
    "$1/bin/topicbus" demo --check
}

# Both at once, since pip mostly waits for the network.
check from-git "git+file://$repo" >git.log 2>&1 &
from_git=$!
check from-wheel dist/*.whl >wheel.log 2>&1 &
from_wheel=$!
status=0
wait $from_git || status=$?
wait $from_wheel || status=$?
cat wheel.log git.log
exit $status
