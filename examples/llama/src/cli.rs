//! The command line.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Parser, ValueEnum};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Chats with a Llama-style model, or tunes it with LoRA.
#[derive(Debug, Parser)]
#[command(args_override_self = true)]
#[command(group(ArgGroup::new("task").args(["prompt", "tune", "check", "perplexity", "bench"])))]
pub struct Options {
    /// One message to answer. Without it, each line of the input is one
    pub prompt: Option<String>,

    #[arg(long, value_name = "M")]
    #[arg(help = format!("A folder, or a name on the Hugging Face hub [default: {DEFAULT_MODEL}]"))]
    pub model: Option<PathBuf>,

    /// How the matrices are held. All else is f32
    #[arg(long, value_enum, default_value_t = Weights::F32, conflicts_with = "check")]
    pub weights: Weights,

    /// A folder with a LoRA adapter to add to the model
    #[arg(long, value_name = "DIR", conflicts_with_all = ["check", "tune", "bench"])]
    pub adapter: Option<PathBuf>,

    /// Decides the samples, the batches and a new adapter
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,

    /// What the logits are divided by. 0 takes the likeliest token
    #[arg(long, value_name = "X", default_value_t = 0.6, value_parser = up_to(100.0), help_heading = "Chat")]
    pub temperature: f64,

    /// Sample from the fewest tokens that have this much probability
    #[arg(long, value_name = "X", default_value_t = 0.9, value_parser = up_to(1.0), help_heading = "Chat")]
    pub top_p: f64,

    /// The most tokens in an answer
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = count(1 << 24), help_heading = "Chat")]
    pub max_tokens: usize,

    /// The most tokens in a conversation, if the model takes so many
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = count(1 << 24), help_heading = "Chat")]
    pub context: usize,

    /// Train an adapter on a text in UTF-8
    #[arg(long, value_name = "FILE", help_heading = "Tuning")]
    pub tune: Option<PathBuf>,

    /// Where the adapter goes
    #[arg(long, value_name = "DIR", default_value = "adapter", help_heading = "Tuning")]
    pub output: PathBuf,

    /// How many steps to take
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = count(1 << 30), help_heading = "Tuning")]
    pub steps: usize,

    /// Rows in a batch, of all ranks together
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = count(4096), help_heading = "Tuning")]
    pub batch: usize,

    /// Tokens in a row
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = count(65_536), help_heading = "Tuning")]
    pub length: usize,

    /// The learning rate after the warm-up, from which it falls to a tenth
    #[arg(long, value_name = "X", default_value_t = 1e-3, value_parser = up_to(1.0), help_heading = "Tuning")]
    pub rate: f64,

    /// The adapter's rank. Its alpha is twice that
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = count(1024), help_heading = "Tuning")]
    pub rank: usize,

    /// Compare greedy tokens, losses and gradient norms with those in a JSON file
    #[arg(long, value_name = "REFERENCE", help_heading = "Checking")]
    pub check: Option<PathBuf>,

    /// Print the perplexity of a text, in rows of --length tokens
    #[arg(long, value_name = "FILE", help_heading = "Checking")]
    pub perplexity: Option<PathBuf>,

    /// Print the speed of a task, where its time goes, and the peak resident memory
    #[arg(long, value_enum, value_name = "TASK", help_heading = "Checking")]
    pub bench: Option<Task>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Weights {
    F32,
    Bf16,
    Int8,
    Int4,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Task {
    Decode,
    Tune,
}

impl Options {
    pub fn model_or_default(&self) -> PathBuf {
        self.model.clone().unwrap_or_else(|| DEFAULT_MODEL.into())
    }
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn up_to(most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (0.0..=most).contains(number));
        number.ok_or_else(|| format!("it must be a number from 0 to {most}"))
    }
}
