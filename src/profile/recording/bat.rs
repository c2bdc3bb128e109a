//! Reads the note that `-enable-bat` adds, which leads from an optimized binary back to its original.
//!
//! It needs no symbols, so it works on a stripped binary. `docs/sampling.md` gives its format.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use gimli::Reader as _;

use super::original::{Extent, Original};
use crate::base::{Addr, FuncId, Reader, reader};
use crate::format::bat::{KIND, OWNER, SECTION, VERSION};
use crate::program::elf::{Image, notes};

/// The note may unpack to at most this many times the size of the file. Its function names may be larger than a
/// stripped binary, but not by this much.
const GROWTH_LIMIT: u64 = 16;

/// The note's contents, unpacked.
pub struct Note(Vec<u8>);

/// Where an optimized binary's code came from. Any address that it does not cover stands for itself.
#[derive(Default)]
pub struct Translation {
    /// The pieces of new code, sorted by their start.
    pieces: Vec<(Addr, Piece)>,
    /// The new and the old address of each entry point whose first instructions were left out, in order.
    entry_points: Vec<(Addr, Addr)>,
}

#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub len: u64,
    pub origin: Addr,
    /// Whether the piece is a copy, in which each byte stands for the byte at the same offset from `origin`. Otherwise
    /// all of it stands for the one instruction at `origin`.
    pub copied: bool,
}

impl Note {
    pub fn find(image: &Image<'_>) -> Result<Option<Self>> {
        let Some(section) = image.section(SECTION) else { return Ok(None) };
        let Some(note) = notes(section).find(|note| note.owner == OWNER.as_bytes() && note.kind == KIND) else {
            bail!("its {SECTION} is damaged or is llvm-bolt's, which only LLVM's perf2bolt reads");
        };
        let (&version, packed) = note.contents.split_first().with_context(damaged)?;
        ensure!(version == VERSION, "its {SECTION} is of version {version}, and this rbolt reads version {VERSION}");
        let (mut body, limit) = (Vec::new(), GROWTH_LIMIT * image.bytes.len() as u64);
        let unpacked = zstd::Decoder::with_buffer(packed).and_then(|it| it.take(limit).read_to_end(&mut body));
        ensure!(unpacked.is_ok_and(|len| (len as u64) < limit), damaged());
        Ok(Some(Self(body)))
    }

    pub fn read<'a>(&'a self, image: &'a Image<'a>) -> Result<(Original<'a>, Translation)> {
        parse(reader(&self.0), image).with_context(damaged)
    }
}

fn damaged() -> String {
    format!("its {SECTION} is damaged")
}

/// Reads a count and that many items. Each starts with its distance from where the last one ended.
fn list<'a, T>(
    body: &mut Reader<'a>,
    mut item: impl FnMut(&mut Reader<'a>, Addr) -> Option<(T, u64)>,
) -> Option<Vec<T>> {
    let mut end = 0_u64;
    let items = (0..body.read_uleb128().ok()?).map(|_| {
        let start = end.checked_add(body.read_uleb128().ok()?)?;
        let (item, len) = item(body, Addr(start))?;
        end = start.checked_add(len).filter(|_| len > 0)?;
        Some(item)
    });
    items.collect()
}

fn bytes<'a>(body: &mut Reader<'a>) -> Option<&'a [u8]> {
    let len = body.read_uleb128().ok()?;
    Some(body.split(len.try_into().ok()?).ok()?.slice())
}

fn parse<'a>(mut body: Reader<'a>, image: &'a Image<'a>) -> Option<(Original<'a>, Translation)> {
    let functions = list(&mut body, |body, start| {
        let (size, padding) = (body.read_uleb128().ok()?, body.read_uleb128().ok()?);
        let len = size.checked_add(padding)?;
        Some(((Extent { start, end: start + size, limit: start + len }, bytes(body)?), len))
    })?;
    let mut origin = Addr(0);
    let pieces = list(&mut body, |body, start| {
        let packed = body.read_uleb128().ok()?;
        origin = origin.offset(body.read_sleb128().ok()?);
        let piece = Piece { len: packed >> 1, origin, copied: packed & 1 != 0 };
        origin = origin + if piece.copied { piece.len } else { 0 };
        Some(((start, piece), piece.len))
    })?;
    let entry_points = list(&mut body, |body, new| Some(((new, Addr(body.read_uleb128().ok()?)), 1)))?;
    let replaced = list(&mut body, |body, at| bytes(body).map(|old| ((at, old), old.len() as u64)))?;

    let (extents, names): (Vec<_>, Vec<_>) = functions.into_iter().unzip();
    let name_of = Box::new(move |id: FuncId| Cow::Borrowed(names[id.index()]));
    body.is_empty()
        .then(|| (Original::from_parts(image, extents, name_of, replaced), Translation { pieces, entry_points }))
}

impl Translation {
    /// The piece that holds an address, or else the start of the next.
    fn find(&self, at: Addr) -> Result<(Addr, Piece), Addr> {
        let after = self.pieces.partition_point(|&(start, _)| start <= at);
        let enclosing = self.pieces[..after].last().filter(|&&(start, piece)| at - start < piece.len);
        enclosing.copied().ok_or_else(|| self.pieces.get(after).map_or(Addr(u64::MAX), |&(start, _)| start))
    }

    pub fn covers(&self, at: Addr) -> bool {
        self.find(at).is_ok()
    }

    /// What is left of a piece from this address on.
    pub fn piece(&self, at: Addr) -> Piece {
        match self.find(at) {
            Ok((start, Piece { len, origin, copied })) => {
                Piece { len: len - (at - start), origin: origin + if copied { at - start } else { 0 }, copied }
            }
            Err(next) => Piece { len: next - at, origin: at, copied: true },
        }
    }

    pub fn origin(&self, at: Addr) -> Addr {
        self.piece(at).origin
    }

    /// Where in the original a call or an indirect jump to this address would have gone.
    pub fn entry_point(&self, at: Addr) -> Addr {
        let found = self.entry_points.binary_search_by_key(&at, |&(new, _)| new);
        found.map_or_else(|_| self.origin(at), |index| self.entry_points[index].1)
    }
}
