//! Gives the output a build-id of its own: a hash of all its bytes, taken while its note still holds the input's id.
//!
//! perf, debuggers and symbol servers take the id for the file, so outputs that differ must not share one. Each chunk
//! is hashed while it is in the cache to be written, and the id is written last. Chunks have the same bounds at any
//! thread count, so equal builds get equal ids.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use object::elf;
use rayon::prelude::*;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::file::Chunk;
use super::old_bytes::CHUNK_SIZE;
use super::sections::Sections;
use crate::program::elf::{inherited_part, notes};

/// The offset and the hash of each chunk, in the order in which they were made.
type Hashes = Arc<Mutex<Vec<(u64, u128)>>>;

pub struct BuildId {
    /// Where it is in the output.
    offsets: Range<u64>,
    old: Vec<u8>,
}

impl BuildId {
    /// The unloaded sections must have their offsets, since the note may be in one.
    pub fn find(sections: &Sections<'_>) -> Option<Self> {
        sections.image.sections.iter().zip(&sections.list).find_map(|(section, output)| {
            let note = notes(section).find(|note| note.owner == b"GNU" && note.kind == elf::NT_GNU_BUILD_ID)?;
            let start = output.offset + note.offset as u64;
            Some(Self { offsets: start..start + note.contents.len() as u64, old: note.contents.to_vec() })
        })
    }

    /// Changes the two lists of chunks so that writing them, `below` first, writes the new id too.
    pub fn stamp<'a>(self, below: &mut Vec<Chunk<'a>>, above: &mut Vec<Chunk<'a>>) {
        let hashes = Hashes::default();
        *below = std::mem::take(below).into_iter().map(|chunk| hashed_when_made(chunk, &hashes)).collect();
        // Chunks of `above` are written along with the id, so they cannot be hashed as they are written.
        let ready: Vec<_> = below.par_iter().chain(above.par_iter()).flat_map(hash_if_ready).collect();
        hashes.lock().expect("hashing does not panic").extend(ready);

        // Chunks of one list must not overlap, so the id goes into the one that holds its note, if there is one.
        let with_note = above.iter_mut().find_map(|chunk| match chunk {
            Chunk::Bytes(start, bytes) if (*start..*start + bytes.len() as u64).contains(&self.offsets.start) => {
                Some((*start, std::mem::take(bytes)))
            }
            _ => None,
        });
        let (start, bytes) = with_note.unwrap_or((self.offsets.start, self.old.clone()));
        let make = move || {
            let mut bytes = bytes.clone();
            let id = self.derive(&mut hashes.lock().expect("hashing does not panic"));
            bytes[(self.offsets.start - start) as usize..][..id.len()].copy_from_slice(&id);
            Ok(bytes)
        };
        above.push(Chunk::Deferred(start, Box::new(make)));
    }

    /// An id as long as the old one, which it never equals.
    fn derive(&self, hashes: &mut [(u64, u128)]) -> Vec<u8> {
        hashes.sort_unstable();
        let mut summary = Vec::new();
        for (offset, hash) in hashes {
            summary.extend(offset.to_le_bytes());
            summary.extend(hash.to_le_bytes());
        }
        let stream = (0..).flat_map(|seed| xxh3_128_with_seed(&summary, seed).to_le_bytes());
        let mut id: Vec<u8> = stream.take(self.old.len()).collect();
        if let Some(part) = inherited_part(&self.old) {
            id[part.clone()].copy_from_slice(&self.old[part]);
        }
        // `--build-id=0x12` makes an id short enough for this to happen.
        if id == self.old && !id.is_empty() {
            id[0] ^= 1;
        }
        id
    }
}

fn hashed_when_made<'a>(chunk: Chunk<'a>, hashes: &Hashes) -> Chunk<'a> {
    let Chunk::Deferred(offset, make) = chunk else { return chunk };
    let hashes = Arc::clone(hashes);
    let make_and_hash = move || {
        let bytes = make()?;
        let hash = xxh3_128(&bytes);
        hashes.lock().expect("hashing does not panic").push((offset, hash));
        Ok(bytes)
    };
    Chunk::Deferred(offset, Box::new(make_and_hash))
}

fn hash_if_ready(chunk: &Chunk<'_>) -> Vec<(u64, u128)> {
    let (offset, bytes) = match chunk {
        Chunk::Bytes(offset, bytes) => (*offset, bytes.as_slice()),
        Chunk::Input(offset, bytes) => (*offset, *bytes),
        Chunk::Deferred(..) => return Vec::new(),
    };
    let chunks = bytes.par_chunks(CHUNK_SIZE as usize).enumerate();
    chunks.map(|(index, chunk)| (offset + index as u64 * CHUNK_SIZE, xxh3_128(chunk))).collect()
}
