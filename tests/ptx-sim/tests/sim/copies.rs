//! Asynchronous copies, and when they arrive.

use ptx_sim::ErrorKind;

use crate::support::{blame, device, failure, run_on};

const TWO_GROUPS: &str = "cp.async.ca.shared.global [%slot], [%mine], 4; cp.async.commit_group;
    cp.async.ca.shared.global [%slot+128], [%mine], 4; cp.async.commit_group;
    cp.async.wait_group 1;";

#[test]
fn a_wait_finishes_all_groups_but_the_newest() {
    let swapped = |offset: u32| {
        let body = format!(
            "{TWO_GROUPS} bar.sync 0; xor.b32 %slot, %slot, 4;
            ld.shared.u32 %r, [%slot+{offset}]; st.global.u32 [%mine], %r;"
        );
        run_on(&mut device(), &body, [1, 2], &[7, 8]).map_err(blame)
    };
    assert_eq!(swapped(0), Ok(vec![8, 7]));
    assert_eq!(swapped(128), Err((ErrorKind::UnwrittenMemory, 3, 0)));
}

#[test]
fn another_thread_needs_a_barrier_after_the_wait() {
    let body = "cp.async.ca.shared.global [%slot], [%mine], 4; bar.sync 0; cp.async.wait_all;
        xor.b32 %slot, %slot, 4; ld.shared.u32 %r, [%slot];";
    assert_eq!(failure(2, body), (ErrorKind::SharedRace, 1, 0));
}

#[test]
fn a_copy_that_is_in_no_group_is_not_waited_for() {
    let body = "cp.async.ca.shared.global [%slot], [%mine], 4; cp.async.wait_group 0;
        ld.shared.u32 %r, [%slot];";
    assert_eq!(failure(1, body), (ErrorKind::UnwrittenMemory, 1, 0));
}
