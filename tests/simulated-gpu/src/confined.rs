//! Giving each range of a launch an allocation of its own.

use cranegrad::driver::Argument;
use cranegrad::{Error, ErrorKind, Result};
use ptx_sim::Device;

use crate::failure;

/// A copy is as misaligned as its range is, up to this.
const ALIGNMENT: u64 = 16;

pub struct Confined {
    /// The bytes of each parameter.
    pub parameters: Vec<Vec<u8>>,
    copies: Vec<Copied>,
}

struct Copied {
    from: u64,
    bytes: usize,
    allocation: u64,
}

impl Copied {
    fn address(&self) -> u64 {
        self.allocation + self.from % ALIGNMENT
    }
}

impl Confined {
    /// Ranges that overlap, as views of one tensor may, share a copy.
    pub fn new(device: &mut Device, arguments: &[Argument]) -> Result<Confined> {
        let ranges = arguments.iter().filter_map(|argument| match *argument {
            Argument::Range(start, bytes @ 1..) => Some((start, start + bytes as u64)),
            _ => None,
        });
        let mut ranges: Vec<_> = ranges.collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            (next.0 < kept.1).then(|| kept.1 = kept.1.max(next.1)).is_some()
        });

        let copy = |(from, end): (u64, u64)| {
            let bytes = (end - from) as usize;
            let copy = Copied {
                from,
                bytes,
                allocation: device.allocate(bytes + (from % ALIGNMENT) as usize)?,
            };
            device.copy(copy.address(), from, bytes).map(|()| copy)
        };
        let copies = ranges.into_iter().map(copy).collect::<ptx_sim::Result<Vec<_>>>();
        let copies = copies.map_err(|error| Error::new(ErrorKind::Internal, error))?;

        let parameter = |argument: &Argument| match *argument {
            Argument::Range(start, 1..) => {
                let copy = copies.iter().rfind(|copy| copy.from <= start).expect("it was copied");
                (copy.address() + (start - copy.from)).to_le_bytes().into()
            }
            // Nothing is there, and it is not the 0 that stands for no address.
            Argument::Range(..) => ALIGNMENT.to_le_bytes().into(),
            Argument::Wide(bits) => bits.to_le_bytes().into(),
            Argument::Narrow(bits) => bits.to_le_bytes().into(),
        };
        Ok(Confined { parameters: arguments.iter().map(parameter).collect(), copies })
    }

    /// Copies everything back.
    pub fn release(self, device: &mut Device) -> Result<()> {
        let release = |copy: &Copied| {
            device
                .copy(copy.from, copy.address(), copy.bytes)
                .and_then(|()| device.free(copy.allocation))
        };
        self.copies.iter().try_for_each(release).map_err(failure)
    }
}
