//! A plan as text. `b0`, `b1`, ... are its buffers, of which the inputs come first.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::lower::plan::{
    BufferId, Launch, Matmul, MatmulOperand, Plan, Prologue, Role, Step, Window,
};

pub fn of(plan: &Plan) -> String {
    let mut listing = Listing { plan, lines: Vec::new(), shown: BTreeSet::new() };
    let parts = plan.steps.iter().flat_map(Step::parts);
    let used: BTreeSet<_> = parts.flat_map(Step::buffers).collect();
    let declared = |&buffer: &BufferId| {
        let ty = &plan.buffers[buffer];
        format!("b{buffer}: {}[{}]", ty.dtype, ty.len)
    };
    listing.add(0, format!("buffers {}", list(used.iter().map(declared))));
    for window in &plan.overwritten {
        listing.add(0, format!("overwrites {}", view(window)));
    }
    for (number, step) in plan.steps.iter().enumerate() {
        if number + plan.backups == plan.steps.len() {
            listing.add(0, "after a failure:");
        }
        listing.step(0, step);
    }
    listing.add(0, format!("return {}", buffers(plan.results.iter().map(|(buffer, _)| buffer))));
    listing.lines.join("\n")
}

struct Listing<'a> {
    plan: &'a Plan,
    lines: Vec<String>,
    /// The kernels whose loops are in the listing.
    shown: BTreeSet<usize>,
}

impl Listing<'_> {
    fn add(&mut self, depth: usize, text: impl Display) {
        let indent = "  ".repeat(depth);
        self.lines.extend(text.to_string().lines().map(|line| format!("{indent}{line}")));
    }

    fn step(&mut self, depth: usize, step: &Step) {
        match step {
            Step::Launch(launch) => self.launch(depth, launch),
            Step::Matmul(matmul) => self.matmul(depth, matmul),
            Step::TiledGroup(group) => {
                let (matrices, height, tiled) =
                    (&group.matrices, &group.height, buffers(&group.blocked));
                self.add(
                    depth,
                    format!("tiled group of {matrices} x {height} rows, with a tile of {tiled}"),
                );
                for (step, role) in &group.steps {
                    if *role != Role::Rows {
                        self.add(depth + 1, "with the rows as its k:");
                    }
                    self.step(depth + 1, step);
                }
            }
            Step::Composite(step) => {
                let results = buffers(step.results.iter().map(|own| &own.buffer));
                self.add(depth, format!("{results} = composite {}", step.provenance));
                for own in step.operands.iter().chain(&step.results) {
                    let [batch, rest] = [&own.batch, &own.dims]
                        .map(|axis| dims(axis.iter().map(|dim| (&dim.0, &dim.1))));
                    self.add(
                        depth + 1,
                        format!("b{} at {}, batch {batch}, dims {rest}", own.buffer, own.offset),
                    );
                }
            }
            Step::Loop(step) => {
                let (results, operands) =
                    (buffers(&step.results), list(step.operands.iter().map(view)));
                self.add(depth, format!("{results} = loop {} times({operands})", step.length));
                of(&step.body).lines().for_each(|line| self.add(depth + 1, line));
            }
            Step::Call(call) => {
                let (name, operands) =
                    (&call.call.callee.name, list(call.operands.iter().map(view)));
                self.add(depth, format!("{} = call {name}({operands})", buffers(&call.results)));
            }
        }
    }

    fn launch(&mut self, depth: usize, launch: &Launch) {
        let kernel = &self.plan.kernels[launch.kernel];
        let mut head = format!("launch kernel {} on {}", launch.kernel, buffers(&launch.buffers));
        if !launch.sizes.is_empty() {
            head += &format!(" with sizes {}", list(&launch.sizes));
        }
        for reuse in &launch.reuses {
            head += &format!("; b{} may reuse {}", reuse.new, buffers(&reuse.old));
        }
        if let Some(condition) = &launch.condition {
            head += &format!("; if {condition} > 0");
        }
        for &number in &kernel.contended {
            head += &format!("; atomic on b{}", launch.buffers[number]);
        }
        self.add(depth, head);
        if self.shown.insert(launch.kernel) {
            self.add(depth + 1, kernel);
        }
    }

    fn matmul(&mut self, depth: usize, matmul: &Matmul) {
        let Matmul { batch, m, n, k, out, .. } = matmul;
        let (sign, batch) = (if matmul.accumulate { "+=" } else { "=" }, list(batch));
        self.add(depth, format!("b{out} {sign} matmul batch=[{batch}] m={m} n={n} k={k}"));
        for MatmulOperand { buffer, offset, batch_strides, axes, prologue } in &matmul.operands {
            if let Some(Prologue { actions, value, .. }) = prologue.as_deref() {
                self.add(
                    depth + 1,
                    format!("{value} of a prologue, at matrix i0, row i1 and column i2"),
                );
                actions.iter().for_each(|action| self.add(depth + 2, action));
                continue;
            }
            let [rows, columns] =
                axes.each_ref().map(|axis| dims(axis.iter().map(|dim| (&dim.0, &dim.1))));
            let batch = list(batch_strides);
            self.add(
                depth + 1,
                format!(
                    "b{buffer} at {offset}, batch strides [{batch}], rows {rows}, columns {columns}"
                ),
            );
        }
        if let Some(epilogue) = &matmul.epilogue {
            self.add(depth + 1, "epilogue of scratch0, at matrix i0, row i1 and column i2");
            epilogue.actions.iter().for_each(|action| self.add(depth + 2, action));
        }
    }
}

fn view(Window { view, extents }: &Window) -> String {
    format!("b{} at {} {}", view.buffer, view.offset, dims(extents.iter().zip(&view.strides)))
}

fn dims<T: Display>(dims: impl Iterator<Item = (T, T)>) -> String {
    format!("[{}]", list(dims.map(|(extent, stride)| format!("{extent} by {stride}"))))
}

fn buffers<'a>(buffers: impl IntoIterator<Item = &'a BufferId>) -> String {
    list(buffers.into_iter().map(|buffer| format!("b{buffer}")))
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
