//! Generated graphs, and the text form, the passes and the derivatives on them.

use cranegrad_ir::generate::{Choices, Failure, Fault, Flavour, Options, Program, Template};
use cranegrad_ir::generate::{check_pass, properties, search};
use cranegrad_ir::passes::{self, PIPELINE, Pass};
use cranegrad_ir::{BinaryOp, Graph, Literal, Op, Scalar, TypeError, interpret};

fn templates(count: u64, max_elements: usize) -> impl Iterator<Item = Template> {
    (0..count).map(move |seed| {
        let flavour = if seed % 3 == 0 { Flavour::Smooth } else { Flavour::Exact };
        Template::generate(
            &mut Choices::from_seed(seed),
            &Options::new(flavour).max_elements(max_elements),
        )
    })
}

fn programs(count: u64, max_elements: usize) -> impl Iterator<Item = Program> {
    let mut choices = Choices::from_seed(0);
    templates(count, max_elements).map(move |template| template.draw(&mut choices))
}

fn run(graph: &Graph, program: &Program) -> Vec<Literal> {
    let runnable = passes::run(
        &[&passes::InlineCalls, &passes::InsertContiguous::default()],
        graph,
        |_, _, _| {},
    )
    .unwrap();
    interpret(&runnable, &program.inputs).unwrap_or_else(|error| panic!("{error}\n{program}"))
}

/// Tries `property` on `count` small programs of each flavour. One in four may fail.
fn holds(count: u64, property: fn(&Program) -> Result<(), Fault>) -> Result<(), Failure> {
    let cases =
        Flavour::ALL.iter().flat_map(|&flavour| (0..count).map(move |seed| (flavour, seed)));
    cases.into_iter().try_for_each(|(flavour, seed)| {
        let options = Options::new(flavour).max_elements(100);
        let options = if seed % 4 == 3 { options.failing() } else { options };
        search(Choices::from_seed(seed), &options, property)
    })
}

#[test]
fn values_fill_the_budget_and_stay_within_it() {
    for (count, budget) in [(300, 1), (300, 64), (30, 200_000)] {
        let largest = |template: Template| {
            let Program { graph, sizes, .. } =
                template.with_sizes(template.size_limits(), &mut Choices::from_seed(0));
            graph.values().map(|value| graph.ty(value).numel().at(&sizes).unwrap()).max()
        };
        let largest = templates(count, budget).filter_map(largest).max().unwrap() as usize;
        assert!((budget / 2..=budget).contains(&largest), "{largest} elements of {budget}");
    }
}

#[test]
fn a_graph_runs_at_other_sizes() {
    let choices = &mut Choices::from_seed(0);
    for template in templates(400, 100) {
        let all = |size| template.with_sizes(&vec![size; template.size_limits().len()], choices);
        for variant in [0, 1].map(all).into_iter().chain([template.draw(choices)]) {
            let results = run(&variant.graph, &variant);
            // A smooth result that is not finite differs from itself.
            variant.compare(&results, &results).unwrap();
        }
    }
}

#[test]
fn any_bytes_give_the_same_valid_program_each_time() {
    for bytes in [&[][..], &[0; 500], &[255; 500], b"a few bytes"] {
        let options = Options::new(Flavour::Exact);
        let [a, b] = [(); 2].map(|()| Program::generate(&mut Choices::from_bytes(bytes), &options));
        assert_eq!((&a.graph, run(&a.graph, &a)), (&b.graph, run(&b.graph, &b)));
    }
}

#[test]
fn the_comparison_notices_a_wrong_element() {
    for program in programs(300, 64) {
        let expected = run(&program.graph, &program);
        let (first, mut actual) = (&expected[0], expected.clone());
        let mut elements = first.elements().to_vec();
        let Some(last) = elements.last_mut().filter(|last| last.to_f64().abs() >= 0.5) else {
            continue;
        };
        *last = Scalar::Int(0);
        actual[0] = Literal::new(first.dtype(), first.dims(), elements).unwrap();
        assert!(program.compare(&expected, &actual).is_err(), "{program}");
        assert!(program.compare(&expected, &expected[1..]).is_err());
    }
}

