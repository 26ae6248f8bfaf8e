//! The text format of protocol buffers. A field that the schema lacks is skipped, as in the binary format.

use prost::bytes::Bytes;
use xlift_hlo::{Error, Origin, Result, bail, ensure};

use crate::DataType;
use crate::footprint::Footprint;

const MAX_DEPTH: usize = 100;

pub(crate) fn parse_text<M: Field + Default>(file: &str, text: &[u8]) -> Result<M> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let (mut message, mut parser) =
        (M::default(), Parser { text, at: 0, depth: 0, footprint: Footprint::default() });
    message.read(&mut parser).map_err(|error| {
        let lines = || text[..parser.at].split(|&byte| byte == b'\n');
        let column = lines().next_back().map_or(0, <[u8]>::len) as u32 + 1;
        error
            .at(&Origin { name: Some(file.into()), line: lines().count() as u32, column })
            .in_file(file)
            .or_help(
                "check that the file is whole, and that it is UTF-8 text; a binary file must be named .pb",
            )
    })?;
    Ok(message)
}

/// The value of a field. A repeated field is read once for each time that its name appears.
pub(crate) trait Field {
    fn read(&mut self, parser: &mut Parser<'_>) -> Result<()>;
}

pub(crate) struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
    footprint: Footprint,
}

impl<'a> Parser<'a> {
    /// Reads the fields in braces, or those of the whole file, passing each one's name to `field`.
    pub fn message(&mut self, mut field: impl FnMut(&str, &mut Self) -> Result<()>) -> Result<()> {
        let end = match self.depth {
            0 => None,
            MAX_DEPTH => bail!("messages nest more than {MAX_DEPTH} deep"),
            _ => {
                let end = self.eat(b'{').then_some(b'}').or_else(|| self.eat(b'<').then_some(b'>'));
                Some(end.ok_or_else(|| self.expected("`{`"))?)
            }
        };
        self.depth += 1;
        while self.peek() != end {
            let extension = self.eat(b'[');
            let name = self.word(if end.is_some() { "a field's name or `}`" } else { "a field's name" })?;
            ensure!(!extension || self.eat(b']'), "expected `]`");
            self.eat(b':');
            if self.eat(b'[') {
                while !self.eat(b']') {
                    field(name, self)?;
                    self.eat(b',');
                }
            } else {
                field(name, self)?;
            }
            let _ = self.eat(b',') || self.eat(b';');
        }
        self.at += usize::from(end.is_some());
        self.depth -= 1;
        Ok(())
    }

    pub fn skip(&mut self) -> Result<()> {
        match self.peek() {
            Some(b'{' | b'<') => self.message(|_, parser| parser.skip()),
            Some(b'"' | b'\'') => self.string().map(drop),
            _ => self.word("a value").map(drop),
        }
    }

    /// The next byte that is not space or a comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b'#' => drop(self.take_while(usize::MAX, |byte| !b"\r\n".contains(&byte))),
                byte if byte.is_ascii_whitespace() => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn take_while(&mut self, most: usize, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let length = rest.iter().take(most).take_while(|&&byte| wanted(byte)).count();
        self.at += length;
        &rest[..length]
    }

    fn expected(&mut self, what: &str) -> Error {
        Error::new(match self.peek() {
            Some(byte) => format!("expected {what}, not `{}`", byte.escape_ascii()),
            None => format!("expected {what}, but the file ends"),
        })
    }

