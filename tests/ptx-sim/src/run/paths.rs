//! Where the lanes of a warp are, once branches have parted them.
//!
//! The path that is earliest in the text runs first, until it catches up with another. That brings
//! lanes together again after a condition or a loop, with no analysis of the control flow.

use crate::lanes::Mask;

/// Lanes that are about to execute the same instruction.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub pc: usize,
    pub lanes: Mask,
    /// Whether they are held there until other threads arrive.
    pub waiting: bool,
}

/// In ascending order of `pc`, with no two at the same. A lane that is on none has exited.
#[derive(Default)]
pub(super) struct Paths(Vec<Path>);

impl Paths {
    pub fn all(&self) -> &[Path] {
        &self.0
    }

    /// Sends `lanes` to `pc`. Any that wait there look again at who has come.
    pub fn go(&mut self, pc: usize, lanes: Mask) {
        self.join(Path { pc, lanes, waiting: false });
    }

    pub fn wait(&mut self, pc: usize, lanes: Mask) {
        self.join(Path { pc, lanes, waiting: true });
    }

    fn join(&mut self, path: Path) {
        match self.0.binary_search_by_key(&path.pc, |other| other.pc) {
            _ if path.lanes == 0 => {}
            Ok(index) => self.0[index] = Path { lanes: self.0[index].lanes | path.lanes, ..path },
            Err(index) => self.0.insert(index, path),
        }
    }

    /// Removes the first path that can run. Returns it, and the `pc` of the next path after it.
    pub fn take(&mut self) -> Option<(Path, usize)> {
        let index = self.0.iter().position(|path| !path.waiting)?;
        let path = self.0.remove(index);
        Some((path, self.0.get(index).map_or(usize::MAX, |next| next.pc)))
    }

    /// Moves every path past the barrier that it waits at.
    pub fn release(&mut self) {
        for path in &mut self.0 {
            *path = Path { pc: path.pc + 1, waiting: false, ..*path };
        }
    }
}
