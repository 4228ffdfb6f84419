#!/usr/bin/env bash
# Install retinaseg into .venv, or into $RETINASEG_VENV.
#   --label  adds MONAI Label
#   --all    adds every extra: MONAI Label, experiments, export and pretrained encoders
#   --dev    adds the test and lint tools to --all, and makes the install editable
set -euo pipefail
cd "$(dirname "$0")"

extras=label,experiments,export,pretrained
case "${1:-}" in
    "") package=(.) ;;
    --label) package=(".[label]") ;;
    --all) package=(".[$extras]") ;;
    --dev) package=(--editable ".[$extras,test,lint,docs]") ;;
    *) echo "usage: $0 [--label | --all | --dev]" >&2; exit 2 ;;
esac

venv=${RETINASEG_VENV:-.venv}
"python$(cat .python-version)" -m venv "$venv"
"$venv/bin/pip" install "${package[@]}"
if [ $# -gt 0 ]; then
    # Its own requirements would force NumPy 1; the label extra lists what it needs.
    "$venv/bin/pip" install --no-deps monailabel==0.8.5
fi
