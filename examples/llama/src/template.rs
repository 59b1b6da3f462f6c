//! How a model wants a conversation written, and the tokens with which it ends an answer.

use minijinja::{Environment, Error, ErrorKind, context};
use pretrained::source::{CONFIG, Source};
use pretrained::{Result, files};
use serde::Serialize;
use serde_json::Value;

/// For a model that has no template, which then continues what it is given.
const PLAIN: &str = "{{ bos_token }}{% for message in messages %}{{ message.content }}{% endfor %}";

#[derive(Serialize)]
#[serde(tag = "role", content = "content", rename_all = "lowercase")]
pub enum Message {
    User(String),
    Assistant(String),
}

pub struct Template {
    jinja: String,
    bos_token: String,
    eos_token: String,
    pub stops: Vec<i64>,
}

impl Template {
    pub fn of(source: &Source) -> Result<Template> {
        let json = |file| -> Result<Value> {
            Ok(source
                .find(file)?
                .map(|path| files::read_json(&path))
                .transpose()?
                .unwrap_or_default())
        };
        let config = json("tokenizer_config.json")?;
        let jinja = match (source.find("chat_template.jinja")?, &config["chat_template"]) {
            (Some(path), _) => files::read_text(&path)?,
            (None, Value::Null) => PLAIN.into(),
            (None, Value::Array(all)) => all
                .iter()
                .find(|own| own["name"] == "default")
                .and_then(|own| own["template"].as_str())
                .ok_or("no chat template is the default")?
                .into(),
            (None, other) => other.as_str().ok_or("the chat template is no text")?.into(),
        };
        let special = |name: &str| {
            config[name].as_str().or(config[name]["content"].as_str()).unwrap_or_default().into()
        };
        let mut stops = Vec::new();
        for file in [CONFIG, "generation_config.json"] {
            let ids = &json(file)?["eos_token_id"];
            stops.extend(
                ids.as_array().into_iter().flatten().chain([ids]).filter_map(Value::as_i64),
            );
        }
        Ok(Template {
            jinja,
            bos_token: special("bos_token"),
            eos_token: special("eos_token"),
            stops,
        })
    }

    /// The text that the next answer follows. Jinja is set up as `transformers` does it.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |text: String| {
            Err::<String, _>(Error::new(ErrorKind::InvalidOperation, text))
        });
        let values = context! { messages, bos_token => self.bos_token, eos_token => self.eos_token, add_generation_prompt => true };
        Ok(jinja
            .render_str(&self.jinja, values)
            .map_err(|error| format!("the chat template failed: {error}"))?)
    }
}
