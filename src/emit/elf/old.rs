//! The input's loaded bytes, and every change to them.

use std::ops::Range;

use super::code::overwrite;
use super::file::Chunk;
use super::room::Room;
use crate::base::{Addr, overlay};
use crate::place::{Layout, Patch};
use crate::program::elf::Image;

/// Large enough that a write costs little, and small enough to stay in cache.
pub const CHUNK_SIZE: u64 = 1 << 20;

pub struct Old<'a> {
    pub image: &'a Image<'a>,
    patches: [Vec<Patch>; 2],
    /// Tables that are rewritten where they are.
    replaced: Vec<(Addr, Vec<u8>)>,
}

impl<'a> Old<'a> {
    pub fn new(image: &'a Image<'a>, patches: [Vec<Patch>; 2]) -> Self {
        Self { image, patches, replaced: Vec::new() }
    }

    pub fn replace(&mut self, at: Addr, bytes: Vec<u8>) {
        self.replaced.push((at, bytes));
    }

    /// Applies the changes to the bytes of old or new addresses from `start` on.
    pub fn patch(&self, bytes: &mut [u8], start: Addr) {
        let end = start + bytes.len() as u64;
        for patches in &self.patches {
            let first = patches.partition_point(|patch| patch.at + size_of_val(&patch.bytes) as u64 <= start);
            for patch in patches[first..].iter().take_while(|patch| patch.at < end) {
                overlay(bytes, start, patch.bytes.bytes(), patch.at);
            }
        }
        self.replaced.iter().for_each(|(at, new)| overlay(bytes, start, new, *at));
    }

    pub fn read(&self, range: Range<Addr>) -> Vec<u8> {
        let mut bytes = self.image.code(range.clone()).to_vec();
        self.patch(&mut bytes, range.start);
        bytes
    }

    /// The input's loaded bytes, as they are in the output.
    pub fn chunks<'b>(&'b self, room: &'b Room, layout: &'b Layout<'_>) -> impl Iterator<Item = Chunk<'b>> {
        let kept = [0..room.cut.offsets.start, room.cut.offsets.end..layout.regions.old_end].into_iter();
        let chunks = kept.flat_map(|all| all.clone().step_by(CHUNK_SIZE as usize).map(move |start| (start, all.end)));
        chunks.map(move |(start, end)| {
            let (end, vacated) = (end.min(start + CHUNK_SIZE), room.vacated(self.image));
            let make = move || {
                let mut bytes = self.image.bytes[start as usize..end as usize].to_vec();
                let within = |range: Range<u64>| {
                    (range.start.clamp(start, end) - start) as usize..(range.end.clamp(start, end) - start) as usize
                };
                for load in self.image.loads() {
                    let part = within(load.offset..load.offset + load.file_size);
                    let address = load.address + (start + part.start as u64).wrapping_sub(load.offset);
                    overwrite(layout, &mut bytes[part.clone()], address)?;
                    self.patch(&mut bytes[part], address);
                }
                for range in &vacated {
                    bytes[within(range.clone())].fill(0);
                }
                Ok(bytes)
            };
            Chunk::Deferred(room.offset(start), Box::new(make))
        })
    }
}
