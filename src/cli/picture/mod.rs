//! A program as a Graphviz picture.
//!
//! Its main part is the graph that was fused. Clones are gone from that, since functional values never
//! change. So if any were inserted, a second part shows them in the graph as it was written.

mod dot;
mod fused;
mod steps;
mod traced;

use super::failure::Result;
use super::source::Source;
use crate::Report;
use dot::Dot;

pub(super) fn draw(source: &Source, report: &Report) -> Result<String> {
    let (graph, target) = report.internals.fused.as_ref().expect("it was compiled");
    let mut names = source.names.clone();
    names.add_written(&cranegrad_ir::passes::written_params(&source.graph));
    let mut dot = Dot::new(&report.insertions);
    traced::draw(&mut dot, source)?;
    fused::draw(&mut dot, graph, &steps::StepMap::of(graph, *target)?, &names);
    Ok(dot.finish())
}
