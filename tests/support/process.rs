//! Starting a program that was built with the tests.

use std::ffi::OsStr;
use std::process::Command;

/// Where cargo runs the tests in an emulator, the programs that they start need it too.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    match std::env::var_os("CRANEGRAD_EMULATOR") {
        Some(emulator) => {
            let mut command = Command::new(emulator);
            command.arg(program);
            command
        }
        None => Command::new(program),
    }
}
