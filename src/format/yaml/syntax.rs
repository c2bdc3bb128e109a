//! As much of YAML as profiles use: mappings and sequences in both styles, scalars of one line, and comments.
//!
//! A large program's profile has tens of millions of scalars. So the caller pulls each value that it expects straight
//! from the text, and there are no tokens, events or trees in between.

use std::borrow::Cow;
use std::fmt::Display;

use anyhow::{Error, Result, anyhow};
use bstr::ByteSlice;

/// Bounds the recursion on a damaged file. A real profile nests seven deep.
const DEPTH_LIMIT: u32 = 32;

pub struct Reader<'a> {
    text: &'a [u8],
    at: usize,
    line_start: usize,
    /// The leftmost column in which the next value may start. Anything further left belongs to an enclosing block.
    margin: usize,
    /// Between brackets or braces, where columns mean nothing.
    in_flow: bool,
    depth: u32,
}

impl<'a> Reader<'a> {
    /// Reads a text that is one document, between `---` and `...`.
    pub fn document(text: &'a [u8], read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut reader = Self { text, at: 0, line_start: 0, margin: 0, in_flow: false, depth: 0 };
        reader.expect(b"---", "expected `---`")?;
        read(&mut reader)?;
        reader.expect(b"...", "expected the closing `...`; the file may be cut short")?;
        match reader.peek() {
            Some(_) => Err(reader.error("there is more after the closing `...`; join profiles with merge-fdata")),
            None => Ok(()),
        }
    }

    /// An error at the current line. Lines are counted only here, so reading a good profile does not pay for it.
    pub fn error(&self, cause: impl Display) -> Error {
        anyhow!("line {}: {cause}", self.text[..self.at].find_iter("\n").count() + 1)
    }

    /// Calls `value` with each key. It must read that key's value, or skip it.
    pub fn mapping(&mut self, mut value: impl FnMut(&mut Self, &[u8]) -> Result<()>) -> Result<()> {
        let mut pair = |reader: &mut Self| {
            let key = reader.word()?;
            reader.expect(b":", "expected a key and a colon")?;
            value(reader, &key)
        };
        if self.is_absent() {
            return Ok(());
        }
        if self.in_flow || self.peek() == Some(b'{') {
            return self.flow(b"{", b'}', pair);
        }
        let column = self.column();
        self.block(column, |_| true, &mut pair)
    }

    /// Calls `item` for each item, which it must read or skip.
    pub fn sequence(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if self.is_at_dash() {
            return self.block(self.column(), Self::is_at_dash_here, |reader| {
                reader.at += 1;
                item(reader)
            });
        }
        if self.is_absent() { Ok(()) } else { self.flow(b"[", b']', item) }
    }

