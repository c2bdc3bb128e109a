//! BOLT's pre-aggregated text, which fleet profilers write. `docs/sampling.md` lists its lines.

use anyhow::{Result, anyhow, bail, ensure};
use bstr::ByteSlice;

use super::Sampled;
use super::tally::{End, Source, Tally, Trace};
use crate::base::Addr;
use crate::format::debug_file::hexadecimal;
use crate::format::fdata;
use crate::format::fdata::{BYTE_ORDER_MARK, Counts};
use crate::options::RecordingOptions;

pub fn is_recording(text: &[u8]) -> bool {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    matches!(text.trim_ascii_start(), [b'B' | b'F' | b'f' | b'r' | b'T' | b'R' | b'E' | b'S', b' ' | b'\t', ..])
}

struct Reader {
    tally: Tally,
    /// The binary's build-id, in hexadecimal. `None` accepts any.
    build_id: Option<String>,
    /// The first build-id in the text that was not the binary's.
    other_id: Option<String>,
}

pub fn read(text: &[u8], sampled: &Sampled<'_>, how: &RecordingOptions) -> Result<Tally> {
    let build_id = sampled.build_id.filter(|_| !how.ignore_build_id).map(hexadecimal);
    let mut reader = Reader { tally: Tally::default(), build_id, other_id: None };
    for (index, line) in text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).lines().enumerate() {
        // No valid line has seven words, so the rest of a longer one need not be read.
        let words: smallvec::SmallVec<[_; 7]> = line.fields().take(7).collect();
        reader.line(&words).map_err(|cause| anyhow!("line {}: {cause}: `{}`", index + 1, fdata::excerpt(line)))?;
    }
    if let (0, Some(own), Some(other)) = (reader.tally.report.samples_in_binary, reader.build_id, reader.other_id) {
        bail!("it has nothing for the build-id {own}, but has for {other}; -ignore-build-id would accept that");
    }
    Ok(reader.tally)
}

impl Reader {
    fn line(&mut self, words: &[&[u8]]) -> Result<()> {
        let (from, to, end, count, mispredicted) = match *words {
            [] => return Ok(()),
            [b"E", event] => {
                self.tally.events.insert(event.into());
                return Ok(());
            }
            [b"S", at, count] => {
                let (at, count) = (self.address(at)?, number(count, 10)?);
                self.note(count, at.is_some());
                if let Some(at) = at {
                    self.tally.sample(at, count);
                }
                return Ok(());
            }
            [b"B", from, to, count, mispredicted] => (self.source(from)?, to, None, count, Some(mispredicted)),
            [b"F" | b"f", start, end, count] => (Source::Untold, start, Some(end), count, None),
            [b"r", start, end, count] => (Source::Return, start, Some(end), count, None),
            [kind @ (b"T" | b"R"), from, to, end, count, ref rest @ ..] if rest.len() <= 1 => {
                let from = self.source(from)?;
                (if kind == b"R" { Source::Return } else { from }, to, Some(end), count, rest.first().copied())
            }
            [b"B" | b"F" | b"f" | b"r" | b"T" | b"R" | b"E" | b"S", ..] => bail!("the number of fields is wrong"),
            _ => bail!("expected B, F, f, r, T, R, E or S"),
        };
        let end = end.filter(|&end| end != b"-1").map(|end| self.address(end)).transpose()?.flatten();
        let trace = Trace { from, to: self.address(to)?, end: end.map_or(End::Unknown, End::At) };
        let mispredicted = mispredicted.map_or(Ok(0), |word| number(word, 10))?;
        let counts = Counts { mispredicted, count: number(count, 10)? };
        let is_inside = trace.to.is_some() || matches!(from, Source::At(_));
        self.note(counts.count, is_inside);
        if is_inside && counts.count > 0 {
            self.tally.trace(trace, counts);
        }
        let report = &mut self.tally.report;
        if from != Source::Untold {
            report.branches = report.branches.saturating_add(counts.count);
            report.mispredicted = report.mispredicted.saturating_add(mispredicted);
            report.deepest_stack = 1;
        }
        Ok(())
    }

    fn note(&mut self, count: u64, is_inside: bool) {
        let report = &mut self.tally.report;
        report.samples = report.samples.saturating_add(count);
        report.samples_in_binary = report.samples_in_binary.saturating_add(if is_inside { count } else { 0 });
    }

    fn source(&mut self, word: &[u8]) -> Result<Source> {
        Ok(self.address(word)?.map_or(Source::Outside, Source::At))
    }

    /// `None` is outside the binary.
    fn address(&mut self, word: &[u8]) -> Result<Option<Addr>> {
        let (id, digits) = word.split_once_str(":").unwrap_or((b"", word));
        let address = number(digits, 16)?;
        // Profilers pad a short build-id, and cut a long one.
        let agrees = |own: &String| own.bytes().zip(id).all(|(own, given)| own.eq_ignore_ascii_case(given));
        if id != b"X" && !self.build_id.as_ref().is_none_or(agrees) {
            self.other_id.get_or_insert_with(|| fdata::excerpt(id));
            return Ok(None);
        }
        // Profilers mark a missing address with one of several numbers near the largest.
        Ok((id != b"X" && address < 1 << 63).then_some(Addr(address)))
    }
}

fn number(word: &[u8], radix: u32) -> Result<u64> {
    let expected = if radix == 16 { "a hexadecimal address" } else { "a decimal count" };
    ensure!(!word.starts_with(b"+"), "expected {expected}");
    let value = word.to_str().ok().and_then(|word| u64::from_str_radix(word, radix).ok());
    value.ok_or_else(|| anyhow!("expected {expected} of up to 64 bits"))
}
