//! Runs each `.ir` file here. A plan is private, so these are unit tests: `cargo test --lib fusion`.
//!
//! A file holds a graph, and then, from the first line that starts with `; ---`, its plan for the CPU and
//! for a GPU. `CRANEGRAD_BLESS=1` writes those listings instead of comparing them.

#[cfg(debug_assertions)]
mod faults;
mod listing;

use std::fs;

use cranegrad_ir::Graph;

use crate::lower::fusion::fuse;
use crate::lower::plan::{Interface, Plan};
use crate::program::{Options, Processor, Program};
use crate::runtime::device::Architecture;
use crate::runtime::memory::Layout;
use crate::{Backend, Report};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fusion");
const SEPARATOR: &str = "\n; ---";
const CPU: Processor = Processor::Cpu;
const GPU: Processor = Processor::Ptx(Architecture::Sm80);

/// The plan that the whole pipeline makes of the graph in `text`, for row-major inputs.
fn plan_of(text: &str, processor: Processor) -> Plan {
    let graph: Graph = text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"));
    let layouts = vec![Layout::RowMajor; graph.params().len()];
    let options = Options { processor, ..Options::new(Backend::Compiled) };
    let mut report = Report::default();
    Program::compile_with(&graph, &layouts, options, &[], Some(&mut report)).unwrap();
    let (graph, target) = report.internals.fused.unwrap();
    fuse(&graph, Interface::of(&graph, &layouts), target)
}

/// `source`, and then its plans as comments, so that the command line can read the file too.
fn with_listings(source: &str) -> String {
    let [cpu, gpu] = [CPU, GPU].map(|processor| listing::of(&plan_of(source, processor)));
    let sections = match cpu == gpu {
        true => vec![("cpu and sm_80", cpu)],
        false => vec![("cpu", cpu), ("sm_80", gpu)],
    };
    let mut text = format!("{}\n", source.trim_end());
    for (title, listing) in sections {
        text += &format!("{SEPARATOR} {title}\n");
        text.extend(listing.lines().map(|line| format!("; {line}\n")));
    }
    text
}

#[test]
fn each_graph_gets_the_plan_in_its_file() {
    let is_blessing = std::env::var_os("CRANEGRAD_BLESS").is_some();
    let paths = fs::read_dir(DIRECTORY).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension() == Some("ir".as_ref())).collect();
    assert!(!paths.is_empty());
    let mut changes = Vec::new();
    for path in paths {
        let expected = fs::read_to_string(&path).unwrap();
        let found = with_listings(expected.split(SEPARATOR).next().unwrap());
        if is_blessing {
            fs::write(&path, found).unwrap();
        } else if found != expected {
            let alike = found.lines().zip(expected.lines()).take_while(|(a, b)| a == b).count();
            let [found, expected] =
                [&found, &expected].map(|text| text.lines().nth(alike).unwrap_or("(the end)"));
            changes.push(format!("{}:{}\n- {expected}\n+ {found}", path.display(), alike + 1));
        }
    }
    assert!(changes.is_empty(), "{}\nCRANEGRAD_BLESS=1 accepts the new plans.", changes.join("\n"));
}
