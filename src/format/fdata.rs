//! BOLT's text profile format, fdata.
//!
//! Each line is one record, made of places and counts. A place is `KIND NAME OFFSET`, with the offset in hexadecimal.
//!
//! ```text
//! 1 main a0 1 helper/1 0 2 7      a branch: from, to, mispredictions, count
//! 1 main a0 7                     a sample: place, count (only after a `no_lbr` line)
//! 4 main a0 4 table 10 7          a memory access, which has kinds 3 to 5
//! ```
//!
//! Nothing spans two lines, so chunks of a large profile are parsed in parallel.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::io::Write;
use std::ops::AddAssign;

use anyhow::{Result, anyhow, bail};
use bstr::ByteSlice;
use rayon::prelude::*;

const CHUNK_SIZE: usize = 256 << 10;
const EXCERPT_LENGTH: usize = 80;
pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A place in the profiled program.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location<'a> {
    /// The function's name, unescaped. `None` is code outside the binary.
    pub name: Option<Cow<'a, [u8]>>,
    /// The bytes from the start of the function.
    pub offset: u64,
}

/// One line of a profile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Record<'a> {
    /// A jump, a fall-through or a call.
    Branch {
        /// The instruction that control left.
        from: Location<'a>,
        /// Where control went.
        to: Location<'a>,
        /// How often.
        count: u64,
    },
    /// An instruction that a sampling profiler interrupted.
    Sample {
        /// The instruction.
        at: Location<'a>,
        /// How often.
        count: u64,
    },
}

/// Passes each branch or sample to `convert`, on any thread, and returns the results in the order of the file. Each
/// chunk of the file is converted by a clone of its own, which may remember the records before.
///
/// One bad line fails the whole profile, and the error names the first.
pub fn parse<'a, T: Send>(text: &'a [u8], convert: impl FnMut(Record<'a>) -> T + Clone + Sync) -> Result<Vec<T>> {
    let text = Text::new(text)?;
    let chunks: Vec<Result<Vec<T>, BadLine>> =
        text.chunks().into_par_iter().map(|chunk| parse_chunk(chunk, text.is_sampled, convert.clone())).collect();
    let mut records = Vec::with_capacity(chunks.iter().flatten().map(Vec::len).sum());
    for chunk in chunks {
        records.extend(chunk.map_err(|bad| bad.report(text.bytes))?);
    }
    Ok(records)
}

/// The numbers that end a record. Their sums stop at the largest number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Counts {
    pub mispredicted: u64,
    pub count: u64,
}

impl Counts {
    pub fn map(self, change: impl Fn(u64) -> u64) -> Self {
        Self { mispredicted: change(self.mispredicted), count: change(self.count) }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.mispredicted = self.mispredicted.saturating_add(other.mispredicted);
        self.count = self.count.saturating_add(other.count);
    }
}

/// A profile of which only the headers have been read.
pub struct Text<'a> {
    bytes: &'a [u8],
    pub is_sampled: bool,
}

impl<'a> Text<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        refuse_other_formats(bytes)?;
        let is_sampled = lines(bytes).map_while(Header::parse).any(|header| header != Header::Translated);
        Ok(Self { bytes, is_sampled })
    }

    pub fn has_records(&self) -> bool {
        lines(self.bytes).any(|line| Header::parse(line).is_none())
    }

    /// The text in chunks of whole lines, each large enough to be worth a parallel task.
    pub fn chunks(&self) -> Vec<&'a [u8]> {
        line_aligned_chunks(self.bytes)
    }

    /// Checks one of this text's lines. For a record, gives its places in their canonical spelling, each followed by a
    /// blank, and its counts. A header or a blank line gives `None`.
    pub fn tidy(&self, line: &[u8]) -> Result<Option<(Vec<u8>, Counts)>> {
        let line = line.trim_ascii();
        let tidy = || {
            parse_line(line, self.is_sampled)?;
            Header::parse(line).is_none().then(|| respell(line, self.is_sampled)).transpose()
        };
        if line.is_empty() { Ok(None) } else { tidy().map_err(|cause| BadLine { line, cause }.report(self.bytes)) }
    }
}

