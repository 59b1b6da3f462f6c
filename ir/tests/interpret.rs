//! The interpreter against values worked out by hand.

mod common;

use common::{array, graph};
use cranegrad_ir::DType::{self, *};
use cranegrad_ir::{InterpretError, Literal, Scalar, interpret, interpret_with_sizes};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// Asserts the elements of `%y: {inst}`, where the inputs are `%0`, `%1` and so on.
#[track_caller]
fn assert_gives(inputs: &[Literal], inst: &str, expected: &[f64]) {
    let param = |(n, x): (usize, &Literal)| format!("%{n}: {}{:?}", x.dtype(), x.dims());
    let params: Vec<_> = inputs.iter().enumerate().map(param).collect();
    let graph = graph(&format!("({}) {{ %y: {inst} return %y }}", params.join(", ")));
    let y = &interpret(&graph, inputs).unwrap()[0];
    let found: Vec<_> = y.elements().iter().map(|element| element.to_f64()).collect();
    assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{inst}");
}

fn vector(dtype: DType, elements: &[f64]) -> Literal {
    array(dtype, &[elements.len()], elements)
}

fn matrix() -> Literal {
    array(F32, &[2, 3], &[1., 2., 3., 4., 5., 6.])
}

#[test]
fn views_and_reductions() {
    for (inst, expected) in [
        ("i64[3] = iota", &[0., 1., 2.][..]),
        ("i64[] = size div(7, 2)", &[3.]),
        ("f32[3, 2] = reshape %0", &[1., 2., 3., 4., 5., 6.]),
        ("f32[3, 2] = permute %0 dims=[1, 0]", &[1., 4., 2., 5., 3., 6.]),
        ("f32[2, 2] = slice %0 dim=1 start=0 step=2", &[1., 3., 4., 6.]),
        ("f32[0, 3] = slice %0 dim=0 start=2 step=1", &[]),
        ("f32[2, 3] = flip %0 dim=1", &[3., 2., 1., 6., 5., 4.]),
        ("f32[2, 3] = cumsum %0 dim=1", &[1., 3., 6., 4., 9., 15.]),
        ("f32[1, 3] = reduce.sum %0 dims=[0]", &[5., 7., 9.]),
        ("f32[2, 1] = reduce.max %0 dims=[1]", &[3., 6.]),
        ("f32[1, 1] = reduce.min %0 dims=[0, 1]", &[1.]),
    ] {
        assert_gives(&[matrix()], inst, expected);
    }
    let cube = array(I32, &[2, 1, 2], &[1., 2., 3., 4.]);
    assert_gives(&[cube], "i32[2, 2, 1] = permute %0 dims=[2, 0, 1]", &[1., 3., 2., 4.]);
}

#[test]
fn joins_products_and_indexing() {
    let (column, index) = (array(F32, &[2, 1], &[7., 8.]), array(I64, &[2, 2], &[2., 2., 0., 1.]));
    let inputs = [matrix(), column, index, array(F32, &[2, 2], &[10., 20., 30., 40.])];
    for (inst, expected) in [
        ("f32[1, 2, 2] = broadcast %1", &[7., 7., 8., 8.][..]),
        ("f32[2, 4] = concat %1, %0 dim=1", &[7., 1., 2., 3., 8., 4., 5., 6.]),
        ("f32[2, 3] = matmul %3, %0", &[90., 120., 150., 190., 260., 330.]),
        ("f32[2, 2] = gather %0, %2 dim=1", &[3., 3., 4., 5.]),
        ("f32[2, 3] = scatter_add %0, %2, %3 dim=1", &[1., 2., 33., 34., 45., 6.]),
    ] {
        assert_gives(&inputs, inst, expected);
    }
}

