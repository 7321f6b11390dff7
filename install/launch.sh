#!/bin/sh
# Runs this checkout's main.py with $RBI_PYTHON, or the checkout's .venv, or the active Python.
checkout=$(dirname -- "$(dirname -- "$(readlink -f -- "$0")")")
python=${RBI_PYTHON:-$checkout/.venv/bin/python}
[ -n "${RBI_PYTHON:-}" ] || [ -x "$python" ] || python=python3
if ! "$python" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("ale_py"))'; then
    echo "Error: $python lacks rbi's dependencies. Run 'sh $checkout/install/setup.sh'," \
        "or activate the environment that has them." >&2
    exit 2
fi
exec "$python" "$checkout/main.py" "$@"
