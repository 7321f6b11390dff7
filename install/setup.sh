#!/bin/sh
# Installs rbi into the checkout's .venv, with the extras that its argument names, such as `dev`.
# It does nothing if pyproject.toml has not changed since the last install.
set -eu
cd -- "$(dirname -- "$(readlink -f -- "$0")")/.."
python=.venv/bin/python
stamp=.venv/installed-${1:-rbi}
# The torch release that the tests run on. If .venv already has torch, that one is kept.
torch=torch==2.13.0

# Normally Python compiles only the modules that it imports, and caches the bytecode. Where caching
# is off, as in many containers, compile at install time, or each worker starts seconds later.
compile=--no-compile
[ -z "${PYTHONDONTWRITEBYTECODE:-}" ] || export UV_COMPILE_BYTECODE=1 compile=--compile
install() { "$python" -m pip install --quiet "$compile" "$@"; }

cmp -s pyproject.toml "$stamp" && exit 0

if ! "$python" -m pip --version >/dev/null 2>&1; then
    for base in python3 python3.13 python3.12 python3.11 ""; do
        "$base" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    if [ -z "$base" ] || ! "$base" -m venv .venv; then
        echo "Error: rbi needs Python 3.11 or later, with venv (Debian: python3-venv)." \
            "Install it, or use conda with environment.yml." >&2
        exit 2
    fi
fi

if ! "$python" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))'; then
    echo "Installing torch."
    # uv picks the build that fits the GPU driver: with no GPU, the small one for CPUs.
    if ! { install uv &&
        "$python" -m uv pip install --quiet --python "$python" \
            --torch-backend="${TORCH_BACKEND:-auto}" "$torch"; }; then
        echo "uv could not get torch. Using pip's build."
        install "$torch" || install torch
    fi
fi

echo "Installing rbi."
install --editable ".${1:+[$1]}"
cp pyproject.toml "$stamp"
