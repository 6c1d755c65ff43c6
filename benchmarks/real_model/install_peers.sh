#!/bin/sh
# Install the race's other harnesses into a new folder. Needs Node 22.19 or later, with npm.
set -eu
peers=$(realpath -m "${1:?usage: install_peers.sh FOLDER}")
mkdir -p "$peers/released-source"

git -C "$(dirname "$0")/../.." archive 144593b | tar -x -C "$peers/released-source"
python3 -m venv "$peers/released"
"$peers/released/bin/pip" install --quiet --disable-pip-version-check "$peers/released-source"

python3 -m venv "$peers/mini"
"$peers/mini/bin/pip" install --quiet --disable-pip-version-check mini-swe-agent==2.4.6

npm install --prefix "$peers/pi" --engine-strict --ignore-scripts --no-audit --no-fund \
    --no-update-notifier @earendil-works/pi-coding-agent@1.10.0
ln -sf "$(node -p process.execPath)" "$peers/pi/node"
