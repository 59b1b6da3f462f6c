//! A row times a narrow weight, reading a tensor, and the memory of attention.

#[path = "families/race.rs"]
#[allow(dead_code, reason = "the families use the rest")]
mod race;

use cranegrad::quantized::{Bits, Linear};
use cranegrad::{AttentionOptions, DType, Generator, Tensor, counters, eval, grad, jit};
use race::{Fallible, race, timed};

fn main() -> Fallible<()> {
    let random = Generator::new(0)?;
    let operands = |dtype| {
        Ok::<_, cranegrad::Error>([
            random.normal([1, 4096], dtype)?,
            random.normal([4096, 4096], dtype)?,
        ])
    };
    let (narrow, wide) = (operands(DType::BF16)?, operands(DType::F32)?);
    for (name, is_turned) in [("linear", true), ("matmul", false)] {
        let product =
            jit(|[x, w]: &[Tensor; 2]| if is_turned { x.linear(w, None) } else { x.matmul(w) });
        let [bf16, f32] = race(timed(|| product.call(&narrow)), timed(|| product.call(&wide)))?;
        println!(
            "one row by 4096 by 4096, {name}: bf16 {bf16:.2} ms, f32 {f32:.2} ms, ratio {:.2}",
            f32 / bf16
        );
    }

    let dense = jit(|[x, w]: &[Tensor; 2]| x.linear(w, None));
    let quantized = jit(|(x, layer): (&Tensor, &Linear)| layer.forward(x));
    for (name, bits) in [("int8", Bits::Eight), ("int4", Bits::Four)] {
        let layer = Linear::quantize(&wide[1], None, bits, 128)?;
        let [own, f32] =
            race(timed(|| quantized.call((&wide[0], &layer))), timed(|| dense.call(&wide)))?;
        println!(
            "one row by 4096 by 4096: {name} {own:.2} ms, f32 {f32:.2} ms, ratio {:.2}",
            f32 / own
        );
    }

    let elements = wide[1].to_vec::<f32>()?;
    let copy = || Ok::<_, cranegrad::Error>(std::hint::black_box(elements.clone()).len());
    let [read, copied] = race(timed(|| wide[1].to_vec::<f32>().map(|own| own.len())), timed(copy))?;
    println!(
        "4096 by 4096: to_vec {read:.2} ms, Vec::clone {copied:.2} ms, ratio {:.2}",
        copied / read
    );

    let step = jit(|all: &[Tensor; 3]| {
        let causal = AttentionOptions::default().is_causal(true);
        grad(all, |[q, k, v]| {
            q.scaled_dot_product_attention_with(k, v, causal)?.square()?.sum_all()
        })
    });
    for len in [512, 5120] {
        let draw = || random.normal([1, 4, len, 64], DType::F32);
        let all = [draw()?, draw()?, draw()?];
        eval(&all)?;
        let before = counters();
        step.call(&all)?;
        let megabytes = (counters() - before).allocated_bytes as f64 / 1e6;
        println!("causal attention and its gradients, 4 heads of {len} by 64: {megabytes:.1} MB");
    }
    Ok(())
}
