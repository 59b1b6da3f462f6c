//! Rewrites of elementwise work.

use crate::rule::rules;
use crate::{assert_caught, assert_sound};

#[test]
fn a_lost_nan_infinity_or_sign_is_caught() {
    assert_caught(
        [
            "float: not lt x y => le y x",
            "float: not le x y => lt y x",
            "float: add x 0 => x",
            "float: mul x 0 => 0",
            "float: sub x x => 0",
            "float: div x x => 1",
            "float: sub 0 x => neg x",
            "float: neg sub x y => sub y x",
            "float: max x y => max y x",
            "float: select lt x y x y => min x y",
            "float: select lt x 0 neg x x => abs x",
            "float: select lt 0 x x 0 => max x 0",
            "float: le sub x y 0 => le x y",
            "float: pow x 0.5 => sqrt x",
            "float: pow x y => exp mul y log x",
            "float: mul sqrt x sqrt x => x",
            "float: mul sqrt x sqrt y => sqrt mul x y",
            "float: add log x log y => log mul x y",
            "float: exp log x => x",
            "float: div mul x y y => x",
            "float: sub add x y y => x",
            "float: add mul x y mul x z => mul x add y z",
            "float: add mul sin x sin x mul cos x cos x => 1",
            "float: pow pow x y z => pow x mul y z",
            "float: mul x 0.5 => div add x 0 2",
        ]
        .map(rules),
    );
}

#[test]
fn a_new_or_lost_overflow_is_caught() {
    assert_caught(
        [
            "float: sigmoid x => div exp x add 1 exp x",
            "float: log exp x => x",
            "float: tanh x => div expm1 mul 2 x add expm1 mul 2 x 2",
            "float: mul exp x exp y => exp add x y",
            "float: abs x => sqrt mul x x",
            "float: sqrt mul x x => abs x",
            "f32: div x y => mul x div 1 y",
            "float: log sigmoid x => sub x log1p exp x",
            "float: add max x 0 log1p exp neg abs x => log1p exp x",
        ]
        .map(rules),
    );
}

#[test]
fn lost_digits_are_caught() {
    assert_caught(
        [
            "float: log1p x => log add 1 x",
            "f32: log1p x => select eq x 0 x log add 1 x",
            "f32: expm1 x => select eq x 0 x sub exp x 1",
            "f32: tanh x => select eq x 0 x sub mul 2 sigmoid mul 2 x 1",
            "f32: sigmoid x => add 0.5 mul 0.5 tanh mul 0.5 x",
            "f32: sigmoid neg x => sub 1 sigmoid x",
            "f32: cos x => sin add x 1.5707963267948966",
            "f32: exp x => add 1 expm1 x",
            "f32: log x => log1p sub x 1",
            "f32: erf x => tanh mul x add 1.1283792 mul 0.10278 mul x x",
            "f32: div x 3 => mul x 0.33333",
            "f32: round x => select lt 0 x floor add x 0.5 round x",
            "f32: rem x y => select lt 0 mul x y sub x mul y trunc div x y rem x y",
            "f32: max x y => mul 0.5 add add x y abs sub x y",
        ]
        .map(rules),
    );
}

#[test]
fn wrong_integer_algebra_is_caught() {
    assert_caught(
        [
            "int: quot x 2 => shr x 1",
            "int: rem x 4 => and x 3",
            "int: lt sub x y 0 => lt x y",
            "int: lt neg x neg y => lt y x",
            "int: quot mul x c c => x",
            "int: quot x x => 1",
            "int: shr shl x y y => x",
            "int: shl shl x y z => shl x add y z",
            "int: neg max x y => min neg x neg y",
            "int: max abs x 0 => abs x",
            "int: quot quot x y z => quot x mul y z",
            "int: sub sub x y z => sub x sub y z",
            "bool: not and x y => and not x not y",
            "int: mul quot x y y => x",
            "int: quot add x x 2 => x",
            "int: lt x add x 1 => eq x x",
            "int: and x or x y => y",
        ]
        .map(rules),
    );
}

#[test]
fn a_faulty_rule_does_not_hide_among_sound_ones_that_fire_more() {
    assert_caught(
        [
            "any: sub x y => add x neg y; any: mul x y => mul y x; float: floor neg x => neg floor x",
            "any: add x y => add y x; any: neg neg x => x; float: sqrt exp x => exp mul x 0.5",
        ]
        .map(rules),
    );
}

#[test]
fn exact_algebra_passes() {
    assert_sound(
        [
            "any: sub x y => add x neg y",
            "any: mul x y => mul y x; any: add x y => add y x",
            "any: mul x 2 => add x x; any: neg neg x => x; float: abs neg x => abs x",
            "int: not lt x y => le y x; int: mul x 0 => 0; int: add mul x y mul x z => mul x add y z",
            "any: select not z x y => select z y x; float: floor neg x => neg ceil x",
        ]
        .map(rules),
    );
}

#[test]
fn algebra_that_only_moves_rounding_passes() {
    assert_sound(
        [
            "float: div x c => mul x div 1 c",
            "float: add add x y z => add x add y z",
            "float: mul mul x y z => mul x mul y z",
            "float: div div x y z => div x mul y z",
            "float: sigmoid x => div 1 add 1 exp neg x",
            "float: pow x 2 => mul x x; float: pow x 3 => mul x mul x x; float: pow x -1 => div 1 x",
            "float: exp x => mul exp mul x 0.5 exp mul x 0.5",
            "float: log add 1 x => add 0 log1p x; float: log add x 1 => add 0 log1p x",
            "float: exp neg x => div 1 exp x",
        ]
        .map(rules),
    );
}