#[test]
fn printing_and_parsing_give_an_equal_program() -> Result<(), Failure> {
    holds(400, properties::printing)
}

#[test]
fn each_pass_and_the_pipeline_agree_with_the_interpreter() -> Result<(), Failure> {
    holds(300, |program| properties::passes(program, PIPELINE))?;
    holds(100, |program| PIPELINE.iter().try_for_each(|&pass| properties::passes(program, &[pass])))
}

#[test]
fn passes_agree_with_it_in_any_legal_order() -> Result<(), Failure> {
    holds(300, properties::passes_in_any_order)
}

#[test]
fn derivatives_agree_with_finite_differences() -> Result<(), Failure> {
    holds(500, properties::derivatives)
}

#[test]
fn only_failing_programs_fail_and_they_do_in_every_way() {
    let error = |options: Options, seed| {
        let program = Program::generate(&mut Choices::from_seed(seed), &options.max_elements(64));
        program.expected().err().map(|error| error.to_string())
    };
    let mut errors = Vec::new();
    for &flavour in Flavour::ALL {
        assert_eq!((0..300).find_map(|seed| error(Options::new(flavour), seed)), None);
        let own = Vec::from_iter(
            (0..300).filter_map(|seed| error(Options::new(flavour).failing(), seed)),
        );
        assert!((30..240).contains(&own.len()), "{} of 300 {flavour} programs fail", own.len());
        errors.extend(own);
    }
    for words in
        ["gather: index", "scatter_add: index", "division by zero", "is false", "cannot be"]
    {
        assert!(errors.iter().any(|error| error.contains(words)), "{words}");
    }
}

#[test]
fn a_run_must_fail_just_where_its_program_does() -> Result<(), Fault> {
    let program = |index: i64, result: &str| {
        let header =
            format!("; flavour: exact\n; seed: 1\n; sizes:\n; tolerances: 0\n; input 0: {index}");
        let graph =
            format!("graph(%i: i64[1]) {{ %y: i64[1] = gather %i, %i dim=0 return {result} }}");
        format!("{header}\ncranegrad-ir 1 {graph}").parse::<Program>()
    };
    let (bad, unread, good) = (program(5, "%y")?, program(5, "%i")?, program(0, "%y")?);
    let results = |program: &Program| Ok::<_, &str>(program.inputs.clone());
    bad.compare_run(Err("take: index 5 is out of range for size 1"))?;
    assert!(bad.compare_run(results(&bad)).is_err() && bad.compare_run(Err("no memory")).is_err());
    unread.compare_run(results(&unread))?;
    assert!(unread.compare_run(results(&good)).is_err());
    assert!(good.compare_run(Err("take: index 5 is out of range for size 1")).is_err());
    Ok(())
}

#[test]
fn some_failing_programs_have_huge_coefficients() {
    let options = Options::new(Flavour::Exact).failing();
    let programs = (0..300).map(|seed| Program::generate(&mut Choices::from_seed(seed), &options));
    let huge = Vec::from_iter(programs.filter(Program::has_huge_sizes));
    assert!(huge.len() > 10 && huge.iter().any(|program| program.expected().is_ok()));
}

/// Takes `a - b` for `b - a`.
struct Commute;

impl Pass for Commute {
    fn name(&self) -> &'static str {
        "commute"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        passes::rewrite(graph, |b, inst, operands| match (&inst.op, operands) {
            (Op::Binary(BinaryOp::Sub), &[x, y]) => b.binary(BinaryOp::Sub, y, x),
            _ => b.push(inst.op.clone(), operands),
        })
    }
}