    /// A name or a number.
    fn word(&mut self, what: &str) -> Result<&'a str> {
        self.peek();
        let word =
            self.take_while(usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"_.+-/".contains(&byte));
        str::from_utf8(word).ok().filter(|word| !word.is_empty()).ok_or_else(|| self.expected(what))
    }

    fn scalar<T>(&mut self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let word = self.word(what)?;
        parse(word).ok_or_else(|| {
            self.at -= word.len();
            Error::new(format!("expected {what}, not `{word}`"))
        })
    }

    /// One quoted string, or several in a row.
    fn string(&mut self) -> Result<Vec<u8>> {
        if !matches!(self.peek(), Some(b'"' | b'\'')) {
            return Err(self.expected("a quoted string"));
        }
        let mut bytes = Vec::new();
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.at += 1;
            loop {
                bytes.extend(self.take_while(usize::MAX, |byte| ![quote, b'\\', b'\n'].contains(&byte)));
                match self.take_while(1, |byte| byte != b'\n') {
                    b"\\" => self.escape(&mut bytes)?,
                    [] => bail!("this string has no closing quote"),
                    _ => break,
                }
            }
        }
        Ok(bytes)
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        if let Some(code) = self.digits(3, 8) {
            bytes.push(code as u8);
            return Ok(());
        }
        let invalid = || Error::new("this string has an invalid escape");
        match *self.take_while(1, |_| true) {
            [b'x' | b'X'] => bytes.push(self.digits(2, 16).ok_or_else(invalid)? as u8),
            [kind @ (b'u' | b'U')] => {
                let code = self.digits(if kind == b'u' { 4 } else { 8 }, 16).and_then(char::from_u32);
                bytes.extend(code.ok_or_else(invalid)?.to_string().bytes());
            }
            [letter] => {
                let i = b"abfnrtv\\'\"?".iter().position(|&known| known == letter).ok_or_else(invalid)?;
                bytes.push(b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[i]);
            }
            _ => return Err(invalid()),
        }
        Ok(())
    }

    fn digits(&mut self, most: usize, radix: u32) -> Option<u32> {
        let digits = self.take_while(most, |byte| char::from(byte).is_digit(radix));
        u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
    }
}

fn integer<T: TryFrom<i128>>(word: &str) -> Option<T> {
    let (sign, digits) = word.strip_prefix('-').map_or((1, word), |digits| (-1, digits));
    let magnitude = match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    (sign * i128::from(magnitude.ok()?)).try_into().ok()
}

fn float<T: std::str::FromStr>(word: &str) -> Option<T> {
    word.parse().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok())
}

fn boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "True" | "t" | "1" => Some(true),
        "false" | "False" | "f" | "0" => Some(false),
        _ => None,
    }
}

macro_rules! fields {
    ($($ty:ty: |$parser:ident| $read:expr,)+) => {
        $(impl Field for $ty {
            fn read(&mut self, $parser: &mut Parser<'_>) -> Result<()> {
                $read.map(|value| *self = value)
            }
        })+
    };
}

fields! {
    // `DataType` is the schema's only enum.
    i32: |p| p.scalar("an integer or a type", |word| integer(word).or_else(|| Some(DataType::from_name(word)?.0))),
    i64: |p| p.scalar("an integer", integer),
    u32: |p| p.scalar("an integer", integer),
    u64: |p| p.scalar("an integer", integer),
    f32: |p| p.scalar("a number", float),
    f64: |p| p.scalar("a number", float),
    bool: |p| p.scalar("true or false", boolean),
    Vec<u8>: |p| p.string(),
    Bytes: |p| p.string().map(Bytes::from),
    String: |p| String::from_utf8(p.string()?).map_err(|_| Error::new("this string is not UTF-8")),
}

impl<T: Field + Default> Field for Vec<T> {
    fn read(&mut self, parser: &mut Parser<'_>) -> Result<()> {
        parser.footprint.add_entries::<T>(1)?;
        let mut item = T::default();
        item.read(parser).map(|()| self.push(item))
    }
}

impl<T: Field + Default> Field for Option<T> {
    fn read(&mut self, parser: &mut Parser<'_>) -> Result<()> {
        self.get_or_insert_default().read(parser)
    }
}

impl<T: Field> Field for Box<T> {
    fn read(&mut self, parser: &mut Parser<'_>) -> Result<()> {
        parser.footprint.add(size_of::<T>())?;
        T::read(self, parser)
    }
}
