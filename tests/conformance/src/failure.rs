//! Why a case, or a whole run, failed.

use std::fmt::Display;
use std::path::Path;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// cranegrad gave an error.
    #[error("{0:?}")]
    Engine(#[from] cranegrad::Error),
    /// The runner could not go on, or found a wrong result.
    #[error("{0}")]
    Runner(String),
}

/// Returns a [`Failure::Runner`] with a formatted reason.
macro_rules! fail {
    ($($reason:tt)*) => {
        return Err($crate::failure::Failure::Runner(format!($($reason)*)))
    };
}

pub(crate) use fail;

/// Says what an error is about.
pub trait Context<T>: Sized {
    fn about(self, subject: impl Display) -> Result<T>;

    fn about_file(self, path: &Path) -> Result<T> {
        self.about(path.display())
    }
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn about(self, subject: impl Display) -> Result<T> {
        self.map_err(|error| Failure::Runner(format!("{subject}: {error}")))
    }
}
