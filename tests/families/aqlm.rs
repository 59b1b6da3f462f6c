//! AQLM, against its formula in plain Rust.

use cranegrad::aqlm::{Linear, Route, dequantize, linear};
use cranegrad::{
    Backend, DType, ErrorKind, Report, Result, Tensor, grad, hessian, jit, jvp, tree, vmap,
};

use crate::support::{Way, assert_close, assert_every_way, assert_fails, values, vector, wave};

/// The sizes of a weight.
#[derive(Clone, Copy)]
struct Scheme {
    books: usize,
    bits: u32,
    /// The number of blocks down and across.
    grid: [usize; 2],
    block: [usize; 2],
}

/// Its 18 codes an output do not fill their second batch.
const TWO_BY_EIGHT: Scheme = Scheme { books: 2, bits: 8, grid: [5, 9], block: [1, 8] };

impl Scheme {
    fn size(self, dim: usize) -> usize {
        self.grid[dim] * self.block[dim]
    }

    /// They span their whole dtype, however few the bits.
    fn codes(self) -> Tensor {
        let spread = wave(&[self.grid[0], self.grid[1], self.books]).mul(1e6).unwrap();
        spread.to(if self.bits <= 8 { DType::I8 } else { DType::I16 }).unwrap()
    }

    /// The input, the codebooks, the scales and the bias. They are eighths, so that sums are exact.
    fn floats(self, rows: usize) -> Vec<Tensor> {
        let codebooks = [self.books, 1 << self.bits, self.block[0], self.block[1]];
        let shapes: [&[usize]; 4] =
            [&[rows, self.size(1)], &codebooks, &[self.grid[0], 1, 1, 1], &[self.size(0)]];
        shapes.map(|shape| wave(shape).mul(8)?.round()?.div(8)).map(Result::unwrap).into()
    }

    /// The output, and then the gradients of its sum, with each element weighed by [`weights`].
    fn expected(self, rows: usize) -> Vec<f64> {
        let floats: Vec<_> = self.floats(rows).iter().map(values).collect();
        let mut grads: Vec<_> = floats.iter().map(|x| vec![0.0; x.len()]).collect();
        let (codes, [height, width]) = (values(&self.codes()), self.block);
        let mut output = Vec::new();
        for (n, weight) in weights(rows * self.size(0)).into_iter().enumerate() {
            let (row, out) = (n / self.size(0), n % self.size(0));
            let (mut sum, scale) = (floats[3][out], floats[2][out / height]);
            for (at, book) in (0..self.size(1)).flat_map(|at| (0..self.books).map(move |k| (at, k)))
            {
                let code = codes[(out / height * self.grid[1] + at / width) * self.books + book];
                let entry = (book << self.bits) + (code as i64).rem_euclid(1 << self.bits) as usize;
                let (x, w) =
                    (row * self.size(1) + at, (entry * height + out % height) * width + at % width);
                sum += floats[0][x] * floats[1][w] * scale;
                grads[0][x] += weight * floats[1][w] * scale;
                grads[1][w] += weight * floats[0][x] * scale;
                grads[2][out / height] += weight * floats[0][x] * floats[1][w];
            }
            grads[3][out] += weight;
            output.push(weight * sum);
        }
        [output, grads.concat()].concat()
    }

    fn layer(self, floats: &[Tensor]) -> Result<Linear> {
        Linear::new(&self.codes(), &floats[1], &floats[2], Some(&floats[3]))
    }
}

fn weights(count: usize) -> Vec<f64> {
    (0..count).map(|n| (n % 3) as f64 - 0.5).collect()
}

fn weighed(y: Tensor) -> Result<Tensor> {
    y.mul(Tensor::from_vec(weights(y.numel().get() as usize), y.shape())?.to(y.dtype())?)
}

fn apply(codes: &Tensor, x: &[Tensor], route: Route) -> Result<Tensor> {
    linear(&x[0], codes, &x[1], &x[2], Some(&x[3]), route)
}

fn report(scheme: Scheme, rows: usize, route: Route) -> Result<Report> {
    let codes = scheme.codes();
    jit(|x: &Vec<Tensor>| apply(&codes, x, route)).inspect(&scheme.floats(rows))
}

