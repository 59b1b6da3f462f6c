//! Checking the indices that come from data.
//!
//! A lane cannot stop at a bad index, since others wait for it at barriers. It skips the accesses that depend
//! on the index, and reports the fault when the kernel ends. The first report of a run stands.

use super::writer::{Guard, RegKind, Value, emit};
use super::{Emitter, Parameter};

/// The words of a report: the number of the check's site plus one, the index, and the bound.
pub(crate) const FAULT_WORDS: usize = 3;

impl Emitter {
    /// The predicate that `index` is in `0..bound`.
    pub(super) fn check(&mut self, index: Value, bound: Value, site: usize) -> Value {
        let zeros = |w: &mut super::Writer| [(); FAULT_WORDS].map(|()| w.constant(RegKind::B64, 0));
        let fault = *self.fault.get_or_insert_with(|| self.w.in_prologue(zeros));
        let is_bad = self.w.op(RegKind::Pred, "setp.ge.u64", &[index, bound]);
        let is_first = self.w.test("eq", fault[0], 0);
        let guard = Guard(Some(is_bad)).and(&mut self.w, is_first);
        for (word, value) in fault.into_iter().zip([Value::Int(site as i64 + 1), index, bound]) {
            emit!(self.w, "{guard}mov.b64 {word}, {value}");
        }
        self.w.op(RegKind::Pred, "not.pred", &[is_bad])
    }

    pub(super) fn report_fault(&mut self) {
        let Some([site, index, bound]) = self.fault else { return };
        let record = self.w.parameter(Parameter::Fault);
        let has_fault = self.w.test("ne", site, 0);
        self.when(has_fault, |e| {
            let earlier = e.w.register(RegKind::B64);
            emit!(e.w, "atom.global.cas.b64 {earlier}, [{record}], 0, {site}");
            let is_first = e.w.test("eq", earlier, 0);
            emit!(e.w, "@{is_first} st.global.u64 [{record}+8], {index}");
            emit!(e.w, "@{is_first} st.global.u64 [{record}+16], {bound}");
        });
    }
}
