#!/usr/bin/env bash
# Installs the project in a clean environment outside the checkout, with no extras, and uses it.
# Arguments: any of wheel, sdist and git (which installs the last commit).
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$root/.venv/bin/python" -m build --outdir dist "$root" >build.log 2>&1 || { cat build.log; exit 1; }
"${PYTHON:-python3}" -m venv env
pip=(env/bin/pip --quiet --disable-pip-version-check)
"${pip[@]}" install --constraint "$root/constraints.txt" torch

for kind in "$@"; do
    case "$kind" in
        wheel) source="$(echo dist/*.whl)" ;;
        sdist) source="$(echo dist/*.tar.gz)" ;;
        git) source="git+file://$root" ;;
        *) echo "unknown source $kind: choose from wheel, sdist and git" >&2; exit 2 ;;
    esac
    "${pip[@]}" install --constraint "$root/constraints.txt" "$source"
    env/bin/python "$root/.ci/use_install.py" "$root/README.md"
    "${pip[@]}" uninstall --yes rudder_gym
    echo "The $kind install works."
done
