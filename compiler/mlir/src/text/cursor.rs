//! The tokens of MLIR text. The cursor always rests on the first byte of a token, or at the end.

use std::borrow::Cow;
use std::sync::Arc;

use xlift_hlo::{Error, Origin, Result};

const LINE_ENDS: [char; 2] = ['\n', '\r'];

pub(super) struct Cursor<'a> {
    name: Arc<str>,
    text: &'a str,
    pub position: usize,
    first_line: u32,
    /// The last place asked for, so that lines are counted only once.
    mark: Mark,
}

#[derive(Clone, Copy)]
struct Mark {
    position: usize,
    line: u32,
    line_start: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(name: Arc<str>, text: &'a str, first_line: u32) -> Self {
        let mark = Mark { position: 0, line: first_line, line_start: 0 };
        let mut cursor = Self { name, text, position: 0, first_line, mark };
        cursor.advance(0);
        cursor
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position..]
    }

    /// The next byte, or 0 at the end.
    pub fn peek(&self) -> u8 {
        self.text.as_bytes().get(self.position).copied().unwrap_or(0)
    }

    /// Moves past `len` bytes, and then past spaces and comments.
    pub fn advance(&mut self, len: usize) {
        self.position += len;
        loop {
            match self.peek() {
                b' ' | b'\n' | b'\t' | b'\r' => self.position += 1,
                b'/' if self.rest().starts_with(b"//") => {
                    self.position += self.text[self.position..].find(LINE_ENDS).unwrap_or(self.rest().len());
                }
                _ => return,
            }
        }
    }

    /// Consumes and returns the next `len` bytes, which must end on a character's boundary.
    pub fn take(&mut self, len: usize) -> &'a str {
        let token = &self.text[self.position..self.position + len];
        self.advance(len);
        token
    }

    pub fn since(&self, start: usize) -> &'a str {
        self.text[start..self.position].trim_end()
    }

    #[inline]
    pub fn eat(&mut self, punctuation: &str) -> bool {
        let found = self.rest().starts_with(punctuation.as_bytes());
        if found {
            self.advance(punctuation.len());
        }
        found
    }

    #[inline]
    pub fn expect(&mut self, punctuation: &str) -> Result<()> {
        if self.eat(punctuation) { Ok(()) } else { Err(self.expected(&format!("`{punctuation}`"))) }
    }

    /// The length of the run of name characters that starts `skip` bytes ahead.
    pub fn name_len(&self, skip: usize) -> usize {
        let rest = self.rest().get(skip..).unwrap_or_default();
        rest.iter().position(|&c| !(c.is_ascii_alphanumeric() || b"_.$".contains(&c))).unwrap_or(rest.len())
    }

    /// The next bare identifier, or nothing.
    pub fn peek_word(&self) -> &'a str {
        let len = if self.peek().is_ascii_digit() { 0 } else { self.name_len(0) };
        &self.text[self.position..self.position + len]
    }

    pub fn word(&mut self) -> Result<&'a str> {
        match self.peek_word().len() {
            0 => Err(self.expected("a name")),
            len => Ok(self.take(len)),
        }
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.rest().starts_with(word.as_bytes()) && self.name_len(word.len()) == 0 && self.eat(word)
    }

    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    /// The name after a sigil such as `%` or `#`.
    pub fn sigil_name(&mut self, sigil: u8) -> Result<&'a str> {
        let mut len = 1 + self.name_len(1);
        while self.rest().get(len) == Some(&b'-') && self.name_len(len + 1) > 0 {
            len += 1 + self.name_len(len + 1);
        }
        if self.peek() != sigil || len == 1 {
            return Err(self.expected(&format!("a name that starts with `{}`", sigil as char)));
        }
        Ok(&self.take(len)[1..])
    }

    /// The text of an integer, a float or a word such as `true`.
    pub fn literal(&mut self) -> &'a str {
        let rest = self.rest();
        let mut len = usize::from(matches!(self.peek(), b'-' | b'+'));
        len += self.name_len(len);
        if matches!(rest[..len].last(), Some(b'e' | b'E')) && matches!(rest.get(len), Some(b'-' | b'+')) {
            len += 1 + self.name_len(len + 1);
        }
        self.take(len)
    }

    /// A decimal integer, which a letter may follow directly.
    pub fn integer<T: std::str::FromStr>(&mut self) -> Result<T> {
        let sign = usize::from(self.peek() == b'-');
        let len = sign + self.rest()[sign..].iter().take_while(|c| c.is_ascii_digit()).count();
        let value =
            self.text[self.position..][..len].parse().map_err(|_| self.expected("an integer in range"))?;
        self.advance(len);
        Ok(value)
    }

    /// The text between quotes, with its escapes as they are.
    pub fn raw_string(&mut self) -> Result<&'a str> {
        if self.peek() != b'"' {
            return Err(self.expected("a string"));
        }
        let quoted = self.take(self.string_end(self.position)? - self.position);
        Ok(&quoted[1..quoted.len() - 1])
    }

    /// The position after the string that opens at `start`.
    fn string_end(&self, start: usize) -> Result<usize> {
        let mut end = start + 1;
        loop {
            let unclosed = || self.error_at(start, "this string is never closed");
            let piece = &self.text[end..];
            let len = piece.find('"').ok_or_else(unclosed)?;
            end += len + 1;
            if piece[..len].bytes().rev().take_while(|&c| c == b'\\').count() % 2 == 0 {
                return Ok(end);
            }
        }
    }

    pub fn bytes(&mut self) -> Result<Cow<'a, [u8]>> {
        let start = self.position;
        unescape(self.raw_string()?).ok_or_else(|| self.error_at(start, "this string has an unknown escape"))
    }

    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        Ok(match self.bytes()? {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        })
    }

    /// The position after the bracket that closes the one at `start`.
    pub fn group_end(&self, start: usize) -> Result<usize> {
        let bytes = self.text.as_bytes();
        let (mut at, mut depth) = (start, 0usize);
        while let Some(&c) = bytes.get(at) {
            at += 1;
            match c {
                b'<' | b'(' | b'[' | b'{' => depth += 1,
                b'>' | b')' | b']' | b'}' if depth <= 1 => return Ok(at),
                b'>' | b')' | b']' | b'}' => depth -= 1,
                b'-' if bytes.get(at) == Some(&b'>') => at += 1,
                b'"' => at = self.string_end(at - 1)?,
                b'/' if bytes.get(at) == Some(&b'/') => {
                    at += self.text[at..].find(LINE_ENDS).unwrap_or(bytes.len() - at)
                }
                _ => {}
            }
        }
        Err(self.error_at(start, "this bracket is never closed"))
    }

    /// Skips the bracketed group that opens here, and returns what is inside.
    pub fn group(&mut self, open: &str) -> Result<&'a str> {
        if !self.rest().starts_with(open.as_bytes()) {
            return Err(self.expected(&format!("`{open}`")));
        }
        let group = self.take(self.group_end(self.position)? - self.position);
        Ok(&group[1..group.len() - 1])
    }

    /// The line and column here, which must not be before the last place asked for.
    pub fn place(&mut self) -> (u32, u32) {
        self.mark = self.moved(self.mark, self.position);
        self.mark.place()
    }

    fn moved(&self, mark: Mark, position: usize) -> Mark {
        let passed = &self.text.as_bytes()[mark.position..position];
        let lines = passed.iter().map(|&c| u32::from(c == b'\n')).fold(0, u32::wrapping_add);
        let last = passed.iter().rposition(|&c| c == b'\n');
        let line_start = last.map_or(mark.line_start, |at| mark.position + at + 1);
        Mark { position, line: mark.line.saturating_add(lines), line_start }
    }

    pub fn origin_at(&self, position: usize) -> Origin {
        let (line, column) =
            self.moved(Mark { position: 0, line: self.first_line, line_start: 0 }, position).place();
        Origin { name: Some(self.name.clone()), line, column }
    }

    #[cold]
    pub fn error_at(&self, position: usize, problem: impl Into<String>) -> Error {
        Error::new(problem).at(&self.origin_at(position))
    }

    #[cold]
    pub fn expected(&self, wanted: &str) -> Error {
        let next = self.text[self.position..].split_whitespace().next();
        let found = next.map_or("the end of the file".into(), |next| {
            format!("`{}`", next.chars().take(24).flat_map(char::escape_debug).collect::<String>())
        });
        self.error_at(self.position, format!("expected {wanted}, but found {found}"))
    }
}

impl Mark {
    fn place(self) -> (u32, u32) {
        (self.line, (self.position - self.line_start + 1) as u32)
    }
}

fn unescape(raw: &str) -> Option<Cow<'_, [u8]>> {
    if !raw.contains('\\') {
        return Some(raw.as_bytes().into());
    }
    let digit = |c: u8| (c as char).to_digit(16).map(|digit| digit as u8);
    let (mut input, mut output) = (raw.bytes(), Vec::with_capacity(raw.len()));
    while let Some(c) = input.next() {
        output.push(match c {
            b'\\' => match input.next()? {
                b'n' => b'\n',
                b't' => b'\t',
                same @ (b'\\' | b'"') => same,
                high => digit(high)? << 4 | digit(input.next()?)?,
            },
            _ => c,
        });
    }
    Some(output.into())
}