#[test]
fn every_route_gives_the_formula_and_its_gradients() {
    let blocks = Scheme { books: 3, bits: 3, grid: [2, 3], block: [3, 2] };
    let wide = Scheme { books: 1, bits: 9, grid: [3, 4], block: [1, 2] };
    for scheme in [TWO_BY_EIGHT, blocks, wide] {
        let (codes, floats, want) = (scheme.codes(), scheme.floats(2), scheme.expected(2));
        for route in [Route::Gemv, Route::Gemm] {
            assert_every_way(&|x| weighed(apply(&codes, x, route)?), &floats, &want);
        }
        assert_every_way(&|x| weighed(scheme.layer(x)?.forward(&x[0])?), &floats, &want);
        let dense = |x: &[Tensor]| x[0].linear(&dequantize(&codes, &x[1], &x[2])?, Some(&x[3]));
        assert_close(&Way::Jit.run(&|x| weighed(dense(x)?), &floats).unwrap(), &want, 1e-6);
    }
}

#[test]
fn any_size_may_be_empty() -> Result<()> {
    let cases = [
        (TWO_BY_EIGHT, 0),
        (Scheme { books: 0, ..TWO_BY_EIGHT }, 1),
        (Scheme { grid: [0, 2], ..TWO_BY_EIGHT }, 1),
        (Scheme { grid: [2, 0], ..TWO_BY_EIGHT }, 1),
        (Scheme { block: [0, 2], ..TWO_BY_EIGHT }, 1),
        (Scheme { block: [1, 0], ..TWO_BY_EIGHT }, 1),
    ];
    for (scheme, rows) in cases {
        let (codes, floats, want) = (scheme.codes(), scheme.floats(rows), scheme.expected(rows));
        for route in [Route::Gemv, Route::Gemm] {
            assert_close(
                &Way::Jit.run(&|x| weighed(apply(&codes, x, route)?), &floats)?,
                &want,
                0.0,
            );
        }
        let by_layer = Way::Tape.run(&|x| weighed(scheme.layer(x)?.forward(&x[0])?), &floats)?;
        assert_close(&by_layer, &want, 0.0);
    }
    Ok(())
}

#[test]
fn the_tables_agree_with_the_traceable_route_on_any_number_of_threads() -> Result<()> {
    // Several parts of several strips, the last of which ends within a batch.
    let scheme = Scheme { books: 3, bits: 8, grid: [1001, 135], block: [1, 3] };
    let (codes, mut floats) = (scheme.codes(), scheme.floats(2));
    floats[0] = wave(&[2, scheme.size(1)]);
    let layer = scheme.layer(&floats)?;
    let both = |x: &Vec<Tensor>| Ok([apply(&codes, x, Route::Gemv)?, layer.forward(&x[0])?]);
    assert_eq!(jit(both).inspect(&floats)?.opaque_calls, ["aqlm_kernel"; 2]);
    let on = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| jit(both).call(&floats))
    };
    let alone = on(1)?;
    assert_eq!(values(&alone[0]), values(&alone[1]));
    assert_eq!(values(&alone), values(&on(3)?));
    assert_close(&jit(both).strict().call(&floats)?, &values(&alone), 2e-5);
    Ok(())
}

#[test]
fn narrow_floats_are_rounded_once() -> Result<()> {
    let scheme = Scheme { grid: [3, 64], ..TWO_BY_EIGHT };
    let (codes, want) = (scheme.codes(), vector(&scheme.expected(2)).to(DType::BF16)?);
    let floats = tree::map(&scheme.floats(2), |x| x.to(DType::BF16))?;
    for route in [Route::Gemv, Route::Gemm] {
        let (output, grads) = Way::Jit.run(&|x| weighed(apply(&codes, x, route)?), &floats)?;
        assert_eq!(output.dtype(), DType::BF16);
        assert_close(&output, &values(&want)[..6], 1.0 / 128.0);
        assert_eq!(values(&grads), values(&want)[6..]);
    }
    Ok(())
}

