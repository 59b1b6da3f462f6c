//! Reading words and punctuation from text, and placing errors in it.

use std::fmt::Display;

/// Why a text is no graph, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
#[non_exhaustive]
pub struct ParseError {
    /// The line, counted from 1.
    pub line: usize,
    /// The column in characters, counted from 1.
    pub column: usize,
    /// What is wrong there.
    pub message: String,
}

pub(super) type Result<T> = std::result::Result<T, ParseError>;

/// A place in a text. It always rests on the start of a token, or on the end.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let mut cursor = Cursor { text, rest: text };
        cursor.advance(0);
        cursor
    }

    /// Moves past `bytes` bytes, and then past spaces and comments.
    fn advance(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
        while self.rest.starts_with(';') {
            self.rest = self.rest.trim_start_matches(|c| c != '\n').trim_start();
        }
    }

    /// In bytes, from after any byte order mark.
    pub fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.expected("the end of the text")) }
    }

    pub fn starts_with(&self, token: &str) -> bool {
        self.rest.starts_with(token)
    }

    /// Moves past `token`, if it is next.
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.starts_with(token);
        if found {
            self.advance(token.len());
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// Reads a run of letters, digits, `_` and `.` that `interpret` accepts.
    pub fn word<T>(&mut self, what: &str, interpret: impl Fn(&'a str) -> Option<T>) -> Result<T> {
        self.token("_.", what, interpret)
    }

    /// Reads a number, which may hold signs, if `interpret` accepts it.
    pub fn literal<T>(&mut self, what: &str, interpret: impl Fn(&str) -> Option<T>) -> Result<T> {
        self.token(".+-", what, interpret)
    }

    /// Reads a word that may also hold colons, as `Sgd::step` does.
    pub fn name(&mut self, what: &str) -> Result<&'a str> {
        self.token("_.:", what, Some)
    }

    /// Reads a string in quotes, in which `\u{..}` stands for a character.
    pub fn string(&mut self) -> Result<String> {
        let quoted = self.rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let (quoted, _) = quoted.ok_or_else(|| self.expected("a string"))?;
        let mut pieces = quoted.split('\\');
        let mut text = String::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let escape = piece.strip_prefix("u{").and_then(|piece| piece.split_once('}'));
            let escape = escape.and_then(|(code, rest)| {
                Some((char::from_u32(u32::from_str_radix(code, 16).ok()?)?, rest))
            });
            let (character, rest) =
                escape.ok_or_else(|| self.error("this string has a bad escape"))?;
            text.push(character);
            text.push_str(rest);
        }
        self.advance(quoted.len() + 2);
        Ok(text)
    }

    fn token<T>(
        &mut self,
        marks: &str,
        what: &str,
        interpret: impl Fn(&'a str) -> Option<T>,
    ) -> Result<T> {
        let token = self.run(marks);
        let value = Some(token).filter(|token| !token.is_empty()).and_then(interpret);
        let value = value.ok_or_else(|| self.expected(what))?;
        self.advance(token.len());
        Ok(value)
    }

    fn run(&self, marks: &str) -> &'a str {
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !marks.contains(c));
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    pub fn expected(&self, what: &str) -> ParseError {
        self.error(self.mismatch(what))
    }

    fn mismatch(&self, what: &str) -> String {
        match (self.run("_."), self.rest.chars().next()) {
            (_, None) => format!("expected {what}, found the end of the text"),
            ("", Some(mark)) => format!("expected {what}, found `{mark}`"),
            (word, _) => format!("expected {what}, found `{word}`"),
        }
    }

    /// [`Cursor::expected`], with a hint if one of `names` is much like the next word.
    pub fn expected_among<'n>(
        &self,
        what: &str,
        names: impl IntoIterator<Item = &'n str>,
    ) -> ParseError {
        let word = self.run("_.");
        match nearest(word, names).filter(|&name| name != word) {
            Some(name) => self.error(format!("{}; did you mean `{name}`?", self.mismatch(what))),
            None => self.expected(what),
        }
    }

    pub fn error(&self, message: impl Display) -> ParseError {
        let before = &self.text[..self.offset()];
        let mut message = message.to_string();
        // A comment runs on past such a line end, and it counts as no line.
        if self.text.trim_end().split("\r\n").any(|line| line.contains('\r')) {
            message.push_str(" (lines end in CR alone; save the text with LF or CRLF)");
        }
        ParseError {
            line: before.matches('\n').count() + 1,
            column: before.chars().rev().take_while(|&c| c != '\n').count() + 1,
            message,
        }
    }
}

/// What other libraries call some primitives.
const SYNONYMS: [(&str, &str); 6] = [
    ("cast", "convert"),
    ("cat", "concat"),
    ("expand", "broadcast"),
    ("transpose", "permute"),
    ("view", "reshape"),
    ("where", "select"),
];

/// The one of `names` that `word` is most likely a slip for. `sum` is taken for `reduce.sum`.
fn nearest<'n>(word: &str, names: impl IntoIterator<Item = &'n str>) -> Option<&'n str> {
    const LONGEST_WORD: usize = 32;
    const LEAST_SIMILARITY: f64 = 0.8;
    let word = word.get(..LONGEST_WORD).unwrap_or(word).to_ascii_lowercase();
    let word =
        SYNONYMS.iter().find(|(other, _)| *other == word).map_or(word, |(_, own)| own.to_string());
    let similarity = |name: &str| match name.rsplit('.').next() == Some(&word) {
        true => 1.0,
        // Jaro's measure does not see two letters that are swapped in a word of three.
        false if word.len() > 2 && strsim::osa_distance(&word, name) == 1 => 0.99,
        false => strsim::jaro_winkler(&word, name),
    };
    let scored = names.into_iter().map(|name| (similarity(name), name));
    let best = scored.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
    (best.0 >= LEAST_SIMILARITY).then_some(best.1)
}
