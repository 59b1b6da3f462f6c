//! Writing Graphviz's language.

use cranegrad_ir::{Graph, Inst, Type};

use crate::cli::output::list;

pub(super) struct Dot {
    text: String,
    /// An edge within a cluster would pull both its ends in, so they all come last.
    edges: String,
    clusters: usize,
    depth: usize,
}

impl Dot {
    /// A picture with `notes` below it.
    pub fn new(notes: &[String]) -> Dot {
        let notes: String = notes.iter().map(|note| escaped(note) + "\\l").collect();
        let text = format!(
            "digraph program {{\n  graph [fontname=Helvetica, ordering=in, label=\"{notes}\"];\n  \
             node [fontname=Helvetica, shape=box, style=filled, fillcolor=white];\n"
        );
        Dot { text, edges: String::new(), clusters: 0, depth: 1 }
    }

    fn line(&mut self, line: &str) {
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth));
    }

    pub fn cluster(&mut self, title: &str, colour: &str, contents: impl FnOnce(&mut Dot)) {
        self.line(&format!("subgraph cluster_{} {{", self.clusters));
        self.clusters += 1;
        self.depth += 1;
        let title = escaped(title);
        self.line(&format!(
            "graph [label=\"{title}\", labelloc=t, labeljust=l, style=filled, fillcolor={colour}];"
        ));
        contents(self);
        self.depth -= 1;
        self.line("}");
    }

    /// A parameter or a result.
    pub fn terminal(&mut self, id: &str, name: &str, ty: &Type) {
        self.line(&format!("{id} [label=\"{name}\\n{ty}\", shape=ellipse];"));
    }

    pub fn remark(&mut self, id: &str, text: &str) {
        self.line(&format!("{id} [label=\"{text}\", shape=plaintext, style=solid];"));
    }

    /// Draws an instruction, which stands out if it was `inserted_by` a pass.
    pub fn inst(&mut self, id: &str, graph: &Graph, inst: &Inst, inserted_by: Option<&str>) {
        let (what, style) = match (inserted_by, inst.op.as_call()) {
            (Some(pass), _) => (format!("copy ({pass})"), ", fillcolor=orange, penwidth=2"),
            (_, Some(call)) => (format!("{} {}", inst.op.name(), call.callee.name), ""),
            // The edges show the operands.
            _ => {
                let text = inst.to_string();
                let words = text.split(' ').filter(|word| !word.starts_with('%'));
                (Vec::from_iter(words).join(" "), "")
            }
        };
        let types = list(inst.results.iter().map(|&result| graph.ty(result)));
        self.line(&format!("{id} [label=\"{}\\n{types}\"{style}];", escaped(&what)));
    }

    pub fn edge(&mut self, from: &str, to: &str) {
        self.edges += &format!("  {from} -> {to};\n");
    }

    pub fn finish(self) -> String {
        self.text + &self.edges + "}\n"
    }
}

fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ")
}
