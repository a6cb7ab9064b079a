#!/usr/bin/env bash
# A one-machine Ray cluster for trying `ray job submit`. It listens on loopback, and Ctrl-C ends it.
# Arguments go to `ray start`. Jobs that are submitted without --working-dir run in this checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_USAGE_STATS_ENABLED=0
ray get-auth-token --generate >/dev/null  # Ray starts no head without one. A token that exists is kept.
exec ray start --head --block --dashboard-host 127.0.0.1 "$@"