/// The lines that are not blank, trimmed.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.lines().map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
}

pub fn is_memory_access(line: &[u8]) -> bool {
    matches!(line, [b'3'..=b'5', ..])
}

fn respell(line: &[u8], sampled: bool) -> Result<(Vec<u8>, Counts), Cause> {
    let (mut fields, mut places) = (Fields(line), Vec::with_capacity(line.len()));
    let is_memory = is_memory_access(line);
    for _ in 0..if sampled && !is_memory { 1 } else { 2 } {
        let kind = match fields.word(Field::Kind)?[0] {
            second_spelling @ (b'2' | b'5') => second_spelling - 1,
            kind => kind,
        };
        put_place(kind, &fields.name()?, fields.number(Field::Offset)?, &mut places);
    }
    let mispredicted = if sampled || is_memory { 0 } else { fields.number(Field::Mispredictions)? };
    Ok((places, Counts { mispredicted, count: fields.number(Field::Count)? }))
}

/// Orders tidy places by name and offset. llvm-bolt wants memory accesses last.
pub fn rank(places: &[u8]) -> impl Ord + Send + '_ {
    let mut fields = Fields(places);
    let mut place = || {
        let kind = fields.word(Field::Kind).ok()?[0];
        Some((fields.name().ok()?, fields.number(Field::Offset).ok()?, kind))
    };
    (is_memory_access(places), place(), place())
}

/// The lines that start a profile, in the only order that llvm-bolt reads. A profile of samples names its events.
pub fn headers(events: Option<&BTreeSet<Vec<u8>>>, is_translated: bool) -> Vec<u8> {
    let mut text = Vec::new();
    if let Some(events) = events {
        text = bstr::join(" ", std::iter::once(&b"no_lbr"[..]).chain(events.iter().map(Vec::as_slice)));
        text.push(b'\n');
    }
    text.extend(if is_translated { &b"boltedcollection\n"[..] } else { b"" });
    text
}

pub fn put_branch(from: &Location<'_>, to: &Location<'_>, counts: Counts, out: &mut Vec<u8>) {
    from.put(out);
    to.put(out);
    let _ = writeln!(out, "{} {}", counts.mispredicted, counts.count);
}

pub fn put_sample(at: &Location<'_>, count: u64, out: &mut Vec<u8>) {
    at.put(out);
    let _ = writeln!(out, "{count}");
}

impl Location<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let (kind, name) = self.name.as_deref().map_or((b'0', &b"[unknown]"[..]), |name| (b'1', name));
        put_place(kind, name, self.offset, out);
    }
}

fn put_place(kind: u8, name: &[u8], offset: u64, out: &mut Vec<u8>) {
    out.extend([kind, b' ']);
    escape(name, out);
    let _ = write!(out, " {offset:x} ");
}

/// Appends a function's name as a profile spells it.
///
/// The format cannot hold a line break. One becomes `?`, which costs that function its profile and spares the others.
pub fn escape(name: &[u8], out: &mut Vec<u8>) {
    for &byte in name {
        match byte {
            b' ' | b'\\' => out.extend([b'\\', byte]),
            b'\n' => out.push(b'?'),
            _ => out.push(byte),
        }
    }
}

/// Undoes [`escape`].
pub fn unescape(spelled: &[u8]) -> Cow<'_, [u8]> {
    Fields(spelled).name().unwrap_or_default()
}

fn refuse_other_formats(text: &[u8]) -> Result<()> {
    if text.trim_ascii_start().starts_with(b"---") {
        bail!("this is a YAML profile, and not fdata");
    }
    // The second spelling comes from a big-endian machine.
    if text.starts_with(b"PERFILE2") || text.starts_with(b"2ELIFREP") {
        bail!("this is a perf.data recording; perf2bolt makes a profile of it");
    }
    super::foreign::refuse(text)
}

