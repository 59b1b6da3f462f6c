//! The architecture and the version of the ISA that a module is written for.

use super::cursor::Cursor;
use crate::error::{ErrorKind, Result};

/// Major and minor.
pub(super) type Version = (u32, u32);

/// Each target, with its number and the first version that has it.
const TARGETS: [(&str, u32, Version); 7] = [
    ("sm_75", 75, (6, 3)),
    ("sm_80", 80, (7, 0)),
    ("sm_86", 86, (7, 1)),
    ("sm_87", 87, (7, 4)),
    ("sm_89", 89, (7, 8)),
    ("sm_90", 90, (7, 8)),
    ("sm_90a", 90, (8, 0)),
];

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub sm: u32,
    version: Version,
}

impl Target {
    /// Reads the three directives that open a module.
    pub fn parse(cursor: &mut Cursor) -> Result<Target> {
        cursor.expect_directive("version")?;
        let version = cursor.number("a version", |token| {
            let (major, minor) = token.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        })?;
        cursor.expect_directive("target")?;
        let name = cursor.name()?;
        let Some(&(_, sm, introduced)) = TARGETS.iter().find(|target| target.0 == name) else {
            return Err(ErrorKind::Unsupported.because(format!("`{name}` is not simulated")));
        };
        let target = Target { sm, version };
        target.require(name, sm, introduced)?;
        cursor.expect_directive("address_size")?;
        if cursor.count()? != 64 {
            return Err(ErrorKind::Unsupported.because("addresses must have 64 bits"));
        }
        Ok(target)
    }

    pub fn require(self, what: &str, sm: u32, version @ (major, minor): Version) -> Result<()> {
        if self.sm < sm {
            Err(ErrorKind::Target.because(format!("`{what}` needs `.target sm_{sm}`")))
        } else if self.version < version {
            Err(ErrorKind::Target.because(format!("`{what}` needs `.version {major}.{minor}`")))
        } else {
            Ok(())
        }
    }
}
