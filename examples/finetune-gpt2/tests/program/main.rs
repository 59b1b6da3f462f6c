//! The whole program, on a tiny model. Nothing leaves this machine.

mod fixture;
mod hub;

use std::collections::BTreeMap;
use std::fs;

use cranegrad::{DType, Tensor};
use serde_json::json;

use fixture::{CONFIG, Fixture, LETTERS, TRAIN, WEIGHTS};

const CHECKPOINT: &str = "finetuned/checkpoint.safetensors";

#[test]
fn a_resumed_run_has_the_bits_of_a_whole_one() {
    let fixture = Fixture::new();
    let whole = fixture.train("--steps 9 --output whole");
    assert_eq!(whole.len(), 9);
    let parts = [fixture.train("--steps 4"), fixture.train("--steps 9 --resume")];
    assert_eq!(parts.concat(), whole);
    for file in ["model.safetensors", "checkpoint.safetensors"] {
        let bytes = |folder| fixture.read(&format!("{folder}/{file}"));
        assert!(bytes("finetuned") == bytes("whole"), "{file}");
    }
}

/// The file was written by `--steps 4`, with a build that had that version.
#[test]
fn a_checkpoint_of_version_1_resumes() {
    let fixture = Fixture::new();
    let whole = fixture.train("--steps 9 --output whole");
    fs::create_dir(fixture.path("finetuned")).unwrap();
    fs::write(fixture.path(CHECKPOINT), include_bytes!("checkpoint-1.safetensors")).unwrap();
    let resumed = fixture.train("--steps 9 --resume");
    assert_eq!(resumed.len(), 5);
    for (got, want) in resumed.iter().zip(&whole[4..]) {
        assert!((got / want - 1.0).abs() < 1e-4, "{resumed:?} against {whole:?}");
    }
}

#[test]
fn the_output_is_a_model_that_has_learned() {
    let fixture = Fixture::new();
    let before = fixture.train("--steps 60")[0];
    let after = fixture.train("--steps 1 --model finetuned --output again")[0];
    assert!(after < before / 2.0, "{before} to {after}");
    let tuned = fixture.tensors("finetuned/model.safetensors");
    assert!(tuned.keys().all(|name| name.starts_with("transformer.")));
}

#[test]
fn a_prefix_a_mask_and_a_tied_head_change_nothing() {
    let fixture = Fixture::new();
    let plain = fixture.train("--steps 2 --output plain");
    fixture.edit_tensors(WEIGHTS, |weights| {
        let head = weights["wte.weight"].clone();
        weights.insert("h.0.attn.bias".into(), Tensor::ones([1, 1, 16, 16], DType::Bool).unwrap());
        *weights = weights.iter().map(|(k, v)| (format!("transformer.{k}"), v.clone())).collect();
        weights.insert("lm_head.weight".into(), head);
    });
    assert_eq!(fixture.train("--steps 2"), plain);
}

#[test]
fn a_hub_name_is_looked_up_in_the_cache() {
    let fixture = Fixture::new();
    let from_folder = fixture.train("--steps 1 --output plain");
    fixture.assert_refuses("--bench --model owner/tiny", "not in the cache");

    let repository = fixture.path("cache/models--owner--tiny");
    for folder in ["refs", "snapshots"] {
        fs::create_dir_all(repository.join(folder)).unwrap();
    }
    fs::write(repository.join("refs/main"), "abc").unwrap();
    fs::rename(fixture.path("tiny"), repository.join("snapshots/abc")).unwrap();
    assert_eq!(fixture.train("--steps 1 --model owner/tiny"), from_folder);
}

/// With weights of zero, every token is as likely as any other, and no weight has a gradient.
#[test]
fn check_passes_only_what_is_within_a_thousandth() {
    let fixture = Fixture::new();
    fixture.edit_tensors(WEIGHTS, |weights| {
        weights.values_mut().for_each(|weight| *weight = weight.full_like(0).unwrap());
    });
    let norms: BTreeMap<_, _> = fixture.tensors(WEIGHTS).into_keys().map(|k| (k, 0.0)).collect();
    let loss = (LETTERS.len() as f64).ln();
    let right = json!({
        "model": "tiny", "tokens": [[1, 2, 3]],
        "losses": [loss, loss * 1.0009], "first_gradient_norms": norms,
    });
    fixture.write("reference.json", &right);
    assert!(fixture.run("--check reference.json").contains("all are within 0.1%"));

    let faults = [
        ("/losses/1", json!(loss * 1.0011), "1 of them differ"),
        ("/first_gradient_norms/ln_f.bias", json!(0.5), "1 of them differ"),
        ("/losses", json!([]), "`losses` is empty"),
        ("/first_gradient_norms", json!({}), "only one of it and the model has"),
        ("/tokens", json!([[1, 2], [3]]), "rows of one length"),
        ("/tokens/0/0", json!(11), "token 11"),
    ];
    for (place, value, complaint) in faults {
        let mut wrong = right.clone();
        *wrong.pointer_mut(place).unwrap() = value;
        fixture.write("reference.json", wrong);
        fixture.assert_refuses("--check reference.json", complaint);
    }
}

