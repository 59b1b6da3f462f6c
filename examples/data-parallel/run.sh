#!/usr/bin/env bash
# Builds the example, unless $PROGRAM names a build, and runs it on this machine with Open MPI: run.sh [RANKS]
set -euo pipefail
cd "$(dirname "$0")/../.."

# The ranks talk over shared memory, and to the launcher over loopback.
options=(-n "${1:-2}" --oversubscribe --mca pml ob1 --mca btl "self,vader" --mca oob_tcp_if_include lo)
if ((EUID == 0)); then
    options+=(--allow-run-as-root)
fi

[[ -n ${PROGRAM:-} ]] || cargo build --release --locked -p data-parallel
mpirun "${options[@]}" "${PROGRAM:-${CARGO_TARGET_DIR:-target}/release/data-parallel}"