#[test]
fn a_failure_shrinks_to_a_file_that_replays() -> Result<(), Fault> {
    let failure = check_pass(&Commute, 100).unwrap_err();
    let replayed: Program = failure.to_string().parse()?;
    assert!(replayed.graph.insts().len() <= 3, "{failure}");
    assert!(replayed.inputs.iter().all(|input| input.elements().len() <= 4), "{failure}");
    assert_eq!(properties::passes(&replayed, &[&Commute]).unwrap_err().to_string(), failure.cause);
    assert!(failure.cause.starts_with("after commute: result 0"), "{failure}");
    assert!(check_pass(&passes::MergeCommon, 40)? > 0);
    properties::passes(&replayed, PIPELINE)
}

#[test]
fn a_panic_is_a_failure_too() {
    let panics = |program: &Program| {
        if program.graph.results().is_empty() {
            Ok(())
        } else {
            std::panic::resume_unwind(Box::new("a result"))
        }
    };
    let failure = search(Choices::from_seed(1), &Options::new(Flavour::Exact), panics).unwrap_err();
    assert_eq!((&*failure.cause, failure.program.graph.insts().len()), ("panic: a result", 0));
}

/// Reducing from the far end, with a rounding after each term, stands in for another back end.
#[test]
fn results_do_not_depend_on_the_order_of_a_sum() {
    for program in programs(600, 200) {
        let widened = passes::run(&[&passes::WidenFloats], &program.graph, |_, _, _| {}).unwrap();
        let regrouped = passes::rewrite(&widened, |b, inst, operands| {
            let Op::Reduce(reduction, dims) = &inst.op else {
                return b.push(inst.op.clone(), operands);
            };
            dims.iter().try_fold(operands[0], |x, &dim| {
                let Some(size @ 1..) = b.ty(x).shape[dim].as_const() else {
                    return b.push(Op::Reduce(*reduction, [dim][..].into()), &[x]);
                };
                let last = b.narrow(x, dim, (size - 1).into(), 1.into())?;
                (0..size - 1).rev().try_fold(last, |total, position| {
                    let term = b.narrow(x, dim, position.into(), 1.into())?;
                    b.binary(reduction.combiner(), total, term)
                })
            })
        });
        let (expected, actual) =
            (run(&program.graph, &program), run(&regrouped.unwrap(), &program));
        program.compare(&expected, &actual).unwrap_or_else(|fault| panic!("{fault}\n{program}"));
    }
}

/// A differentiable program of one number, whose `body` computes `%y` from `%x`.
fn scalar_program(body: &str, input: f64, tolerance: f64) -> Result<Program, Fault> {
    let header = format!("; seed: 1\n; sizes:\n; tolerances: {tolerance}\n; input 0: {input}");
    let graph = format!("cranegrad-ir 1\ngraph(%x: f64[]) {{ {body} return %y }}");
    format!("; flavour: differentiable\n{header}\n{graph}").parse()
}

#[test]
fn an_infinite_slope_does_not_excuse_any_estimate() -> Result<(), Fault> {
    // The slope overflows, while every value near 0 is finite.
    let body = "%c: f64[] = const 1e156 %a: f64[] = mul %x, %c %b: f64[] = mul %a, %c \
                %y: f64[] = sin %b";
    let program = scalar_program(body, 0.0, 1e-12)?;
    let fault = properties::derivatives(&program).unwrap_err().to_string();
    assert!(fault.contains("inf, but finite differences"), "{fault}");

    let joint = properties::with_gradients(&program)?.unwrap();
    let expected = joint.expected()?;
    let finite = [expected[0].clone(), expected[0].clone()];
    assert!(joint.compare(&expected, &finite).is_err());
    Ok(())
}

#[test]
fn a_chain_suits_every_size_within_its_limits() {
    let options = Options::new(Flavour::Edge).max_elements(300);
    for (seed, options) in (0..10_000).zip([options, options.failing()].iter().cycle()) {
        let program = Program::generate(&mut Choices::from_seed(seed), options);
        let conditions = program.graph.conditions();
        assert!(conditions.iter().all(|condition| condition.holds(&program.sizes)), "{program}");
    }
}
