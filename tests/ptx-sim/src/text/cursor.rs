//! Reading names, dotted words and punctuation from text.

use crate::error::{Error, ErrorKind, Result};

/// A place in a text. It always rests on the start of a token, or on the end.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    rest: &'a str,
    /// The line of the next token.
    pub line: u32,
    /// The line of the last token that was read, where most errors are.
    pub last_line: u32,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Cursor { rest: text, line: 1, last_line: 1 };
        cursor.advance(0);
        cursor
    }

    /// Takes `bytes` bytes, and then moves past spaces and comments.
    fn advance(&mut self, bytes: usize) -> &'a str {
        let (token, start) = self.rest.split_at(bytes);
        self.rest = start.trim_ascii_start();
        while let Some(rest) = self.after_comment() {
            self.rest = rest.trim_ascii_start();
        }
        let skipped = &start[..start.len() - self.rest.len()];
        self.last_line = self.line;
        self.line += skipped.bytes().filter(|&byte| byte == b'\n').count() as u32;
        token
    }

    fn after_comment(&self) -> Option<&'a str> {
        match self.rest.strip_prefix("//") {
            Some(comment) => Some(comment.trim_start_matches(|c| c != '\n')),
            None => Some(self.rest.strip_prefix("/*")?.split_once("*/")?.1),
        }
    }

    pub fn at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn starts_with(&self, mark: char) -> bool {
        self.rest.starts_with(mark)
    }

    /// Moves past `mark`, if it is next.
    pub fn eat(&mut self, mark: char) -> bool {
        let found = self.starts_with(mark);
        if found {
            self.advance(1);
        }
        found
    }

    pub fn expect(&mut self, mark: char) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    /// Reads the name of an instruction, register, variable or label, if one is next.
    pub fn eat_name(&mut self) -> Option<&'a str> {
        let tail =
            self.rest.strip_prefix(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c))?;
        Some(self.advance(1 + run(tail, b"_$")))
    }

    pub fn name(&mut self) -> Result<&'a str> {
        self.eat_name().ok_or_else(|| self.expected("a name"))
    }

    /// Reads a directive or a modifier, if one is next, and returns it without its dot.
    pub fn eat_dotted(&mut self) -> Option<&'a str> {
        let tail = self.rest.strip_prefix('.')?;
        Some(&self.advance(1 + run(tail, b"_:"))[1..])
    }

    pub fn dotted(&mut self, what: &str) -> Result<&'a str> {
        self.eat_dotted().ok_or_else(|| self.expected(what))
    }

    /// Moves past a dot and `word`, if they are next.
    pub fn eat_directive(&mut self, word: &str) -> bool {
        let mut after = self.clone();
        let found = after.eat_dotted() == Some(word);
        if found {
            *self = after;
        }
        found
    }

    pub fn expect_directive(&mut self, word: &str) -> Result<()> {
        if self.eat_directive(word) { Ok(()) } else { Err(self.expected(&format!("`.{word}`"))) }
    }

    pub fn number<T>(&mut self, what: &str, interpret: impl Fn(&str) -> Option<T>) -> Result<T> {
        self.eat_number(interpret).ok_or_else(|| self.expected(what))
    }

    /// Reads a token that starts with a digit, if one is next and `interpret` accepts it.
    pub fn eat_number<T>(&mut self, interpret: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut len = run(self.rest, b".");
        let (digits, tail) = self.rest.split_at(len);
        let is_decimal = |mantissa: &str| mantissa.parse::<f64>().is_ok();
        if tail.starts_with(['+', '-']) && digits.strip_suffix(['e', 'E']).is_some_and(is_decimal) {
            len += 1 + run(&tail[1..], b"");
        }
        let token = Some(&self.rest[..len]).filter(|t| t.starts_with(|c: char| c.is_ascii_digit()));
        let value = token.and_then(interpret)?;
        self.advance(len);
        Some(value)
    }

    /// How many items, with commas between them, come before `end`.
    pub fn items_before(&self, end: char) -> usize {
        let mut ahead = self.clone();
        let mut items = 1;
        while !ahead.at_end() && !ahead.starts_with(end) {
            items += usize::from(ahead.advance(1) == ",");
        }
        items
    }

    pub fn skip_string(&mut self) -> Result<()> {
        let len = self.rest.strip_prefix('"').and_then(|rest| rest.find('"'));
        self.advance(len.ok_or_else(|| self.expected("a string"))? + 2);
        Ok(())
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = self.rest.split_ascii_whitespace().next();
        let found = found.map_or("the end".to_owned(), |token| format!("`{token}`"));
        let error = ErrorKind::Syntax.because(format!("expected {what}, but found {found}"));
        Error { line: Some(self.line), ..error }
    }
}

/// How many letters, digits and `marks` start `text`.
fn run(text: &str, marks: &[u8]) -> usize {
    text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || marks.contains(byte)).count()
}
