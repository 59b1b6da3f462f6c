# Sourced by the other scripts. As they all use these settings, each finds what an earlier one has built.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
shared=${CRANEGRAD_SHARED:-../shared}
# Most of the time goes into compiling, and no source changes between the builds.
export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false

# cargo_with_stacks COMMAND [OPTION...]
# burn and candle change the features of Cranelift's dependencies, so they cannot share the build of `cargo test`.
# Theirs is unoptimised, as their tests are small, and takes the whole workspace, so that it is made only once.
cargo_with_stacks() {
    CARGO_PROFILE_DEV_OPT_LEVEL=0 cargo "$1" --workspace --locked "${@:2}"
}

# NVIDIA's assembler, which .ci/run installs, on folders of PTX.
assemble() {
    python3 tests/ptxas/assemble.py --ptxas "$target"/tools/lib/*/site-packages/nvidia/cuda_nvcc/bin/ptxas "$@"
}

# Has the programs that follow load the simulator, which `cargo test` builds, as their GPU's driver and as cuBLAS.
use_stand_in_driver() {
    mkdir -p "$target/stand-in"
    cp "$target/debug/deps/libstand_in_libcuda.so" "$target/stand-in/libcuda.so.1"
    ln -sf libcuda.so.1 "$target/stand-in/libcublas.so.12"
    export LD_LIBRARY_PATH=$target/stand-in
}

# install_packages DEBIAN_PACKAGE...
install_packages() {
    if ! dpkg -s "$@" >/dev/null 2>&1; then
        local apt=(apt-get --quiet --yes)
        ((EUID == 0)) || apt=(sudo "${apt[@]}")
        "${apt[@]}" update
        DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --no-install-recommends "$@"
    fi
}

# together FUNCTION...
# Runs jobs that each keep about one core busy side by side, and fails if one does.
together() {
    local job pid pids=() status=0
    for job; do
        "$job" &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do
        wait "$pid" || status=$?
    done
    return "$status"
}