#[test]
fn auto_changes_route_after_six_rows_and_compiles_once_for_each() -> Result<()> {
    let layer = TWO_BY_EIGHT.layer(&TWO_BY_EIGHT.floats(1))?;
    let forward = jit(|x: &Tensor| layer.forward(x));
    for rows in 0..10 {
        let input = TWO_BY_EIGHT.floats(rows)[0].dynamic(0)?;
        let want = &TWO_BY_EIGHT.expected(rows)[..rows * 5];
        assert_close(&weighed(forward.call(&input)?)?, want, 0.0);
    }
    assert_eq!(forward.compiles(), 2);
    for (rows, products) in [(6, 0), (7, 1)] {
        let report = report(TWO_BY_EIGHT, rows, Route::Auto)?;
        assert_eq!((report.matmuls, report.opaque_calls.len()), (products, 1 - products));
    }
    Ok(())
}

#[test]
fn gemv_never_stores_the_weight_and_gemm_does_not_save_it() -> Result<()> {
    let large = Scheme { grid: [256, 32], ..TWO_BY_EIGHT };
    let weight_bytes = 4 * large.size(0) * large.size(1);
    let blocks = Scheme { grid: [128, 64], block: [2, 4], ..large };
    for scheme in [large, Scheme { books: 1, bits: 10, ..large }, blocks] {
        for rows in [1, 3] {
            let floats = scheme.floats(rows);
            let layer = scheme.layer(&floats)?;
            let by_layer = jit(|x: &Tensor| layer.forward(x)).inspect(&floats[0])?;
            for report in [report(scheme, rows, Route::Gemv)?, by_layer] {
                assert!(report.planned_bytes < weight_bytes / 4, "{report}");
            }
        }
    }
    let codes = large.codes();
    let gemm = jit(|x: &Vec<Tensor>| apply(&codes, x, Route::Gemm));
    let (forward, _) = gemm.inspect_vjp(&large.floats(8))?;
    assert!(!forward.saved.is_empty());
    for saved in &forward.saved {
        let sizes =
            saved.split(['[', ']', ',']).filter_map(|size| size.trim().parse::<usize>().ok());
        assert!(4 * sizes.product::<usize>() < weight_bytes, "{saved}");
    }
    Ok(())
}

#[test]
fn only_the_gradients_that_are_asked_for_are_computed() -> Result<()> {
    let (codes, floats) = (TWO_BY_EIGHT.codes(), TWO_BY_EIGHT.floats(2));
    for (trained, products) in [(0, 1), (1, 1), (2, 0), (3, 0)] {
        let args: Vec<_> = floats.iter().zip(0..).map(|(x, n)| x.frozen(n != trained)).collect();
        let step = jit(|x: &Vec<Tensor>| grad(x, |x| apply(&codes, x, Route::Gemv)?.sum_all()));
        assert_eq!(step.inspect(&args)?.matmuls, products);
    }
    Ok(())
}

#[test]
fn the_output_is_written_in_place_with_no_clone() -> Result<()> {
    let (codes, mut floats) = (TWO_BY_EIGHT.codes(), TWO_BY_EIGHT.floats(6));
    floats[0] = floats[0].reshape([2, 3, -1])?;
    let want: Vec<_> = TWO_BY_EIGHT.expected(6).iter().map(|x| 3.0 * x).collect();
    for route in [Route::Gemv, Route::Gemm] {
        let tripled = |x: &[Tensor]| {
            let output = apply(&codes, x, route)?;
            output.mul_(3)?;
            weighed(output)
        };
        assert_every_way(&tripled, &floats, &want);
        let step = jit(|x: &Vec<Tensor>| grad(x, |x| tripled(x)?.sum_all()));
        assert_eq!(step.inspect(&floats)?.insertions, [""; 0]);
    }
    Ok(())
}

