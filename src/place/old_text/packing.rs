//! Fills the free spans of old code: hot code first, in its order and close together, and then the rest by best fit.
//!
//! Packing again moves everything, which makes other links grow. So after a few rounds each fragment keeps to its
//! span, and leaves it only if it no longer fits.

use std::collections::BTreeSet;
use std::ops::Range;

use super::TRAP_SIZE;
use crate::base::Addr;
use crate::ir::code::Temperature;
use crate::optimize::FragmentId;
use crate::place::Layout;
use crate::place::addresses::Plan;

const FRESH_ROUNDS: u32 = 3;
/// After this many, what loses its place goes to the new segment.
const SEARCHING_ROUNDS: u32 = 12;
/// Less room than this is not worth breaking the order of hot code for.
const SCRAP: u64 = 64;
/// Hot code may be spread over this many times its size. Beyond that it would touch too many pages.
const MOST_SPREAD: u64 = 2;
const PAGE: u64 = 1 << 12;
/// How many spans are tried for one fragment.
const TRIES: usize = 256;

/// What is still free of one span.
type Room = Range<Addr>;

fn len(room: &Room) -> u64 {
    room.end - room.start
}

/// The run of rooms that holds `size` bytes within the fewest addresses, or failing that the most bytes. `None` if
/// that is far less than there is to have.
fn tightest(rooms: &[Room], size: u64) -> Option<usize> {
    let useful = |room: &Room| Some(len(room)).filter(|&len| len >= SCRAP).unwrap_or(0);
    let (mut best, mut end, mut held) = (None, 0, 0);
    for (first, room) in rooms.iter().enumerate() {
        while let Some(next) =
            rooms.get(end).filter(|it| held < size && it.start - room.start <= MOST_SPREAD * size + PAGE)
        {
            (held, end) = (held + useful(next), end + 1);
        }
        let extent = (rooms[end.max(first + 1) - 1].end - room.start).saturating_sub(held.saturating_sub(size));
        best = best.max(Some((held.min(size), std::cmp::Reverse((extent, first)))));
        (held, end) = (held.saturating_sub(useful(room)), end.max(first + 1));
    }
    let (held, std::cmp::Reverse((_, first))) = best?;
    (8 * held >= 7 * size.min(rooms.iter().map(useful).sum())).then_some(first)
}

impl Layout<'_> {
    /// Places what fits, and gives the rest of each temperature in its order.
    pub(in crate::place) fn pack_old_text(&mut self, plan: &Plan<'_>, placed: &[FragmentId]) -> [Vec<FragmentId>; 3] {
        let mut rooms = if self.old_text.is_some() { self.rooms() } else { Vec::new() };
        let Some(old) = self.old_text.as_mut() else { return plan.groups.clone() };
        let Some(first) = rooms.iter_mut().find(|room| len(room) >= TRAP_SIZE) else { return plan.groups.clone() };
        (old.trap, first.start, old.rounds) = (first.start, first.start + TRAP_SIZE, old.rounds + 1);

        let (rounds, mut groups) = (old.rounds, plan.groups.clone());
        let [hot, warm, cold] = &mut groups;
        if rounds <= FRESH_ROUNDS {
            if !self.regions.keeps_hot_apart && self.pack_in_order(hot, &mut rooms, plan) {
                self.pack_anywhere(hot, &mut rooms, plan);
            }
            self.pack_in_order(warm, &mut rooms, plan);
        } else {
            let mut kept = rustc_hash::FxHashSet::default();
            for &id in placed {
                let address = self.fragment(id).1.address;
                let index = rooms.partition_point(|room| room.end <= address);
                let room = rooms.get_mut(index).filter(|room| room.start <= address + PAGE);
                kept.extend(room.is_some_and(|room| self.pack(id, room, plan)).then_some(id));
            }
            [&mut *hot, warm, cold].into_iter().for_each(|group| group.retain(|id| !kept.contains(id)));
        }
        if rounds <= SEARCHING_ROUNDS {
            [warm, cold].into_iter().for_each(|group| self.pack_anywhere(group, &mut rooms, plan));
        }
        self.order.sort_unstable_by_key(|&(owner, fragment)| {
            self.moved[owner as usize].lowered.code.fragments[fragment as usize].address
        });
        groups
    }

    /// A port is left all the room that it may take, unless one form of jump reaches everything.
    fn rooms(&self) -> Vec<Room> {
        self.free_spans(|unit| {
            let (_, port) = self.entry_port(unit)?;
            Some(
                self.program
                    .port_size()
                    .map_or(port.bytes.end, |size| port.bytes.end.min(port.bytes.start + size.into())),
            )
        })
    }

    fn pack(&mut self, id: FragmentId, room: &mut Room, plan: &Plan<'_>) -> bool {
        let fitted = (self.size_of(id) <= len(room)).then(|| self.fit(id, room.start, plan));
        let Some(range) = fitted.filter(|range| range.end <= room.end) else { return false };
        self.put(id, range.start);
        room.start = range.end;
        true
    }

    /// Leaves in `group` what did not fit, and says whether there was a place for it as a whole.
    fn pack_in_order(&mut self, group: &mut Vec<FragmentId>, rooms: &mut [Room], plan: &Plan<'_>) -> bool {
        let Some(mut first) = tightest(rooms, group.iter().map(|&id| self.size_of(id)).sum()) else { return false };
        group.retain(|&id| {
            first += rooms[first..].iter().take_while(|room| len(room) < SCRAP).count();
            let mut open = rooms[first..].iter_mut().filter(|room| len(room) >= SCRAP).take(TRIES);
            !open.any(|room| self.pack(id, room, plan))
        });
        true
    }

    fn pack_anywhere(&mut self, group: &mut Vec<FragmentId>, rooms: &mut [Room], plan: &Plan<'_>) {
        let mut by_size: BTreeSet<_> = rooms.iter().map(len).zip(0..).collect();
        group.retain(|&id| {
            let mut large_enough = by_size.range((self.size_of(id), 0)..).copied().take(TRIES);
            let Some(used) = large_enough.find(|&(_, index): &(u64, usize)| self.pack(id, &mut rooms[index], plan))
            else {
                return true;
            };
            by_size.remove(&used);
            by_size.insert((len(&rooms[used.1]), used.1));
            false
        });
    }

    /// Where each fragment of one temperature lies in old code, in address order.
    pub fn in_old_text(&self, temperature: Temperature) -> impl Iterator<Item = Range<Addr>> {
        let placed = self.order.iter().map(|&id| (id, self.fragment(id).1.address));
        placed
            .take_while(|&(_, start)| start < self.regions.code.start)
            .filter(move |&((owner, fragment), _)| self.fragment((owner, fragment)).1.temperature == temperature)
            .map(|(id, start)| start..start + self.size_of(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hot_code_takes_the_tightest_run_of_rooms_or_none() {
        let rooms = |list: &[(u64, u64)]| list.iter().map(|&(at, len)| Addr(at)..Addr(at + len)).collect::<Vec<_>>();
        let mixed = rooms(&[(0, 5000), (9000, 5000), (50_000, 5000), (55_010, 6000), (90_000, 10)]);
        assert_eq!(tightest(&mixed, 10_000), Some(2));
        assert_eq!(tightest(&mixed, 1 << 20), Some(0));
        assert_eq!(tightest(&rooms(&[(0, 5000), (90_000, 5000)]), 10_000), None);
        assert_eq!(tightest(&[], 10), None);
    }
}