#[test]
fn no_elements_reduce_to_the_identity() {
    for (dtype, lowest, highest) in
        [(F16, -INF, INF), (I8, -128., 127.), (U8, 0., 255.), (Bool, 0., 1.)]
    {
        let empty = [vector(dtype, &[])];
        assert_gives(&empty, &format!("{dtype}[1] = reduce.max %0 dims=[0]"), &[lowest]);
        assert_gives(&empty, &format!("{dtype}[1] = reduce.min %0 dims=[0]"), &[highest]);
    }
    let empty = [array(F32, &[1, 0], &[]), array(F32, &[0, 2], &[])];
    assert_gives(&empty, "f32[1, 2] = matmul %0, %1", &[0., 0.]);
}

#[test]
fn nan_infinities_and_signed_zeros() {
    let inputs = [vector(F32, &[NAN, 1., -0., 0.]), vector(F32, &[1., NAN, 0., -INF])];
    for (inst, expected) in [
        ("f32[4] = max %0, %1", &[NAN, NAN, -0., 0.][..]),
        ("f32[4] = min %0, %1", &[NAN, NAN, -0., -INF]),
        ("f32[4] = div %0, %1", &[NAN, NAN, NAN, -0.]),
        ("f32[4] = pow %0, %1", &[NAN, 1., 1., INF]),
        ("f32[4] = sqrt %0", &[NAN, 1., -0., 0.]),
        ("f32[4] = sigmoid %1", &[0.7310585975646973, NAN, 0.5, 0.]),
        ("bool[4] = eq %0, %1", &[0., 0., 1., 0.]),
        ("bool[4] = ne %0, %1", &[1., 1., 0., 1.]),
        ("bool[4] = lt %1, %0", &[0., 0., 0., 1.]),
        ("bool[4] = le %1, %0", &[0., 0., 1., 1.]),
        ("bool[4] = convert %0", &[1., 1., 0., 0.]),
        ("f32[1] = reduce.max %1 dims=[0]", &[NAN]),
    ] {
        assert_gives(&inputs, inst, expected);
    }
}

#[test]
fn the_maths_functions() {
    for (name, at_a_half) in [
        ("exp", 1.648721270700),
        ("expm1", 0.648721270700),
        ("log", -std::f64::consts::LN_2),
        ("log1p", 0.405465108108),
        ("sin", 0.479425538604),
        ("cos", 0.877582561890),
        ("tanh", 0.462117157260),
        ("erf", 0.520499877813),
    ] {
        let rounded = f64::from(at_a_half as f32);
        assert_gives(&[vector(F32, &[0.5])], &format!("f32[1] = {name} %0"), &[rounded]);
    }
}

#[test]
fn rounding_and_conversion() {
    let inputs = [vector(F32, &[-0.5, 2.5, 257., -1.5])];
    assert_gives(&inputs, "f32[4] = round %0", &[-0., 2., 257., -2.]);
    assert_gives(&inputs, "f32[4] = floor %0", &[-1., 2., 257., -2.]);
    assert_gives(&inputs, "f32[4] = ceil %0", &[-0., 3., 257., -1.]);
    assert_gives(&inputs, "f32[4] = trunc %0", &[-0., 2., 257., -1.]);
    assert_gives(&inputs, "u8[4] = convert %0", &[0., 2., 1., 255.]);
    assert_gives(&inputs, "bf16[4] = convert %0", &[-0.5, 2.5, 256., -1.5]);
    assert_gives(&[vector(F64, &[NAN, INF])], "i64[2] = convert %0", &[0., i64::MAX as f64]);
    // Rounding after each term would stay at 256.
    assert_gives(&[vector(BF16, &[256., 1., 1.])], "bf16[1] = reduce.sum %0 dims=[0]", &[258.]);
}

