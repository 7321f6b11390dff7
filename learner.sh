#!/bin/sh
# Usage: sh learner.sh ALGORITHM IDENTIFIER GAME new|N|last [OPTIONS]
exec sh "$(dirname -- "$(readlink -f -- "$0")")/install/launch.sh" learner "$@"
