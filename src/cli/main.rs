//! The `cranegrad` binary.

fn main() -> std::process::ExitCode {
    cranegrad::cli::main()
}
