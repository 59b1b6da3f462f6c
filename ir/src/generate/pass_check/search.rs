//! The search for a graph and inputs on which a pass is wrong.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use indexmap::IndexMap;

use super::coverage::changed_sites;
use super::{PassCoverage, PassOptions};
use crate::Graph;
use crate::generate::part::Part;
use crate::generate::program::functional;
use crate::generate::properties::{self, compare_graphs};
use crate::generate::shrink::{attempt, shrink_at_edges};
use crate::generate::{Choices, Failure, Fault, Flavour, Options, Program, Template};
use crate::passes::{self, InlineCalls, PIPELINE, Pass};

/// How many graphs are drawn for each program: the first number, and up to the second until one changes.
const DRAWS: [usize; 2] = [8, 16];
/// How many variants are made for each program, and on how many inputs each is compared.
const VARIANTS: usize = 4;
const INPUTS: usize = 3;
/// A core with more elements than this, over all its values, gets that much less of a share.
const USUAL_WORK: usize = 1000;

/// Compositions that people write by hand, and that are too long to come about by chance.
static IDIOMS: LazyLock<Graph> =
    LazyLock::new(|| include_str!("idioms.ir").parse().expect("it is a valid graph"));

pub(super) fn run(pass: &dyn Pass, options: &PassOptions) -> Result<PassCoverage, Failure> {
    let seed = |(number, graph): (usize, &Graph)| {
        seed(graph)
            .map_err(|cause| Failure::without_program(format!("seed graph {number}: {cause}")))
    };
    let seeds = options.graphs.iter().enumerate().map(seed).collect::<Result<Vec<_>, _>>()?;
    let mut search = Search {
        pass,
        wants_same_bits: options.wants_same_bits,
        choices: Choices::from_seed(options.seed),
        idioms: Template::at_edges(IDIOMS.clone(), Vec::new()),
        seeds: &seeds,
        cores: IndexMap::new(),
        coverage: PassCoverage::default(),
    };
    for seed in &seeds {
        for template in [Some(seed.clone()), optimised(seed)].into_iter().flatten() {
            if let Some(change) = search.probe(template) {
                search.explore(&change, INPUTS)?;
            }
        }
    }
    (0..options.programs).try_for_each(|number| search.step(number))?;

    let PassCoverage { graphs, changed, ops, pairs, .. } = &search.coverage;
    if *changed == 0 {
        return Err(Failure::without_program(format!(
            "the pass {} never fired, on {graphs} graphs with {} ops and {} pairs of them\n\
             give it a graph that it changes, with `PassOptions::seed_graph`",
            pass.name(),
            ops.len(),
            pairs.len()
        )));
    }
    Ok(search.coverage)
}

/// A user's graph, with limits for its symbols at which it can run.
fn seed(graph: &Graph) -> Result<Template, Fault> {
    graph.verify()?;
    let graph = InlineCalls.run(&functional(graph)?)?;
    let (conditions, choices) = (graph.conditions(), &mut Choices::from_seed(0));
    let mut candidates = (0..1000).map(|attempt: i64| {
        let size = |_| if attempt < 64 { 4 + attempt } else { choices.between(1, attempt / 8) };
        Vec::from_iter((0..graph.symbol_count()).map(size))
    });
    let limits = candidates.find(|sizes| conditions.iter().all(|condition| condition.holds(sizes)));
    let template = Template::at_edges(graph, limits.ok_or("no small sizes suit its symbols")?);
    if template.most_elements() > Template::MOST_ELEMENTS {
        let limit = Template::MOST_ELEMENTS;
        return Err(
            format!("a value exceeds the limit of {limit} elements; use smaller sizes").into()
        );
    }
    // An opaque call may have no code, or refuse its inputs.
    template.with_sizes(template.size_limits(), choices).outcome().map(|_| template)
}

fn inlined(template: Template) -> Option<Template> {
    if !template.graph().has_call(&|call| call.body().is_some()) {
        return Some(template);
    }
    Some(template.with_graph(InlineCalls.run(template.graph()).ok()?))
}

/// The graph as a pass that is added to the pipeline gets it.
fn optimised(template: &Template) -> Option<Template> {
    let graph = passes::run(PIPELINE, template.graph(), |_, _, _| {}).ok()?;
    Some(template.with_graph(graph))
}

/// A graph that the pass changes.
struct Change {
    before: Template,
    /// None if the pass fails or panics.
    after: Option<Graph>,
    /// The positions at which it begins to differ.
    sites: Vec<usize>,
}

