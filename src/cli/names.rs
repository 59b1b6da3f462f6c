//! The names of a program's parameters and results. They outlast its other names, so that one
//! command's output still fits the same safetensors files.

use std::collections::{HashMap, HashSet};

use cranegrad_ir::{Builder, Graph, Op, SourceMap, TypeError};

use super::failure::{Result, Status};
use super::output::list;
use crate::error::IrResult;

#[derive(Clone)]
pub(super) struct Names {
    pub params: Vec<String>,
    pub results: Vec<String>,
}

impl Names {
    /// A result that has only a number is called by its position, as `output0`.
    pub fn of(graph: &Graph, map: &SourceMap) -> Names {
        let params = graph.params().iter().map(|param| map.values[param.index()].0.clone());
        let results = graph.results().iter().enumerate().map(|(position, result)| {
            let name = &map.values[result.index()].0;
            let is_number = name.bytes().all(|byte| byte.is_ascii_digit());
            if is_number { format!("output{position}") } else { name.clone() }
        });
        Names { params: params.collect(), results: distinct(results) }
    }

    /// Adds results for the final values of the parameters that are `written`.
    pub fn add_written(&mut self, written: &[usize]) {
        let finals = written.iter().map(|&param| format!("{}.final", self.params[param]));
        self.results = distinct(self.results.iter().cloned().chain(finals));
    }

    /// The text of `graph`, which has these parameters and results.
    pub fn print(&self, graph: &Graph) -> Result<String> {
        let graph = &self.one_name_each(graph).lift()?;
        let mut wanted = vec![None; graph.value_count()];
        let results = graph.results().iter().zip(&self.results);
        for (value, name) in graph.params().iter().zip(&self.params).chain(results) {
            wanted[value.index()].get_or_insert(name);
        }
        // A name goes to the first that asks for it, and the numbers ask last.
        let mut order: Vec<_> = (0..wanted.len()).collect();
        order.sort_by_key(|&value| wanted[value].is_none());
        let name =
            |&value: &usize| wanted[value].map_or_else(|| value.to_string(), |own| legal(own));
        let mut names = vec![String::new(); wanted.len()];
        order.iter().zip(distinct(order.iter().map(name))).for_each(|(&at, own)| names[at] = own);
        Ok(SourceMap::print(graph, &names))
    }

    /// `graph`, with a copy for each result whose value has another name already.
    fn one_name_each(&self, graph: &Graph) -> Result<Graph, TypeError> {
        let mut b = Builder::new();
        let params: Vec<_> = graph.params().iter().map(|&x| b.param(graph.ty(x).clone())).collect();
        let mut results = b.inline(graph, &params)?;
        let mut named: HashMap<_, _> = params.into_iter().zip(&self.params).collect();
        for (result, name) in results.iter_mut().zip(&self.results) {
            if *named.entry(*result).or_insert(name) != name {
                *result = b.push(Op::Copy, &[*result])?;
            }
        }
        Ok(b.finish(results))
    }
}

/// `name`, with `_` for what IR text does not allow, such as the `/` in an ONNX model's.
fn legal(name: &str) -> String {
    let legal = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
    if legal.is_empty() { "_".into() } else { legal }
}

/// `names`, with `.1`, `.2` and so on after those that are taken.
pub(super) fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let (mut taken, mut repeats) = (HashSet::new(), HashMap::<_, usize>::new());
    let free = |name: String| {
        let mut own = name.clone();
        while !taken.insert(own.clone()) {
            let count = repeats.entry(name.clone()).or_default();
            *count += 1;
            own = format!("{name}.{count}");
        }
        own
    };
    names.map(free).collect()
}

/// The position of `name`, with or without its `%`, among the `names` that `option` chooses from.
pub(super) fn position(names: &[String], name: &str, option: &str) -> Result<usize> {
    names.iter().position(|own| own == name.trim_start_matches('%')).ok_or_else(|| {
        let known = list(names);
        Status::Usage.because(format_args!("{option}: `{name}` is not one of [{known}]"))
    })
}
