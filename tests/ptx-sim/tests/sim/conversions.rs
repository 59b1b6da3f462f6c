//! Conversions and comparisons over many values, against the host's and the `half` crate's.

use half::{bf16, f16};

use crate::support::{device, noise, run_on};

/// Replaces each of `words`, which `code` finds in `%r`, by what it leaves there.
fn map(code: &str, words: &[u32]) -> Vec<u32> {
    let body = format!(
        "mov.u32 %r1, %ctaid.x; mad.wide.u32 %mine, %r1, 1024, %mine;
        ld.global.b32 %r, [%mine]; {code}; st.global.b32 [%mine], %r;"
    );
    run_on(&mut device(), &body, [words.len() as u32 / 256, 256], words).unwrap()
}

fn check(code: &str, words: &[u32], expected: impl Fn(u32) -> u32) {
    for (&word, found) in words.iter().zip(map(code, words)) {
        assert_eq!(found, expected(word), "{code} of {word:#x}");
    }
}

fn canonical(value: f32) -> u32 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits() }
}

#[test]
fn every_16_bit_float_widens_exactly() {
    let all: Vec<u32> = (0..1 << 16).collect();
    check("cvt.f32.f16 %r, %r", &all, |x| canonical(f16::from_bits(x as u16).to_f32()));
    check("cvt.u16.u32 %h, %r; cvt.f32.bf16 %r, %h", &all, |x| canonical(f32::from_bits(x << 16)));
}

#[test]
fn narrowing_rounds_to_nearest_even() {
    // With the low bits cleared, many are ties.
    let words: Vec<u32> = noise(1 << 14).into_iter().flat_map(|x| [x, x & !0xfff]).collect();
    let narrow = |to: fn(f32) -> u16| {
        move |x| if f32::from_bits(x).is_nan() { 0x7fff } else { to(f32::from_bits(x)).into() }
    };
    check("cvt.rn.f16.f32 %r, %r", &words, narrow(|x| f16::from_f32(x).to_bits()));
    let code = "cvt.rn.bf16.f32 %h, %r; cvt.u32.u16 %r, %h";
    check(code, &words, narrow(|x| bf16::from_f32(x).to_bits()));
}

#[test]
fn directed_roundings_give_the_neighbour_on_their_side() {
    let words = noise(1 << 12);
    let below = |x: i32| match x as f32 {
        near if f64::from(near) > f64::from(x) => near.next_down(),
        near => near,
    };
    let words: Vec<u32> = words.iter().map(|&x| (x as i32 >> (x % 12)) as u32).collect();
    check("cvt.rn.f32.s32 %r, %r", &words, |x| (x as i32 as f32).to_bits());
    check("cvt.rm.f32.s32 %r, %r", &words, |x| below(x as i32).to_bits());
    check("cvt.rp.f32.s32 %r, %r", &words, |x| (-below(-(x as i32))).to_bits());
    check("cvt.rz.f32.s32 %r, %r", &words, |x| {
        below((x as i32).abs()).copysign(x as i32 as f32).to_bits()
    });
}

#[test]
fn every_f16_narrows_to_the_nearest_8_bit_float() {
    let finite: Vec<u32> = (0..0x7c00).collect();
    for (name, fraction_bits, bias, codes) in [("e4m3x2", 3, 7, 0x7f), ("e5m2x2", 2, 15, 0x7c)] {
        let steps = 1 << fraction_bits;
        let value = |code: i32| match (code / steps, f64::from(code % steps) / f64::from(steps)) {
            (0, fraction) => fraction * 2f64.powi(1 - bias),
            (exponent, fraction) => (1.0 + fraction) * 2f64.powi(exponent - bias),
        };
        let values: Vec<f64> = (0..codes).map(value).collect();
        check(&format!("cvt.rn.satfinite.{name}.f16x2 %h, %r; cvt.u32.u16 %r, %h"), &finite, |x| {
            let x = f16::from_bits(x as u16).to_f64();
            let distance = |&code: &usize| ((values[code] - x).abs().to_bits(), code % 2);
            (0..values.len()).min_by_key(distance).unwrap() as u32
        });
    }
}

#[test]
fn float_comparisons_tell_four_outcomes_apart() {
    let operands = [-1.0, -0.0, 1.0, f32::NAN].map(f32::to_bits).repeat(64);
    // Whether each holds of less, equal, greater and unordered.
    let table = "eq 0100, ne 1010, lt 1000, le 1100, gt 0010, ge 0110, num 1110, \
        equ 0101, neu 1011, ltu 1001, leu 1101, gtu 0011, geu 0111, nan 0001";
    for (name, expected) in table.split(", ").filter_map(|entry| entry.split_once(' ')) {
        let single = format!("setp.{name}.f32 %p, %r, 0.0");
        let double = format!("cvt.f64.f32 %d, %r; setp.{name}.f64 %p, %d, 0.0");
        for code in [single, double] {
            let found = map(&format!("{code}; selp.b32 %r, 1, 0, %p"), &operands);
            assert_eq!(
                found[..4].iter().map(u32::to_string).collect::<String>(),
                expected,
                "{code}"
            );
        }
    }
}
