#!/usr/bin/env bash
# Installs the project in a clean environment outside the checkout, and uses it: first with no
# extras, and then with the one for tables.
# Arguments: any of wheel, sdist and git (which installs the last commit).
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
ln -s "$root/examples" .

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
    "${pip[@]}" install --constraint "$root/constraints.txt" "rudder_gym[tables]"
    grep '^rudder-gym ' "$root/README.md" | PATH="$PWD/env/bin:$PATH" bash -e >printed
    grep -F '(observation.fever > 38.5)' printed
    grep -q redistributed_reward relabelled.csv
    "${pip[@]}" uninstall --yes rudder_gym
    echo "The $kind install works."
done
