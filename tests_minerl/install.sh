#!/usr/bin/env bash
# Builds .venv-minerl: this project beside MineRL 0.4.4's Python side, without Minecraft.
set -euo pipefail
cd "$(dirname "$0")/.."

"${PYTHON:-python3}" -m venv .venv-minerl
pip=".venv-minerl/bin/pip --quiet --disable-pip-version-check"

# gym 0.19 declares its requirements in a form that newer build tools reject.
$pip install setuptools==65.5.0 wheel==0.38.4
# READTHEDOCS=1 skips MineRL's Java build. --no-deps ignores its pins of old numpy and gym.
READTHEDOCS=1 $pip install --no-deps --no-build-isolation gym==0.19.0 minerl==0.4.4
$pip install -c constraints.txt -e ".[plot,tables]" pytest \
    lxml psutil Pyro4 coloredlogs xmltodict==0.12.0 jinja2 daemoniker \
    opencv-python-headless requests