struct Search<'a> {
    pass: &'a dyn Pass,
    wants_same_bits: bool,
    choices: Choices,
    idioms: Template,
    seeds: &'a [Template],
    /// The latest core of each kind, by the names of its ops.
    cores: IndexMap<Vec<&'static str>, Template>,
    coverage: PassCoverage,
}

impl Search<'_> {
    fn step(&mut self, number: u64) -> Result<(), Failure> {
        let general = self.general(number);
        let general = self.perhaps_optimised(general, 2);
        let fan = match number % 2 {
            0 => Template::fan_on_a_primitive(number as usize / 2, &mut self.choices),
            _ => Template::fan_on_a_chain(&mut self.choices),
        };
        for template in [general, fan.and_then(inlined)].into_iter().flatten() {
            if let Some(change) = self.probe(template) {
                self.explore(&change, 1)?;
            }
        }

        let mut changes = Vec::new();
        for draw in 0..DRAWS[1] {
            if draw < DRAWS[0] || changes.is_empty() {
                // A rule that has not fired may be waiting for large sizes.
                let is_large = self.choices.one_in(if draw < DRAWS[0] { 16 } else { 3 });
                let aimed = self.aimed(if is_large { 5000 } else { 100 });
                changes.extend(self.perhaps_optimised(aimed, 8).and_then(|own| self.probe(own)));
            }
        }
        let rank = |change: &Change| {
            let counts =
                change.sites.iter().map(|&at| self.coverage.familiarity(change.before.graph(), at));
            (work(&change.before) > USUAL_WORK, counts.min().unwrap_or(self.coverage.changed / 16))
        };
        if let Some(change) = changes.into_iter().min_by_key(rank) {
            self.explore(&change, 1)?;
        }
        (0..VARIANTS).try_for_each(|_| self.vary_a_core())
    }

    fn perhaps_optimised(&mut self, template: Option<Template>, one_in: usize) -> Option<Template> {
        if self.choices.one_in(one_in) { optimised(&template?) } else { template }
    }

    /// A program of each flavour in turn. Most are small, but a rule may wait for large sizes.
    fn general(&mut self, number: u64) -> Option<Template> {
        let flavour = Flavour::ALL[number as usize % Flavour::ALL.len()];
        let options = Options::new(flavour).max_elements(match number % 251 {
            250 => 100_000,
            1..=25 => 3000,
            _ => 64,
        });
        let options = if self.choices.one_in(3) { options.failing() } else { options };
        let template = Template::generate(&mut self.choices, &options);
        inlined(template.with_graph(functional(template.graph()).ok()?))
    }

    /// A chain of related primitives, or a part of an idiom or of a user's graph.
    fn aimed(&mut self, max_elements: usize) -> Option<Template> {
        let whole = match self.choices.below(12) {
            0 => &self.idioms,
            1..=3 if !self.seeds.is_empty() => &self.seeds[self.choices.below(self.seeds.len())],
            _ => {
                let options = Options::new(Flavour::Edge).max_elements(max_elements).max_steps(10);
                let chain = inlined(Template::generate(&mut self.choices, &options))?;
                return if self.choices.one_in(6) {
                    chain.variant(&mut self.choices)
                } else {
                    Some(chain)
                };
            }
        };
        let root = self.choices.pick_if_any(0..whole.graph().insts().len())?;
        let part = Part::cone(whole.graph(), root, self.choices.pick(&[4, 8, 16]))?;
        let part = Template::at_edges(part.graph, whole.size_limits().to_vec());
        if self.choices.one_in(2) { part.variant(&mut self.choices) } else { Some(part) }
    }

    /// What the pass makes of `graph`, unless it leaves it as it is.
    fn changed(&self, graph: &Graph) -> Option<Option<Graph>> {
        let after = catch_unwind(AssertUnwindSafe(|| self.pass.run(graph).ok())).ok().flatten();
        (after.as_ref() != Some(graph)).then_some(after)
    }

    fn probe(&mut self, before: Template) -> Option<Change> {
        self.coverage.note_seen(before.graph());
        let is_sound = |after: &Graph| {
            after.verify().is_ok()
                && !after.has_writes()
                && passes::have_one_signature(before.graph(), after)
        };
        let after = self.changed(before.graph())?.filter(is_sound);
        let sites = after.as_ref().map(|after| changed_sites(before.graph(), after));
        Some(Change { before, after, sites: sites.unwrap_or_default() })
    }

    /// Compares the two graphs of `change` on so many `inputs`, and keeps its core.
    fn explore(&mut self, change: &Change, inputs: usize) -> Result<(), Failure> {
        let core = self.core(change);
        self.compare(change, inputs)?;
        let Some(core) = core else { return Ok(()) };
        let core = Template::at_edges(core, change.before.size_limits().to_vec());
        let kind = kind(core.graph());
        // A large core stays only if the rule has not fired on a small one.
        if self.cores.get(&kind).is_none_or(|old| work(&core) <= work(old).max(USUAL_WORK)) {
            self.cores.insert(kind, core);
        }
        Ok(())
    }

    fn vary_a_core(&mut self) -> Result<(), Failure> {
        let Some(position) = self.choices.pick_if_any(0..self.cores.len()) else { return Ok(()) };
        let core = &self.cores[position];
        if !self.choices.one_in(work(core).div_ceil(USUAL_WORK).max(1)) {
            return Ok(());
        }
        let variant = match self.choices.one_in(8) {
            true => Some(core.clone()),
            false => (0..3).find_map(|_| core.variant(&mut self.choices)),
        };
        let Some(change) = variant.and_then(|variant| self.probe(variant)) else { return Ok(()) };
        // Keeping a variant lets changes add up, and one in a function may have reached another rule.
        let inputs = if work(&change.before) > USUAL_WORK { 1 } else { INPUTS };
        match self.choices.one_in(3) {
            true => self.explore(&change, inputs),
            false => self.compare(&change, inputs),
        }
    }

    /// A small part of the graph that the pass still changes, by preference where it seldom has.
    fn core(&mut self, Change { before, sites, .. }: &Change) -> Option<Graph> {
        const CONES: usize = 16;
        const MOST_CUT: usize = 40;
        let graph = before.graph();
        let (mut roots, mut rest) = (sites.clone(), Vec::from_iter(0..graph.insts().len()));
        self.choices.shuffle(&mut roots);
        roots.sort_by_cached_key(|&site| self.coverage.familiarity(graph, site));
        roots.truncate(CONES / 4);
        // A pass that drops what it leaves unused differs before the place where it acts.
        self.choices.shuffle(&mut rest);
        roots.extend(rest.into_iter().filter(|&root| !graph.insts()[root].op.is_generator()));
        let depth = self.choices.pick(&[2, 4, 16]);
        let if_changed =
            |part: Option<Part>| Some(part?.graph).filter(|graph| self.changed(graph).is_some());
        let cone = roots
            .into_iter()
            .take(CONES)
            .find_map(|root| if_changed(Part::cone(graph, root, depth)));
        // Merging and dropping may show in no cone.
        let mut core = cone.or_else(|| (graph.insts().len() <= MOST_CUT).then(|| graph.clone()))?;
        let mut position = core.insts().len().min(MOST_CUT);
        while position > 0 {
            position -= 1;
            if let Some(smaller) = if_changed(Part::of(&core, core.results(), |at| at != position))
            {
                position = position.min(smaller.insts().len());
                core = smaller;
            }
        }
        Some(core)
    }

    fn compare(&mut self, change: &Change, inputs: usize) -> Result<(), Failure> {
        let mut has_compared = false;
        for _ in 0..inputs {
            let Some(program) = change.before.draw_if_legal(&mut self.choices) else { continue };
            let flavour = if self.wants_same_bits { Flavour::Exact } else { Flavour::Edge };
            let program = program.judged_as(flavour);
            let verdict = change.after.as_ref().map(|after| compare_graphs(&program, after));
            match verdict {
                Some(Ok(has_same_bits)) => self.coverage.rounded += u64::from(!has_same_bits),
                // An opaque op of a seed graph may refuse these inputs.
                _ if program.outcome().is_err() => continue,
                None if program.has_huge_sizes()
                    && attempt(program.clone(), &self.property()).is_none() =>
                {
                    continue;
                }
                _ => return Err(self.shrunk(program)),
            }
            self.coverage.comparisons += 1;
            has_compared = true;
        }
        if has_compared {
            self.coverage.note_changed(change.before.graph(), &change.sites);
        }
        Ok(())
    }

    /// What a saved failure is replayed with.
    fn property(&self) -> impl Fn(&Program) -> Result<(), Fault> {
        |program| match program.outcome() {
            Ok(_) => properties::passes(program, &[self.pass]),
            Err(_) => Ok(()),
        }
    }

    fn shrunk(&self, program: Program) -> Failure {
        let property = self.property();
        match attempt(program.clone(), &property) {
            Some(failure) => shrink_at_edges(failure, &property),
            None => {
                let cause =
                    format!("the pass {} was wrong on this graph only once", self.pass.name());
                Failure { program: Box::new(program), cause }
            }
        }
    }
}

fn kind(core: &Graph) -> Vec<&'static str> {
    core.insts().iter().map(|inst| inst.op.name()).collect()
}

fn work(template: &Template) -> usize {
    template.most_elements() * template.graph().insts().len()
}
