//! `emit`.

use super::*;

const LAYER: &str = "cranegrad-ir 1
graph(%x: f32[64, 32], %w: f32[64, 32]) {
  %t: f32[32, 64] = permute %w dims=[1, 0]
  %p: f32[64, 64] = matmul %x, %t
  %e: f32[64, 64] = exp %p
  %y: f32[64, 64] = mul %e, %p
  return %y
}";

/// The lines of the first cluster with this `title`, up to the end of the first within it.
fn cluster<'a>(picture: &'a str, title: &str) -> &'a str {
    let rest = picture.split_once(&format!("label=\"{title}\"")).expect(picture).1;
    rest.split_once("}\n").unwrap().0
}

#[test]
fn each_kernel_is_listed_with_its_operations() {
    for form in ["loops", "clif", "asm"] {
        assert!(output(&format!("emit {form} -"), LAYER).starts_with("; kernel 0: exp, mul"));
        assert_has(&output(&format!("emit {form} -"), SCAN), "; in scan 0\n; kernel 0: ");
    }
    assert_has(&output("emit loops -", LAYER), "= mul r1, r0");
    assert_has(&output("emit clif -", LAYER), "function ");
    assert_fails("emit loops - --only 1", LAYER, 2, "--only 1: the program has 1 kernel");
    assert_fails("emit asm - --arch sm_80", LAYER, 2, "for the CPU");
}

#[test]
#[cfg(target_arch = "aarch64")]
fn assembly_has_neon_vectors() {
    let listing = output("emit asm -", LAYER);
    assert!(
        listing.lines().any(|line| line.contains("fmul v") && line.contains(".4s")),
        "{listing}"
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn assembly_has_the_wide_loops() {
    let listing =
        |set| outcome(command("emit asm -").env("CRANEGRAD_INSTRUCTION_SET", set), LAYER).stdout;
    let baseline = listing("baseline");
    assert!(baseline.contains("mulps") && !baseline.contains("ymm"), "{baseline}");
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        let wide = listing("avx2");
        let (kernel, routine) = wide.split_once("\n; kernel 0: exp, mul [loop 0]").expect(&wide);
        assert_has(kernel, "; the address of kernel 0: exp, mul [loop 0]");
        ["vmulps  ymm", "vzeroupper", ".bytes"].iter().for_each(|words| assert_has(routine, words));
        assert!(!wide.contains("(bad)"), "{wide}");
    }
}

#[test]
fn ptx_is_for_the_chosen_architecture() {
    assert_has(&output("emit ptx -", LOSS), ".target sm_80");
    for name in ["sm_75", "sm_80", "sm_89", "sm_90"] {
        let module = output(&format!("emit ptx - --arch {name} --only 0"), LAYER);
        assert_eq!(module.matches(&format!(".target {name}")).count(), 1);
    }
    assert_fails("emit ptx - --arch sm_60", LAYER, 2, "sm_75, sm_80, sm_89, sm_90");
}

#[test]
fn the_picture_has_a_cluster_for_each_step() {
    let picture = output("emit dot -", LAYER);
    let (product, kernel) = (cluster(&picture, "product"), cluster(&picture, "kernel 0"));
    assert!(product.contains("matmul") && product.contains("permute dims=[1, 0]"), "{picture}");
    assert!(kernel.contains("\"exp") && kernel.contains("\"mul") && !kernel.contains("matmul"));
    for end in picture.lines().filter(|line| line.contains("->")).flat_map(|line| line.split("->"))
    {
        assert_has(&picture, &format!(" {} [label", end.trim_matches([' ', ';'])));
    }
    assert!(!picture.contains("orange"));
    assert_has(cluster(&output("emit dot - --arch sm_80", LAYER), "product"), "\"exp");
}

#[test]
fn the_picture_marks_inserted_copies() {
    let picture = output("emit dot -", OPAQUE);
    assert_has(
        cluster(&picture, "kernel 0"),
        "copy (insert-contiguous)\\nf32[3, 2]\", fillcolor=orange",
    );
    assert_has(cluster(&picture, "call"), "opaque Kernel");
    assert_has(&picture, "copied operand 0 of Kernel");

    let own_copy = ALIASED.replace("write %y, %v", "%c: f32[4] = copy %v write %y, %c");
    let picture = output("emit dot -", &own_copy);
    assert_has(&picture, "copy (insert-clones)\\nf32[4]\", fillcolor=orange");
    assert_eq!(picture.matches("orange").count(), 1);
}