fn line_aligned_chunks(mut text: &[u8]) -> Vec<&[u8]> {
    let mut chunks = Vec::new();
    while let Some(newline) = text.get(CHUNK_SIZE..).and_then(|tail| tail.find_byte(b'\n')) {
        let (chunk, rest) = text.split_at(CHUNK_SIZE + newline + 1);
        chunks.push(chunk);
        text = rest;
    }
    chunks.push(text);
    chunks
}

fn parse_chunk<'a, T>(
    chunk: &'a [u8],
    sampled: bool,
    mut convert: impl FnMut(Record<'a>) -> T,
) -> Result<Vec<T>, BadLine<'a>> {
    let mut records = Vec::new();
    for line in lines(chunk) {
        records.extend(parse_line(line, sampled).map_err(|cause| BadLine { line, cause })?.map(&mut convert));
    }
    Ok(records)
}

/// Gives `None` for a valid line that has no use here: a header or a memory access.
fn parse_line(line: &[u8], sampled: bool) -> Result<Option<Record<'_>>, Cause> {
    // Headers may recur, because people join profiles with `cat`.
    match Header::parse(line) {
        Some(Header::Samples { .. }) if !sampled => return Err(Cause::LateHeader),
        Some(_) => return Ok(None),
        None => {}
    }
    let mut fields = Fields(line);
    let record = if is_memory_access(line) {
        fields.location(b'3')?;
        fields.location(b'3')?;
        fields.number(Field::Count)?;
        None
    } else if sampled {
        Some(Record::Sample { at: fields.location(b'0')?, count: fields.number(Field::Count)? })
    } else {
        let from = fields.location(b'0')?;
        let before_target = fields;
        let to = fields.location(b'0').map_err(|cause| before_target.blame_missing_header(cause))?;
        fields.number(Field::Mispredictions)?;
        Some(Record::Branch { from, to, count: fields.number(Field::Count)? })
    };
    if fields.0.is_empty() { Ok(record) } else { Err(Cause::Trailing) }
}

#[derive(PartialEq, Eq)]
pub enum Header<'a> {
    /// The records are samples, not branches.
    Samples { events: &'a [u8] },
    /// The profile was taken from an optimized binary and mapped back, which changes nothing for a reader.
    Translated,
}

impl<'a> Header<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        match line.strip_prefix(b"no_lbr") {
            Some(events @ ([] | [b' ' | b'\t', ..])) => Some(Self::Samples { events }),
            _ => (line == b"boltedcollection").then_some(Self::Translated),
        }
    }
}

/// The unread part of a line. It never starts with a blank.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize, field: Field) -> Result<&'a [u8], Cause> {
        let (word, rest) = self.0.split_at(length.min(self.0.len()));
        self.0 = rest.trim_ascii_start();
        if word.is_empty() { Err(Cause::Missing(field)) } else { Ok(word) }
    }

    fn word(&mut self, field: Field) -> Result<&'a [u8], Cause> {
        self.take(self.0.iter().position(u8::is_ascii_whitespace).unwrap_or(self.0.len()), field)
    }

    fn number(&mut self, field: Field) -> Result<u64, Cause> {
        let radix = if field == Field::Offset { 16 } else { 10 };
        self.word(field)?.iter().try_fold(0u64, |value, &byte| {
            let digit = char::from(byte).to_digit(radix).ok_or(Cause::Invalid(field))?;
            let value = value.checked_mul(radix.into()).and_then(|value| value.checked_add(digit.into()));
            value.ok_or(Cause::TooLarge(field))
        })
    }

    fn name(&mut self) -> Result<Cow<'a, [u8]>, Cause> {
        let plain = self.0.find_byteset(b" \\").unwrap_or(self.0.len());
        if self.0.get(plain) != Some(&b'\\') {
            return self.take(plain, Field::Name).map(Cow::Borrowed);
        }
        let mut name = Vec::new();
        let mut length = 0;
        while let Some(&byte) = self.0.get(length).filter(|&&byte| byte != b' ') {
            length += if byte == b'\\' { 2 } else { 1 };
            name.extend(self.0.get(length - 1));
        }
        self.take(length, Field::Name).map(|_| Cow::Owned(name))
    }

    /// Reads a place. `unknown` is the kind that means "no symbol": 0 for code, and 3 for memory. The two kinds after
    /// it mean a global and a local symbol.
    fn location(&mut self, unknown: u8) -> Result<Location<'a>, Cause> {
        let named = match *self.word(Field::Kind)? {
            [kind] if (unknown..unknown + 3).contains(&kind) => kind != unknown,
            _ => return Err(Cause::Invalid(Field::Kind)),
        };
        let name = self.name()?;
        Ok(Location { name: named.then_some(name), offset: self.number(Field::Offset)? })
    }

    /// A better cause than `cause`, if a lone count stands where a branch has its target.
    fn blame_missing_header(self, cause: Cause) -> Cause {
        if !self.0.is_empty() && self.0.iter().all(u8::is_ascii_digit) { Cause::LooksSampled } else { cause }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Kind,
    Name,
    Offset,
    Mispredictions,
    Count,
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kind => "a symbol kind (0, 1 or 2)",
            Self::Name => "a function name",
            Self::Offset => "a hexadecimal offset",
            Self::Mispredictions => "a decimal misprediction count",
            Self::Count => "a decimal count",
        })
    }
}

