//! The input's loaded bytes, and every change to them.

use std::ops::Range;

use super::code::overwrite;
use super::file::Chunk;
use super::header_space::HeaderSpace;
use crate::base::{Addr, Input, OutAddr, overlay};
use crate::place::{Layout, Patch, Patches};
use crate::program::elf::Image;

/// The file is made in chunks of this size. It is large enough that a write costs little, and
/// small enough to stay in cache.
pub const CHUNK_SIZE: u64 = 1 << 20;

pub struct OldBytes<'a> {
    pub image: &'a Image<'a>,
    patches: Patches,
    /// Tables that are rewritten where they are.
    replaced: Vec<(Addr, Vec<u8>)>,
}

impl<'a> OldBytes<'a> {
    pub fn new(image: &'a Image<'a>, patches: Patches) -> Self {
        Self { image, patches, replaced: Vec::new() }
    }

    pub fn replace(&mut self, at: Addr, bytes: Vec<u8>) {
        self.replaced.push((at, bytes));
    }

    /// Applies the changes that fall within `bytes`, which are old or new and start at `start`.
    pub fn patch(&self, bytes: &mut [u8], start: OutAddr) {
        apply(&self.patches.references, Addr::in_output, bytes, start);
        apply(&self.patches.in_copies, |at| at, bytes, start);
        apply(&self.patches.ports, Addr::in_output, bytes, start);
        for (at, new) in &self.replaced {
            overlay(bytes, start, new, at.in_output());
        }
    }

    /// A range of the input, with its changes.
    pub fn read(&self, range: Range<Addr>) -> Vec<u8> {
        let mut bytes = self.image.code(range.clone()).to_vec();
        self.patch(&mut bytes, range.start.in_output());
        bytes
    }

    /// The input's loaded bytes, as they are in the output.
    pub fn chunks<'b>(
        &'b self,
        input: &'b Input,
        space: &'b HeaderSpace,
        layout: &'b Layout<'_>,
    ) -> impl Iterator<Item = Chunk<'b>> {
        let kept = [0..space.cut.offsets.start, space.cut.offsets.end..layout.regions.old_end].into_iter();
        let chunks = kept.flat_map(|all| all.clone().step_by(CHUNK_SIZE as usize).map(move |start| (start, all.end)));
        chunks.map(move |(start, end)| {
            let (end, vacated) = (end.min(start + CHUNK_SIZE), space.vacated(self.image));
            let make = move || {
                let mut bytes = self.image.bytes[start as usize..end as usize].to_vec();
                input.release_part(start as usize..end as usize);
                let within = |range: Range<u64>| {
                    (range.start.clamp(start, end) - start) as usize..(range.end.clamp(start, end) - start) as usize
                };
                for load in self.image.loads() {
                    let part = within(load.offset..load.offset + load.file_size);
                    let address = load.address + (start + part.start as u64).wrapping_sub(load.offset);
                    overwrite(layout, &mut bytes[part.clone()], address)?;
                    self.patch(&mut bytes[part], address.in_output());
                }
                for range in &vacated {
                    bytes[within(range.clone())].fill(0);
                }
                Ok(bytes)
            };
            Chunk::Deferred(space.offset(start), Box::new(make))
        })
    }
}

/// `patches` are in address order.
fn apply<A: Copy>(patches: &[Patch<A>], in_output: impl Fn(A) -> OutAddr, bytes: &mut [u8], start: OutAddr) {
    let end = start + bytes.len() as u64;
    // A patch that starts before `start` may still reach beyond it.
    let first = patches.partition_point(|patch| in_output(patch.at) + size_of_val(&patch.bytes) as u64 <= start);
    for patch in patches[first..].iter().take_while(|patch| in_output(patch.at) < end) {
        overlay(bytes, start, patch.bytes.bytes(), in_output(patch.at));
    }
}
