//! Which pairs of accesses race, and what orders them.

use ptx_sim::{ErrorKind, Order};

use crate::support::{blame, device, failure, run_on};

const LOAD: &str = "ld.SPACE.u32 %r, [PLACE]";
const STORE: &str = "st.SPACE.u32 [PLACE], 1";
const ATOMIC: &str = "red.SPACE.add.u32 [PLACE], 1";
const WATCH: &str = "ld.volatile.SPACE.u32 %r, [PLACE]";
const FLAG: &str = "st.relaxed.gpu.SPACE.u32 [PLACE], 1";

/// Whether there is a race when each step is done by the thread that it names, or else by all.
/// The answer must be the same in both spaces and both orders.
#[track_caller]
fn races(steps: &[(Option<u32>, &str)]) -> bool {
    let steps = steps.iter().map(|(thread, step)| match thread {
        Some(thread) => format!("setp.eq.u32 %p, %t, {thread}; @%p {step};\n"),
        None => format!("{step};\n"),
    });
    let body = format!("st.shared.u32 [%slot], 0; bar.sync 0;\n{}", steps.collect::<String>());
    let spaces =
        [("shared", "tile", ErrorKind::SharedRace), ("global", "%out", ErrorKind::GlobalRace)];
    let mut answers = Vec::new();
    for (space, place, race) in spaces {
        for order in [Order::Forward, Order::Reverse] {
            let (mut device, body) =
                (device(), body.replace("SPACE", space).replace("PLACE", place));
            device.set_order(order);
            let kind = run_on(&mut device, &body, [1, 64], &[0; 4]).err().map(|error| error.kind);
            assert!(kind.is_none_or(|kind| kind == race), "{kind:?}");
            answers.push(kind.is_some());
        }
    }
    assert_eq!(answers, [answers[0]; 4]);
    answers[0]
}

#[test]
fn a_race_needs_two_threads_a_write_and_a_plain_access() {
    // Whether each writes, and whether it is atomic.
    let kinds = [
        (LOAD, false, false),
        (STORE, true, false),
        (ATOMIC, true, true),
        (WATCH, false, true),
        (FLAG, true, true),
    ];
    for (a, b) in kinds.iter().flat_map(|a| kinds.iter().map(move |b| (a, b))) {
        let conflict = (a.1 || b.1) && !(a.2 && b.2);
        assert!(!races(&[(Some(0), a.0), (Some(0), b.0)]));
        assert_eq!(races(&[(Some(0), a.0), (Some(1), b.0)]), conflict, "{a:?} {b:?}");
        assert_eq!(races(&[(Some(0), a.0), (Some(32), b.0)]), conflict, "{a:?} {b:?}");
        assert!(!races(&[(Some(0), a.0), (None, "bar.sync 0"), (Some(32), b.0)]));
    }
}

#[test]
fn a_later_reader_does_not_hide_an_earlier_one() {
    assert!(races(&[(Some(0), LOAD), (Some(1), LOAD), (Some(1), STORE)]));
    assert!(races(&[(Some(0), LOAD), (Some(32), LOAD), (Some(32), STORE)]));
}

#[test]
fn races_are_by_the_byte() {
    let byte = |offset| format!("st.SPACE.u8 [PLACE+{offset}], 1");
    let wide = "ld.SPACE.v2.u32 {%r0, %r1}, [PLACE]";
    assert!(!races(&[(Some(0), &byte(0)), (Some(1), &byte(1))]));
    assert!(races(&[(Some(0), wide), (Some(1), &byte(7))]));
    assert!(!races(&[(Some(0), wide), (Some(1), &byte(8))]));
    assert!(races(&[(Some(0), STORE), (Some(1), &byte(4)), (Some(1), &byte(3))]));
}

#[test]
fn a_warp_barrier_orders_only_its_members() {
    let across =
        |between, reader| races(&[(Some(0), STORE), (None, between), (Some(reader), LOAD)]);
    assert!(!across("bar.warp.sync -1", 31));
    assert!(across("bar.warp.sync -1", 32));
    assert!(across("shfl.sync.bfly.b32 %r, %t, 1, 31, -1", 1));
    assert!(across("membar.gl", 1));
    let meet = |a, b| {
        let mask = 1 << a | 1 << b;
        format!(
            "setp.eq.u32 %p1, %t, {a}; setp.eq.u32 %p2, %t, {b}; or.pred %p, %p1, %p2;
            @%p bar.warp.sync {mask}"
        )
    };
    let (first, second) = (meet(0, 1), meet(1, 2));
    let (onward, backward) = (format!("{first}; {second}"), format!("{second}; {first}"));
    assert!(!across(&first, 1));
    assert!(across(&first, 2));
    assert!(!across(&onward, 2));
    assert!(across(&backward, 2));
}

#[test]
fn volatile_does_not_excuse_counting_on_lockstep() {
    let body = "st.volatile.shared.u32 [%slot], %t;\nld.volatile.shared.u32 %r, [tile];";
    assert_eq!(failure(32, body), (ErrorKind::SharedRace, 1, 1));
}

#[test]
fn blocks_race_whatever_their_barriers() {
    let body =
        "ld.global.u32 %r, [%out]; bar.sync 0; mov.u32 %r1, %ctaid.x; setp.eq.u32 %p, %r1, 1;
        @%p st.global.u32 [%out], 5;";
    let mut device = device();
    let error = run_on(&mut device, body, [2, 1], &[0]).unwrap_err();
    assert!(error.message.ends_with("races with a load by another block"), "{error}");
    assert_eq!(blame(error), (ErrorKind::GlobalRace, 1, 0));
    device.set_global_race_check(false);
    assert_eq!(run_on(&mut device, body, [2, 1], &[0]), Ok(vec![5]));
}

#[test]
fn a_non_coherent_load_cannot_see_its_own_launch() {
    let body = "st.global.u32 [%mine], 1; bar.sync 0;\nld.global.nc.u32 %r, [%mine];";
    assert_eq!(failure(1, body), (ErrorKind::GlobalRace, 1, 0));
}