#[derive(Clone, Copy)]
enum Cause {
    Missing(Field),
    Invalid(Field),
    TooLarge(Field),
    Trailing,
    LateHeader,
    LooksSampled,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(field) => write!(f, "the line ends where {field} should be"),
            Self::Invalid(field) => write!(f, "expected {field}"),
            Self::TooLarge(field) => write!(f, "{field} does not fit in 64 bits"),
            Self::Trailing => f.write_str("there is text after the count"),
            Self::LateHeader => f.write_str("a sample profile starts here, after branch records"),
            Self::LooksSampled => f.write_str("a branch is cut short, or this is a sample and `no_lbr` is missing"),
        }
    }
}

struct BadLine<'a> {
    line: &'a [u8],
    cause: Cause,
}

impl BadLine<'_> {
    /// `text` is what the line was sliced from. Lines are counted only now, so good profiles never pay for it.
    fn report(&self, text: &[u8]) -> anyhow::Error {
        let offset = self.line.as_ptr().addr() - text.as_ptr().addr();
        let number = text[..offset].find_iter("\n").count() + 1;
        anyhow!("line {number}: {}: `{}`", self.cause, excerpt(self.line))
    }
}

/// The start of a line, fit to be printed.
pub fn excerpt(line: &[u8]) -> String {
    let printable = |&byte: &u8| if byte == b' ' || byte.is_ascii_graphic() { char::from(byte) } else { '?' };
    let ellipsis = if line.len() > EXCERPT_LENGTH { "..." } else { "" };
    line.iter().take(EXCERPT_LENGTH).map(printable).chain(ellipsis.chars()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(text: &[u8]) -> Vec<Record<'_>> {
        parse(text, |record| record).unwrap()
    }

    fn error(text: &str) -> String {
        parse(text.as_bytes(), drop).unwrap_err().to_string()
    }

    fn at(name: &[u8], offset: u64) -> Location<'_> {
        Location { name: Some(name.into()), offset }
    }

    #[test]
    fn reads_branches_and_skips_memory_records() {
        let text = b"1 main a0 2 f/1 0 2 7\n0 [unknown] 0 1 main 0 0 18446744073709551615\n4 main 4 3 [heap] ff 9\n";
        let expected = [
            Record::Branch { from: at(b"main", 0xa0), to: at(b"f/1", 0), count: 7 },
            Record::Branch { from: Location { name: None, offset: 0 }, to: at(b"main", 0), count: u64::MAX },
        ];
        assert_eq!(records(text), expected);
    }

    #[test]
    fn reads_samples_under_either_order_of_headers() {
        for header in ["no_lbr", "no_lbr cycles:u:\nboltedcollection", "boltedcollection\r\n\nno_lbr a b"] {
            let text = format!("{header}\n1 main 1F 3\n");
            assert_eq!(records(text.as_bytes()), [Record::Sample { at: at(b"main", 0x1f), count: 3 }]);
            assert_eq!(records(text.repeat(2).as_bytes()).len(), 2);
        }
    }

    #[test]
    fn untidy_text_reads_like_tidy_text() {
        let untidy = b"\xef\xbb\xbf\r\n  1  f 1   1 g 0 0 5 \r\n \n\n1 g 2 1 g 4 0 6";
        assert_eq!(records(untidy), records(b"1 f 1 1 g 0 0 5\n1 g 2 1 g 4 0 6\n"));
        for empty in ["", "\n \r\n", "no_lbr\n", "\u{feff}"] {
            assert_eq!(records(empty.as_bytes()), []);
        }
    }

    #[test]
    fn errors_give_the_line_the_cause_and_an_excerpt() {
        assert_eq!(
            error("\n1 f 0 1 g 0 0\n"),
            "line 2: the line ends where a decimal count should be: `1 f 0 1 g 0 0`"
        );
        assert_eq!(error("\x7fELF\x1b"), "line 1: expected a symbol kind (0, 1 or 2): `?ELF?`");
        assert!(error(&"x".repeat(10_000)).len() < 200);
        for (text, cause) in [
            ("1 f 0x1 1 g 0 0 1", "expected a hexadecimal offset"),
            ("1 f 0 1 g 0 0 -1", "expected a decimal count"),
            ("1 f 0 1 g 0 0 18446744073709551616", "does not fit in 64 bits"),
            ("1 f 0 1 g 0 0 1 1", "text after the count"),
            ("1 f\\", "ends where a hexadecimal offset"),
            ("1 f 0 12", "`no_lbr` is missing"),
            ("1 f 0 1 g 0 0 1\nno_lbr", "after branch records"),
            ("---\nheader:\n", "a YAML profile, and not fdata"),
            ("PERFILE2h\0\0", "perf.data recording"),
        ] {
            assert!(error(text).contains(cause), "{text:?} gave {:?}", error(text));
        }
    }

    #[test]
    fn order_and_line_numbers_hold_across_chunks() {
        let text: String = (0..50_000).map(|count| format!("1 function 10 1 function 20 0 {count}\n")).collect();
        assert!(text.len() > 4 * CHUNK_SIZE);
        let count = |record| match record {
            Record::Branch { count, .. } | Record::Sample { count, .. } => count,
        };
        assert!(parse(text.as_bytes(), count).unwrap().into_iter().eq(0..50_000));
        assert!(error(&text.replace(" 20000\n", "\n").replace(" 45000\n", "\n")).starts_with("line 20001:"));
    }

    #[test]
    fn escaped_names_read_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let name: Vec<u8> = (0..rng.usize(1..12)).map(|_| b"ab/1 \\\xff"[rng.usize(..7)]).collect();
            let mut text = b"no_lbr\n1 ".to_vec();
            escape(&name, &mut text);
            text.extend(b" 8 1\n");
            assert_eq!(records(&text), [Record::Sample { at: at(&name, 8), count: 1 }]);
        }
    }

    #[test]
    fn damage_gives_records_or_a_printable_error() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let mut text = b"1 a\\ b 10 1 g 0 0 5\n0 [unknown] 0 1 g 0 0 1\n4 g 4 4 d 8 2\n".to_vec();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..text.len());
                text[at] = b"\\ \n\r\0\xff19z"[rng.usize(..9)];
            }
            text.truncate(rng.usize(..=2 * text.len()));
            match parse(&text, drop) {
                Ok(records) => assert!(records.len() <= text.lines().count()),
                Err(error) => assert!(error.to_string().bytes().all(|byte| (b' '..=b'~').contains(&byte))),
            }
        }
    }
}