    pub fn scalar(&mut self) -> Result<Cow<'a, [u8]>> {
        if self.is_absent() { Ok(Cow::default()) } else { self.word() }
    }

    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let word = self.scalar()?;
        let (digits, radix) = word.strip_prefix(b"0x").map_or((&word[..], 10), |digits| (digits, 16));
        let number = parse_digits(digits, radix).and_then(|number| T::try_from(number).ok());
        number.ok_or_else(|| self.error(format_args!("expected a number of up to {} bits", 8 * size_of::<T>())))
    }

    pub fn skip(&mut self) -> Result<()> {
        let is_sequence = self.is_at_dash();
        if !is_sequence && self.is_absent() {
            return Ok(());
        }
        if is_sequence || self.peek() == Some(b'[') {
            return self.sequence(Self::skip);
        }
        if self.peek() != Some(b'{') {
            let start = self.at;
            self.word()?;
            if self.text.get(self.at) != Some(&b':') {
                return Ok(());
            }
            self.at = start;
        }
        self.mapping(|reader, _| reader.skip())
    }

    /// Reads the items that start in one column.
    fn block(
        &mut self,
        column: usize,
        continues: impl Fn(&Self) -> bool,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.descend()?;
        loop {
            self.margin = column + 1;
            item(self)?;
            if self.is_at_end() || self.column() < column || (self.column() == column && !continues(self)) {
                self.depth -= 1;
                return Ok(());
            }
            if self.column() > column {
                return Err(self.error("this is indented too far, or follows a whole value"));
            }
        }
    }

    fn flow(&mut self, open: &[u8], close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open, if close == b']' { "expected a list" } else { "expected keys and values" })?;
        self.descend()?;
        let was_in_flow = std::mem::replace(&mut self.in_flow, true);
        while self.peek() != Some(close) {
            item(self)?;
            if self.peek() != Some(close) {
                self.expect(b",", "expected a comma or a closing bracket")?;
            }
        }
        (self.at, self.in_flow, self.depth) = (self.at + 1, was_in_flow, self.depth - 1);
        Ok(())
    }

    fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > DEPTH_LIMIT { Err(self.error("this is nested too deeply")) } else { Ok(()) }
    }

    /// Passes blanks and comments, and gives the byte after them.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t' | b'\r' => self.at += 1,
                b'\n' => (self.at, self.line_start) = (self.at + 1, self.at + 1),
                b'#' => self.at += self.rest().find_byte(b'\n').unwrap_or(self.rest().len()),
                byte => return Some(byte),
            }
        }
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn column(&self) -> usize {
        self.at - self.line_start
    }

    fn expect(&mut self, wanted: &[u8], cause: &str) -> Result<()> {
        self.peek();
        if !self.rest().starts_with(wanted) {
            return Err(self.error(cause));
        }
        self.at += wanted.len();
        Ok(())
    }

    fn is_at_end(&mut self) -> bool {
        self.peek().is_none() || (self.column() == 0 && matches!(self.rest().first_chunk(), Some(b"..." | b"---")))
    }

    /// Whether the next value has been left out, as after a key with nothing following it.
    fn is_absent(&mut self) -> bool {
        self.is_at_end() || (!self.in_flow && self.column() < self.margin)
    }

    /// A sequence may stand in its key's own column.
    fn is_at_dash(&mut self) -> bool {
        self.peek();
        !self.in_flow && self.column() + 1 >= self.margin && self.is_at_dash_here()
    }

    fn is_at_dash_here(&self) -> bool {
        matches!(self.rest(), [b'-', next, ..] if next.is_ascii_whitespace())
    }

    fn word(&mut self) -> Result<Cow<'a, [u8]>> {
        if let Some(quote @ (b'\'' | b'"')) = self.peek() {
            return self.quoted(quote).map(Cow::Owned).ok_or_else(|| self.error("a quoted string is damaged"));
        }
        let rest = self.rest();
        let ends = |index: &usize| match rest[*index] {
            b'\n' => true,
            b',' | b']' | b'}' => self.in_flow,
            b':' => rest.get(index + 1).is_none_or(u8::is_ascii_whitespace),
            b'#' => rest[..*index].last().is_some_and(u8::is_ascii_whitespace),
            _ => false,
        };
        let length = (0..rest.len()).find(ends).unwrap_or(rest.len());
        self.at += length;
        Ok(rest[..length].trim_ascii_end().into())
    }

    fn quoted(&mut self, quote: u8) -> Option<Vec<u8>> {
        let (mut word, mut rest) = (Vec::new(), &self.rest()[1..]);
        loop {
            rest = match (quote, rest) {
                (_, [] | [b'\n', ..]) => return None,
                (b'\'', [b'\'', b'\'', rest @ ..]) => {
                    word.push(b'\'');
                    rest
                }
                (b'"', [b'\\', rest @ ..]) => unescape(rest, &mut word)?,
                (_, [byte, rest @ ..]) if *byte == quote => {
                    self.at = self.text.len() - rest.len();
                    return Some(word);
                }
                (_, [byte, rest @ ..]) => {
                    word.push(*byte);
                    rest
                }
            };
        }
    }
}

fn parse_digits(digits: &[u8], radix: u32) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0_u64, |value, &byte| {
        value.checked_mul(radix.into())?.checked_add(char::from(byte).to_digit(radix)?.into())
    })
}

/// Reads what follows a backslash, and returns the text after that. A symbol is bytes, so `\x` gives one byte.
fn unescape<'a>(text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let (&letter, rest) = text.split_first()?;
    let (digits, rest) = rest.split_at_checked(match letter {
        b'x' => 2,
        b'u' => 4,
        b'U' => 8,
        _ => 0,
    })?;
    let character = match letter {
        b'x' => {
            word.push(parse_digits(digits, 16)? as u8);
            return Some(rest);
        }
        b'u' | b'U' => char::from_u32(parse_digits(digits, 16)? as u32)?,
        _ => "\0\x07\x08\t\n\x0b\x0c\r\x1b \"/\\\u{85}\u{a0}\u{2028}\u{2029}"
            .chars()
            .nth(b"0abtnvfre \"/\\N_LP".find_byte(letter)?)?,
    };
    word.extend(character.encode_utf8(&mut [0; 4]).bytes());
    Some(rest)
}