#[test]
fn a_config_that_does_not_fit_is_refused() {
    let cases = [
        ("model_type", json!("llama"), "\"llama\""),
        ("activation_function", json!("relu"), "`relu`"),
        ("scale_attn_by_inverse_layer_idx", json!(true), "only false is implemented"),
        ("tie_word_embeddings", json!(false), "only true is implemented"),
        ("n_head", json!(0), "`n_head` must be from 1"),
        ("n_head", json!(3), "does not divide"),
        ("n_layer", json!(3), "`h.2.ln_1.weight` is missing"),
        ("n_layer", json!(1), "no place for `h.1."),
        ("n_inner", json!(null), "is [8, 12], but the config says [8, 32]"),
        ("n_positions", json!(4), "takes 4 tokens, not 8"),
        ("vocab_size", json!(5), "token 5"),
    ];
    for (key, value, complaint) in cases {
        let fixture = Fixture::new();
        fixture.edit_json(CONFIG, |config| config[key] = value);
        fixture.assert_refuses(TRAIN, complaint);
    }
}

#[test]
fn a_bad_file_is_named() {
    for file in [CONFIG, WEIGHTS, "tiny/tokenizer.json"] {
        let fixture = Fixture::new();
        let bytes = fixture.read(file);
        fs::write(fixture.path(file), &bytes[..bytes.len() / 2]).unwrap();
        fixture.assert_refuses(TRAIN, file);
        fs::remove_file(fixture.path(file)).unwrap();
        fixture.assert_refuses(TRAIN, &file.replace('/', " has no "));
    }

    let fixture = Fixture::new();
    fixture.assert_refuses("text.txt --model ./absent", "neither a folder nor a hub name");
    fixture.edit_tensors(WEIGHTS, |weights| {
        weights.insert("lm_head.weight".into(), weights["wte.weight"].neg().unwrap())
    });
    fixture.assert_refuses(TRAIN, "only a tied head");
    fixture.write("text.txt", "abc");
    fixture.assert_refuses(TRAIN, "needs 9 tokens, and has 3");
    fs::write(fixture.path("text.txt"), b"\xFF").unwrap();
    fixture.assert_refuses(TRAIN, "cannot read text.txt");
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_unsaved() {
    let fixture = Fixture::new();
    fixture.edit_tensors(WEIGHTS, |weights| weights["ln_f.bias"].fill_(f64::NAN).unwrap());
    fixture.assert_refuses(&format!("{TRAIN} --save-every 1"), "the loss at step 1 is NaN");
    assert!(!fixture.path(CHECKPOINT).exists());
}

#[test]
fn a_checkpoint_is_neither_overwritten_nor_misread() {
    let fixture = Fixture::new();
    let resume = format!("{TRAIN} --resume");
    fixture.assert_refuses(&resume, "no checkpoint to resume");
    fixture.assert_refuses(&format!("{TRAIN} --output tiny"), "has a model already");

    fixture.train("--steps 2");
    fixture.assert_refuses(TRAIN, "pass --resume");
    fixture.assert_refuses(&format!("{resume} --steps 1"), "is at step 2");
    fixture.assert_refuses(&format!("{resume} --batch 3"), "made with --batch 2, not 3");
    fixture.write("other.txt", LETTERS.repeat(8));
    fixture.assert_refuses(&resume.replace("text.txt", "other.txt"), "text fingerprint");

    let (three, name) =
        (Tensor::from_slice(&[3_i64], []).unwrap(), "state.optimiser.moments.ln_f.bias.mean");
    fixture.edit_tensors(CHECKPOINT, |stored| stored.insert(name.into(), three.clone()));
    fixture.assert_refuses(&resume, &format!("`{name}` is i64[]"));
    fixture.edit_tensors(CHECKPOINT, |stored| stored.insert("version".into(), three));
    fixture.assert_refuses(&resume, "its version is 3");
    fs::write(fixture.path(CHECKPOINT), fixture.read(WEIGHTS)).unwrap();
    fixture.assert_refuses(&resume, "not a checkpoint");
}
