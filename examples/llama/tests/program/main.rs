//! The program as its users run it.

mod fixture;

use std::fs;

use cranegrad::safetensors;
use fixture::{Fixture, WEIGHTS};
use serde_json::json;

const TUNE: &str = "--tune text.txt --length 16 --steps 150 --rate 0.01";

#[test]
fn an_adapter_learns_the_text_and_has_the_names_of_peft() {
    let fixture = Fixture::new();
    fixture.run(TUNE);
    let (before, after) = (fixture.perplexity(""), fixture.perplexity("--adapter adapter"));
    assert!(before > 5.0 && after < 2.0, "{before} to {after}");
    assert_eq!(fixture.run("cde --adapter adapter --temperature 0 --max-tokens 9"), "fghijkabc\n");

    let stored = safetensors::load(fixture.path("adapter/adapter_model.safetensors")).unwrap();
    let shape =
        |end: &str| stored[&format!("base_model.model.model.layers.1.self_attn.{end}")].shape();
    assert_eq!(stored.len(), 2 * 4 * 2);
    assert_eq!(*shape("k_proj.lora_A.weight"), [8, 16]);
    assert_eq!(*shape("q_proj.lora_B.weight"), [16, 8]);
    fixture.assert_refuses(TUNE, "has an adapter already");
}

#[cfg(feature = "mpi")]
#[test]
fn two_ranks_train_as_one_process_does() {
    let fixture = Fixture::new();
    let tune = "--tune text.txt --length 8 --steps 10 --rate 0.01 --output";
    fixture.run(&format!("{tune} alone"));
    // The ranks talk over shared memory, and to the launcher over loopback.
    let launch = "-n 2 --oversubscribe --allow-run-as-root --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo";
    let mut command = std::process::Command::new("mpirun");
    command.args(launch.split(' ')).arg(env!("CARGO_BIN_EXE_llama")).args(tune.split(' '));
    let output = command
        .args(["together", "--model", "tiny"])
        .current_dir(fixture.path(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let [before, alone, together] =
        ["", "--adapter alone", "--adapter together"].map(|own| fixture.perplexity(own));
    assert!(
        alone < 0.9 * before && (together / alone - 1.0).abs() < 1e-3,
        "{before}, {alone}, {together}"
    );
}

#[test]
fn another_kind_of_adapter_is_refused_by_name() {
    let fixture = Fixture::new();
    fixture.run("--tune text.txt --length 8 --steps 1");
    for (name, value) in [
        ("init_lora_weights", json!("pissa")),
        ("use_dora", json!(true)),
        ("use_rslora", json!(true)),
    ] {
        fixture
            .write("adapter/adapter_config.json", json!({ "r": 8, "lora_alpha": 16, name: value }));
        fixture.assert_refuses("abc --adapter adapter", name);
    }
}

#[test]
fn tokens_from_the_cache_lead_on_as_those_of_a_prompt_do() {
    let fixture = Fixture::new();
    let answer = |prompt: &str, count: usize| {
        fixture.run(&format!("{prompt} --temperature 0 --max-tokens {count}"))
    };
    let whole = answer("kbh", 12);
    assert_eq!(answer(&format!("kbh{}", &whole[..5]), 7), whole[5..]);
}

#[test]
fn the_seed_decides_the_samples_and_a_top_p_of_0_leaves_the_likeliest() {
    let fixture = Fixture::new();
    let answer =
        |options: &str| fixture.run(&format!("abc --max-tokens 20 --temperature 5 {options}"));
    assert_eq!(answer("--seed 1"), answer("--seed 1"));
    assert_ne!(answer("--seed 1"), answer("--seed 2"));
    assert_eq!(answer("--top-p 0"), answer("--temperature 0"));
}

#[test]
fn an_answer_ends_with_the_context() {
    let fixture = Fixture::new();
    assert_eq!(fixture.run("abc --context 8").trim_end().len(), 6);
    fixture.assert_refuses("abcdefghi --context 8", "the conversation has 9 tokens");
}

#[test]
fn narrow_weights_change_the_perplexity_a_little() {
    let fixture = Fixture::new();
    let wide = fixture.perplexity("");
    for (weights, most) in [("bf16", 0.02), ("int8", 0.02), ("int4", 0.3)] {
        let change = (fixture.perplexity(&format!("--weights {weights}")) / wide - 1.0).abs();
        assert!(change > 0.0 && change < most, "{weights}: {change}");
    }
}

#[test]
fn shards_load_as_one_file_does() {
    let fixture = Fixture::new();
    let whole = fixture.perplexity("");
    let mut first = safetensors::load(fixture.path(WEIGHTS)).unwrap();
    let second = first.split_off("model.layers.1");
    let mut index = json!({ "weight_map": {} });
    for (file, tensors) in [("first.safetensors", first), ("second.safetensors", second)] {
        tensors.keys().for_each(|name| index["weight_map"][name] = json!(file));
        safetensors::save(fixture.path("tiny").join(file), tensors).unwrap();
    }
    fixture.write("tiny/model.safetensors.index.json", index);
    fs::remove_file(fixture.path(WEIGHTS)).unwrap();
    assert_eq!(fixture.perplexity(""), whole);
}

#[test]
fn another_network_is_refused_by_name() {
    for (name, value, complaint) in [
        ("model_type", json!("gemma"), "gemma"),
        ("hidden_act", json!("gelu"), "`hidden_act`"),
        ("rope_scaling", json!({ "type": "yarn", "factor": 4 }), "yarn"),
        ("num_hidden_layers", json!(1), "model.layers.1."),
        ("intermediate_size", json!(24), "mlp.down_proj.weight"),
        ("tie_word_embeddings", json!(false), "lm_head.weight"),
    ] {
        let fixture = Fixture::new();
        fixture.configure(name, value);
        fixture.assert_refuses("abc", complaint);
    }
}

#[test]
fn a_reference_that_differs_fails_the_check() {
    let fixture = Fixture::new();
    let names = safetensors::load(fixture.path(WEIGHTS)).unwrap().into_keys();
    let norms: serde_json::Map<_, _> = names.map(|name| (name, json!(1.0))).collect();
    let next = fixture.run("abc --temperature 0 --max-tokens 1").as_bytes()[0] - b'a';
    for (greedy, complaint) in
        [((next + 1) % 11, "greedy token 1"), (next, "differ by more than 0.1%")]
    {
        let reference = json!({
            "model": "tiny", "tokens": [[0, 1, 2]], "greedy": [greedy], "losses": [1.0], "first_gradient_norms": norms,
        });
        fixture.write("reference.json", reference);
        fixture.assert_refuses("--check reference.json", complaint);
    }
}