#[test]
fn a_layer_keeps_its_packing_to_itself() -> Result<()> {
    // With one batch for each output, the packed order is the given one.
    for scheme in [TWO_BY_EIGHT, Scheme { grid: [5, 8], ..TWO_BY_EIGHT }] {
        let (codes, floats) = (scheme.codes(), scheme.floats(1));
        let layer = Linear::new(&codes, &floats[1], &floats[2], Some(&floats[3]))?;
        let output = values(&layer.forward(&floats[0])?);
        assert_eq!(values(&codes), values(&scheme.codes()));
        assert_eq!(values(&codes), values(&layer.codes()?));
        codes.fill_(0)?;
        layer.codes()?.fill_(0)?;
        assert_eq!(values(&layer.forward(&floats[0])?), output);

        let cropped = |x: &Tensor| if x.rank() == 2 { x.narrow(1, 0, 8) } else { Ok(x.clone()) };
        let broken = tree::map(&layer, cropped)?;
        assert_fails(broken.forward(&floats[0]), ErrorKind::Shape, "the packed codes must have");
    }
    Ok(())
}

#[test]
fn it_nests_with_the_transforms() -> Result<()> {
    let scheme = Scheme { grid: [3, 2], block: [1, 2], ..TWO_BY_EIGHT };
    let (codes, floats) = (scheme.codes(), scheme.floats(2));
    let transforms = |function: &dyn Fn(&[Tensor]) -> Result<Tensor>| {
        let of_input = |x: &Tensor| function(&[std::slice::from_ref(x), &floats[1..]].concat());
        Ok(vec![
            vmap(&floats[0], of_input)?,
            jvp(&floats, &floats, |x| function(x))?.1,
            hessian(&floats[0], |x| of_input(x)?.square()?.sum_all())?,
        ])
    };
    let dense = |x: &[Tensor]| x[0].linear(&dequantize(&codes, &x[1], &x[2])?, Some(&x[3]));
    let want = values(&jit(|()| transforms(&dense)).backend(Backend::Interpreter).call(())?);
    assert_close(&jit(|()| transforms(&|x| apply(&codes, x, Route::Auto))).call(())?, &want, 1e-6);
    Ok(())
}

#[test]
fn operands_that_do_not_fit_are_typed_errors() -> Result<()> {
    use ErrorKind::{Argument, DType as Kind, Shape};
    let all = [TWO_BY_EIGHT.floats(1), vec![TWO_BY_EIGHT.codes()]].concat();
    let zeros = |shape: &[usize], dtype| Tensor::zeros(shape, dtype).unwrap();
    for (at, operand, kind, words) in [
        (0, wave(&[1, 64]), Shape, "aqlm_linear(f32[1, 64], i8[5, 9, 2], "),
        (0, zeros(&[], DType::F32), Shape, "the input must have the shape [72]"),
        (0, zeros(&[72], DType::F16), Kind, "the input must be f32"),
        (1, wave(&[2, 256, 8]), Shape, "[K, 2^b, go, gi]"),
        (1, wave(&[1, 256, 1, 8]), Shape, "one code for each codebook"),
        (1, wave(&[2, 255, 1, 8]), Shape, "a power of two"),
        (1, wave(&[2, 1, 1, 8]), Shape, "a power of two"),
        (1, zeros(&[2, 1 << 17, 1, 8], DType::F32), Shape, "a power of two"),
        (1, wave(&[2, 512, 1, 8]), Kind, "codes for 512 entries must be i16"),
        (1, zeros(&[2, 256, 1, 8], DType::I32), Kind, "must be floats"),
        (2, wave(&[5]), Shape, "the scales must have the shape [5, 1, 1, 1]"),
        (2, zeros(&[5, 1, 1, 1], DType::F64), Kind, "the scales must be f32"),
        (3, wave(&[1]), Shape, "the bias must have the shape [5]"),
        (3, zeros(&[5], DType::F64), Kind, "the bias must be f32"),
        (4, zeros(&[5, 18], DType::I8), Shape, "[out/go, in/gi, K]"),
        (4, zeros(&[5, 9, 2], DType::I16), Kind, "must be i8"),
    ] {
        let mut x = all.clone();
        x[at] = operand;
        assert_fails(apply(&x[4], &x, Route::Auto), kind, words);
        if at > 0 {
            assert_fails(Linear::new(&x[4], &x[1], &x[2], Some(&x[3])), kind, words);
        }
    }
    assert_fails(dequantize(&all[4], &all[1], &all[3]), Shape, "aqlm_dequantize(");
    assert_fails("fast".parse::<Route>(), Argument, "auto, gemv or gemm, not `fast`");
    Ok(())
}