#[test]
fn integers_wrap() {
    let inputs = [vector(I8, &[-128., 100.]), vector(I8, &[-1., 6.]), vector(Bool, &[1., 0.])];
    for (inst, expected) in [
        ("neg %0", [-128., -100.]),
        ("abs %0", [-128., 100.]),
        ("not %0", [127., -101.]),
        ("add %0, %1", [127., 106.]),
        ("sub %1, %0", [127., -94.]),
        ("mul %0, %1", [-128., 88.]),
        ("and %0, %1", [-128., 4.]),
        ("or %0, %1", [-1., 102.]),
        ("xor %0, %1", [127., 98.]),
        ("select %2, %0, %1", [-128., 6.]),
    ] {
        assert_gives(&inputs, &format!("i8[2] = {inst}"), &expected);
    }
}

#[test]
fn an_index_out_of_range_names_its_origin() {
    let graph =
        graph("(%x: f32[2], %i: i64[1]) { %y: f32[1] = gather %x, %i dim=0 @embedding return %y }");
    for index in [-1, 2] {
        let outcome = interpret(&graph, &[vector(F32, &[1., 2.]), vector(I64, &[index as f64])]);
        assert_eq!(outcome, Err(InterpretError::Index { op: "embedding".into(), index, size: 2 }));
    }
}

#[test]
fn inputs_that_do_not_fit_are_refused() {
    let graph = graph("(%x: f32[s0]) { %y: f32[2] = slice %x dim=0 start=0 step=1 return %y }");
    let fault = |inputs: &[Literal]| interpret(&graph, inputs).unwrap_err().to_string();
    assert_eq!(fault(&[]), "0 inputs for 1 parameters");
    assert_eq!(fault(&[vector(F64, &[1., 2.])]), "f64[2] is no f32[s0]");
    assert_eq!(fault(&[vector(F32, &[1.])]), "the sizes [1] break the condition 2 <= s0");
    let negative = interpret_with_sizes(&graph, &[vector(F32, &[])], &[-1]).unwrap_err();
    assert_eq!(negative.to_string(), "the sizes [-1] include a negative one");
    assert!(Literal::new(F32, &[2], [Scalar::Int(1)]).is_err());
    assert!(Literal::new(F32, &[], [Scalar::Int(1); 2]).is_err());
}

#[test]
fn only_the_symbols_that_a_graph_mentions_need_a_value() {
    let size_of =
        |symbol| graph(&format!("(%x: f32[s2]) {{ %n: i64[] = size {symbol} return %n }}"));
    let inputs = [vector(F32, &[0.; 3])];
    assert_eq!(interpret(&size_of("s2"), &inputs), Ok(vec![array(I64, &[], &[3.])]));
    let unbound = interpret(&size_of("s1"), &inputs).unwrap_err();
    assert_eq!(unbound.to_string(), "no parameter gives the value of s1");
}

/// The answers are those of JAX's `threefry_2x32`.
#[test]
fn threefry_gives_the_known_answers() {
    let words =
        |bits: [u64; 3]| Literal::new(I64, &[3], bits.map(|x| Scalar::Int(x as i64))).unwrap();
    let keys = words([0, u64::MAX, 0x0370_7344_1319_8a2e]);
    let counters = words([0, u64::MAX, 0x85a3_08d3_243f_6a88]);
    let expected = words([0x99ba_4efe_6b20_0159, 0xbb00_2be7_1cb9_96fc, 0x483d_f7a0_c492_3a9c]);
    let graph = graph("(%0: i64[3], %1: i64[3]) { %y: i64[3] = threefry %0, %1 return %y }");
    assert_eq!(interpret(&graph, &[keys, counters]).unwrap(), [expected]);
}

/// The value is PyTorch's. A sum that rounded once would be 642.46796.
#[test]
fn each_update_of_a_scatter_rounds() {
    let x = 1.856_843_829_154_968_3;
    let inputs = [vector(F32, &[x]), vector(I64, &[0.0; 345]), vector(F32, &[x; 345])];
    assert_gives(&inputs, "f32[1] = scatter_add %0, %1, %2 dim=0", &[642.469_54_f32.into()]);
}
