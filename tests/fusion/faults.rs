//! The verifier, on valid plans into which one fault is planted.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cranegrad_ir::{BinaryOp, CompareOp, DType, ReduceOp, Symbol, UnaryOp};

use super::*;
use crate::lower::loops::{Access, Action, Class, Def, Expr, Index, IndexExt, Kernel, Loop};
use crate::lower::loops::{Memory, Reg, Shift, Stmt, Store, Var, VectorLoop};
use crate::lower::math::MathFunction;
use crate::lower::plan::{Launch, Matmul, Reuse, Step};
use Class::{Bool, F32, F64, I32, I64};

const I: Var = Var::Loop(1);

/// A change, and the words with which it must be refused.
type Plant<T> = (fn(&mut T), &'static str);

fn plan(name: &str, processor: Processor) -> Plan {
    plan_of(&fs::read_to_string(format!("{DIRECTORY}/{name}.ir")).unwrap(), processor)
}

#[track_caller]
fn assert_panics(words: &str, verify: impl FnOnce()) {
    let payload = catch_unwind(AssertUnwindSafe(verify)).expect_err(words);
    let message = payload.downcast_ref::<String>().unwrap();
    assert!(
        message.contains(" after planting: ") && message.contains(words),
        "no `{words}` in {message}"
    );
}

/// Asserts that the plan of the file `name` is refused with these `words`, once `plant` has changed it.
#[track_caller]
fn assert_refused(name: &str, processor: Processor, words: &str, plant: impl FnOnce(&mut Plan)) {
    let mut plan = plan(name, processor);
    plant(&mut plan);
    assert_panics(words, || plan.verify("planting"));
}

fn in_kernel(plant: impl FnOnce(&mut Kernel)) -> impl FnOnce(&mut Plan) {
    |plan| {
        let mut kernels: Vec<_> = plan.kernels.drain(..).collect();
        plant(&mut kernels[0]);
        plan.kernels.extend(kernels);
    }
}

fn last_loop(stmts: &mut [Stmt]) -> &mut VectorLoop {
    match stmts.last_mut().unwrap() {
        Stmt::VectorLoop(vector_loop) => vector_loop,
        Stmt::Loop(outer) => last_loop(&mut outer.body),
    }
}

/// Rewrites the offset of the last store in the first kernel.
fn in_store(offset: impl FnOnce(&Index) -> Index) -> impl FnOnce(&mut Plan) {
    in_kernel(|kernel| {
        let Some(Action::Store(store)) = last_loop(&mut kernel.body).body.last_mut() else {
            panic!()
        };
        store.access.offset = offset(&store.access.offset);
    })
}

fn launch(plan: &mut Plan) -> &mut Launch {
    let Step::Launch(launch) = &mut plan.steps[0] else { panic!("no launch") };
    launch
}

fn matmul(plan: &mut Plan) -> &mut Matmul {
    let Step::Matmul(matmul) = &mut plan.steps[0] else { panic!("no matmul") };
    matmul
}

fn at(buffer: usize, offset: impl Into<Index>) -> Access {
    Access { memory: Memory::Buffer(buffer), offset: offset.into() }
}

fn set(reg: u32, class: Class, expr: Expr) -> Action {
    Action::Let(Reg(reg), Def { class, expr })
}

fn store(access: Access, value: u32, combine: Option<ReduceOp>) -> Action {
    Action::Store(Store { access, value: Reg(value), combine })
}

fn data(reg: u32) -> Index {
    Index::var(Var::Data(Reg(reg)))
}

/// A kernel whose loop loads `r0: f32` from `buffer0` and `r1: i64` from `buffer1`, and then does `actions`.
fn kernel(actions: impl IntoIterator<Item = Action>) -> Kernel {
    let mut body =
        vec![set(0, F32, Expr::Load(at(0, Index::var(I)))), set(1, I64, Expr::Load(at(1, 0)))];
    body.extend(actions);
    Kernel {
        buffers: vec![DType::F32, DType::I64, DType::F32, DType::BF16],
        overwriting: Vec::new(),
        contended: Vec::new(),
        scratch: vec![(DType::I64, 8.into())],
        tasks: 1.into(),
        body: vec![Stmt::VectorLoop(Loop { var: I, start: 0.into(), end: 8.into(), body })],
    }
}

#[test]
fn registers_variables_and_memories_must_exist() {
    kernel([store(at(2, Index::var(I)), 0, None)]).verify("planting");
    let scratch = Access { memory: Memory::Scratch(1), offset: 0.into() };
    for (action, words) in [
        (set(0, F32, Expr::Const(0)), "r0 is set twice"),
        (
            set(2, F32, Expr::Unary(UnaryOp::Neg, Reg(2))),
            "`r2: f32 = neg r2`: r2 is used before it is set",
        ),
        (store(at(2, 0), 7, None), "r7 is used before it is set"),
        (store(at(2, Index::var(Var::Loop(5))), 0, None), "`buffer2[i5] = r0`: i5 is not in scope"),
        (store(at(4, 0), 0, None), "buffer4 does not exist"),
        (Action::Prefetch(scratch), "scratch1 does not exist"),
        (
            store(at(0, Index::var(I)), 0, None),
            "`r0: f32 = buffer0[i1]`: its loop stores to buffer0",
        ),
    ] {
        assert_panics(words, || kernel([action]).verify("planting"));
    }

    let plants: [Plant<Kernel>; 6] = [
        (|own| own.tasks = Index::var(Var::Task), "task is not in scope"),
        (|own| own.scratch[0].1 = Index::var(I), "i1 is not in scope"),
        (|own| own.overwriting.push(9), "buffer9 does not exist"),
        (|own| own.contended.push(0), "only gets sums or maxima"),
        (
            |own| last_loop(&mut own.body).end = Index::var(I),
            "`for i1 in 0..i1`: i1 is not in scope",
        ),
        (
            |own| {
                own.body = vec![Stmt::Loop(Loop {
                    var: I,
                    start: 0.into(),
                    end: 2.into(),
                    body: own.body.clone(),
                })]
            },
            "i1 is no new loop variable",
        ),
    ];
    for (plant, words) in plants {
        let mut kernel = kernel([]);
        plant(&mut kernel);
        assert_panics(words, || kernel.verify("planting"));
    }
}

#[test]
fn every_expression_and_store_has_its_classes() {
    let [float, int] = [Reg(0), Reg(1)];
    for (class, expr) in [
        (Bool, Expr::Const(2)),
        (F32, Expr::Const(1 << 32)),
        (I32, Expr::Index(0.into())),
        (F64, Expr::Load(at(2, 0))),
        (I64, Expr::Checked { index: float, bound: 4.into(), site: 0 }),
        (F32, Expr::Unary(UnaryOp::Not, float)),
        (F32, Expr::Unary(UnaryOp::Exp, float)),
        (F32, Expr::Binary(BinaryOp::Add, [float, int])),
        (F32, Expr::Binary(BinaryOp::Rem, [float, float])),
        (F32, Expr::Binary(BinaryOp::Pow, [float, float])),
        (I64, Expr::Binary(BinaryOp::Div, [int, int])),
        (Bool, Expr::Compare(CompareOp::Lt, [float, int])),
        (F32, Expr::Compare(CompareOp::Lt, [float, float])),
        (F32, Expr::Call(MathFunction::Pow, [float][..].into())),
        (I64, Expr::Call(MathFunction::Exp, [int][..].into())),
        (I64, Expr::MulAdd([int; 3])),
        (F32, Expr::Select([int, float, float])),
        (I32, Expr::Convert(float)),
        (I64, Expr::Bitcast(float)),
        (I64, Expr::Shift(Shift::Left, int, 64)),
        (F32, Expr::Decode(DType::BF16, float)),
        (I32, Expr::Encode(DType::F32, float)),
        (F32, Expr::Running(float)),
    ] {
        assert_panics("it cannot give", || kernel([set(2, class, expr)]).verify("planting"));
    }
    assert_panics("stores I64 where F32", || kernel([store(at(2, 0), 1, None)]).verify("planting"));
    let adds_bits = [set(2, I32, Expr::Const(0)), store(at(3, 0), 2, Some(ReduceOp::Sum))];
    assert_panics("cannot combine bf16", || kernel(adds_bits).verify("planting"));
}

#[test]
fn data_reaches_an_offset_only_through_a_check() {
    let check = set(2, I64, Expr::Checked { index: Reg(1), bound: 4.into(), site: 0 });
    kernel([check.clone(), store(at(2, data(2)), 0, None), Action::Prefetch(at(2, data(1)))])
        .verify("planting");
    let unchecked = kernel([check.clone(), store(at(2, data(1)), 0, None)]);
    assert_panics("r1 is no checked index", || unchecked.verify("planting"));

    let by_way_of_scratch = |value| {
        let slot = Access { memory: Memory::Scratch(0), offset: Index::var(I) };
        let mut both = kernel([check.clone(), store(slot.clone(), value, None)]);
        both.body
            .extend(kernel([set(3, I64, Expr::Load(slot)), store(at(2, data(3)), 0, None)]).body);
        both.verify("planting");
    };
    by_way_of_scratch(2);
    assert_panics("r3 is no checked index", || by_way_of_scratch(1));

    assert_refused("gather", CPU, "no check site 0", |plan| plan.sites.clear());
    let loosen = |kernel: &mut Kernel| {
        for action in &mut last_loop(&mut kernel.body).body {
            if let Action::Let(_, Def { expr: Expr::Checked { bound, .. }, .. }) = action {
                *bound = 101.into();
            }
        }
    };
    assert_refused("gather", CPU, "outside 0..1600", in_kernel(loosen));
}

#[test]
fn offsets_stay_within_their_memories() {
    for (name, processor) in
        [("views", CPU), ("tasks", CPU), ("tasks", GPU), ("dynamic-sizes", CPU)]
    {
        for shift in [-1, 1] {
            assert_refused(name, processor, "outside 0..", in_store(|offset| offset + shift));
        }
    }
    let shorten = |kernel: &mut Kernel| kernel.scratch[0].1 = &kernel.scratch[0].1 - 1;
    assert_refused("softmax", CPU, "outside 0..", in_kernel(shorten));
    assert_refused("update-in-place", CPU, "outside 0..128", |plan| {
        plan.overwritten[0].view.offset = 121.into()
    });
    assert_refused("opaque-call", CPU, "outside 0..32", |plan| {
        let Some(Step::Call(call)) = plan.steps.last_mut() else { panic!("no call") };
        call.operands[0].view.offset = 1.into();
    });
    // The rows in reverse are within the buffer, but not within the tile that exists.
    let reverse = |offset: &Index| Index::from(4 * 256 * 256 - 1) - offset;
    assert_refused("tiled-group", CPU, "outside 0..256", in_store(reverse));
}

#[test]
fn a_run_is_verified_at_its_own_sizes() {
    let mut plan = plan("shared-kernel", CPU);
    launch(&mut plan).sizes[0] = Index::var(Var::Size(Symbol(0))).at_least(3);
    plan.verify("planting");
    plan.check_sizes(&[3, 2]).unwrap();
    let payload = catch_unwind(AssertUnwindSafe(|| plan.check_sizes(&[2, 2]))).unwrap_err();
    assert!(payload.downcast_ref::<String>().unwrap().contains("outside 0..2"));
}

#[test]
fn tasks_do_not_collide() {
    let words = "] of task";
    assert_refused(
        "softmax",
        GPU,
        words,
        in_store(|offset| offset.replace(Var::Loop(0), &0.into())),
    );
    // Each row but the first starts one element too soon.
    assert_refused("softmax", GPU, words, in_store(|offset| offset - Index::var(Var::Loop(0))));
    assert_refused(
        "partial-sums",
        CPU,
        words,
        in_store(|offset| offset.replace(Var::Task, &0.into())),
    );
    assert_refused("scatter", GPU, words, |plan| {
        let plain = |kernel: Kernel| Kernel { contended: Vec::new(), ..kernel };
        plan.kernels = plan.kernels.drain(..).map(plain).collect();
    });
}

#[test]
fn a_reused_buffer_is_not_read_again() {
    assert_refused("tasks", CPU, "] of task", in_store(|offset| Index::from(999_999) - offset));
    let load_late = |kernel: &mut Kernel| {
        let body = &mut last_loop(&mut kernel.body).body;
        let load = Expr::Load(body[0].access().unwrap().clone());
        body.extend([set(9, F32, load), body[body.len() - 1].clone()]);
    };
    assert_refused("tasks", CPU, "] of task", in_kernel(load_late));
    assert_refused("tasks", CPU, "as overwriting", in_kernel(|kernel| kernel.overwriting.clear()));
    assert_refused("tasks", CPU, "cannot take the memory", |plan| {
        plan.results.push((0, plan.results[0].1.clone()))
    });
    assert_refused("narrow-floats", CPU, "cannot take the memory", |plan| {
        launch(plan).reuses.push(Reuse { new: 1, old: vec![0] });
    });
}

#[test]
fn a_launch_fits_its_kernel() {
    assert_refused("chain", CPU, "do not fit its kernel", |plan| launch(plan).buffers.truncate(2));
    assert_refused("chain", CPU, "do not fit its kernel", |plan| launch(plan).buffers.fill(0));
    assert_refused("chain", CPU, "do not fit its kernel", |plan| {
        plan.buffers[0].dtype = DType::I32
    });
    assert_refused("chain", CPU, "not listed as overwritten", |plan| {
        launch(plan).buffers.reverse()
    });
    assert_refused("update-in-place", CPU, "not listed as overwritten", |plan| {
        plan.overwritten.clear()
    });
    assert_refused("dynamic-sizes", CPU, "s1 is not in scope", |plan| {
        launch(plan).sizes.truncate(1)
    });
}

#[test]
fn a_rewritten_kernel_is_held_to_its_launch() {
    let plan = plan("chain", CPU);
    let mut rewritten = plan.kernels[0].clone();
    let vector_loop = last_loop(&mut rewritten.body);
    vector_loop.end = &vector_loop.end + 1;
    assert_panics("outside 0..32", || {
        plan.verify_rewrite("planting", &plan.kernels[0], &rewritten)
    });
}

#[test]
fn a_matmul_fits_its_buffers() {
    let plants: [Plant<Matmul>; 7] = [
        (|own| own.operands[0].offset = 33.into(), "outside 0..384"),
        (|own| own.operands[1].axes[1][0].1 = (-16).into(), "reaches -48..="),
        (|own| own.k = 17.into(), "the operand in buffer 0 does not fit"),
        (|own| own.operands[0].batch_strides.push(0.into()), "does not fit"),
        (|own| own.operands[0].buffer = own.out, "both an operand and the result"),
        (|own| own.n = 5.into(), "the result does not fit"),
        (|own| own.out = 1, "the result does not fit"),
    ];
    for (plant, words) in plants {
        assert_refused("matmul-operands", CPU, words, |plan| plant(matmul(plan)));
    }
}

#[test]
fn an_epilogue_is_verified_as_a_kernel() {
    assert_refused("tiled-group", GPU, "epilogue writes an operand", |plan| {
        matmul(plan).operands[0].buffer = 4;
    });
    let plants: [Plant<Store>; 6] = [
        (|own| own.access.offset = Index::var(Var::Loop(1)), "] of task"),
        (|own| own.access.offset = &own.access.offset + 1, "outside 0..96"),
        (|own| own.access.offset = Index::var(Var::Loop(2)), "] of task"),
        (|own| own.access.offset = Index::var(Var::Loop(3)), "i3 is not in scope"),
        (|own| own.access.memory = Memory::Buffer(0), "writes input 0"),
        (|own| own.value = Reg(99), "used before it is set"),
    ];
    for (plant, words) in plants {
        assert_refused("epilogue", GPU, words, |plan| {
            let actions = &mut matmul(plan).epilogue.as_mut().unwrap().actions;
            let Some(Action::Store(store)) = actions.last_mut() else { panic!("no store") };
            plant(store);
        });
    }
}
