//! Forms units: joins each function with the cold parts, such as `f.cold`, that its compiler split off. A unit is
//! lifted as one graph, so the profile can decide afresh which of its blocks are cold.

use bstr::ByteSlice;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{How, Reference, Survey};
use crate::base::{FuncId, UnitId};
use crate::format::unwind::FrameTable;
use crate::program::elf::{Functions, Image};
use crate::program::frames::starts_fresh;

#[derive(Default)]
pub struct Units {
    /// The unit of each function.
    of: Vec<UnitId>,
    /// All functions, grouped by unit. In each group the one that holds the entry comes first.
    members: Vec<FuncId>,
    /// Where each unit's group starts in `members`, and then the end of the last.
    starts: Vec<u32>,
}

impl Units {
    pub(super) fn form(image: &Image<'_>, frames: &FrameTable<'_>, functions: &Functions, survey: &Survey) -> Self {
        let ids = (0..functions.len()).into_par_iter().map(FuncId::new);
        let mut parents: Vec<_> = ids.map(|id| parent(image, frames, functions, survey, id)).collect();
        for (block, function) in block_sections(image, functions, survey) {
            (parents[block.index()], parents[function.index()]) = (Some(function), None);
        }
        // Go's compiler splits no function, and its runtime has a record for each.
        let is_go = |id: FuncId| image.go.holds(functions.get(id).start);
        for (id, parent) in functions.ids().zip(&mut parents) {
            parent.take_if(|parent| is_go(id) || is_go(*parent));
        }
        let leader = |id: FuncId| parents[id.index()].filter(|parent| parents[parent.index()].is_none()).unwrap_or(id);
        let mut members: Vec<_> = functions.ids().collect();
        members.sort_by_key(|&id| (leader(id), id != leader(id)));
        let mut units = Self { of: vec![UnitId(0); members.len()], members, starts: Vec::new() };
        for (index, &id) in units.members.iter().enumerate() {
            if id == leader(id) {
                units.starts.push(index as u32);
            }
            units.of[id.index()] = UnitId::new(units.starts.len() - 1);
        }
        units.starts.push(units.members.len() as u32);
        units
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn of(&self, function: FuncId) -> UnitId {
        self.of[function.index()]
    }

    pub fn parts(&self, unit: UnitId) -> &[FuncId] {
        &self.members[self.starts[unit.index()] as usize..self.starts[unit.index() + 1] as usize]
    }

    /// The function that holds the unit's entry.
    pub fn leader(&self, unit: UnitId) -> FuncId {
        self.parts(unit)[0]
    }
}

/// Finds the blocks to which clang's `-fbasic-block-sections` has given a symbol and an FDE of their own. Returns each
/// with its function.
///
/// Such blocks jump to each other, and a landing pad is not jumped to at all, so they are recognised by their names and
/// not by their predecessors. If two local functions share a name, a block belongs to the nearest one before it.
fn block_sections(image: &Image<'_>, functions: &Functions, survey: &Survey) -> Vec<(FuncId, FuncId)> {
    if !Functions::table(image).strings.contains_str(".__part.") {
        return Vec::new();
    }
    fn function_of(name: &[u8]) -> Option<&[u8]> {
        let numbered = name.rfind(".__part.").map(|cut| &name[..cut]);
        numbered.or(name.strip_suffix(b".eh")).or(name.strip_suffix(b".cold"))
    }
    let (mut latest, mut blocks) = (FxHashMap::default(), Vec::new());
    for id in functions.ids().filter(|&id| !functions.get(id).is_plt()) {
        let function = functions.get(id);
        for name in functions.plain_names(image, function) {
            match function_of(name) {
                None => drop(latest.insert(name, id)),
                Some(owner) => blocks.extend(latest.get(owner).map(|&owner| (id, owner))),
            }
        }
    }
    blocks.retain(|&(block, function)| block != function && !survey.behaviour(block).is_called);
    blocks
}

/// The function that `id` is a cold part of, if any. A cold part is never called, and only its parent jumps to it.
fn parent(
    image: &Image<'_>,
    frames: &FrameTable<'_>,
    functions: &Functions,
    survey: &Survey,
    id: FuncId,
) -> Option<FuncId> {
    let part = functions.get(id);
    if part.is_plt() || survey.behaviour(id).is_called {
        return None;
    }
    let references = survey.references(part.range());
    let sources = |wanted: fn(&Reference) -> bool| {
        references.iter().filter(move |it| wanted(it)).map(|it| functions.around(it.site))
    };
    let jumps = sources(Reference::is_transfer);
    let entries = sources(|it| it.how == How::TableEntry);
    let source = jumps.clone().chain(entries).next()??;
    let parent = functions.get(source);
    let is_public = references.iter().any(|it| matches!(it.how, How::Call | How::Export));
    if source == id
        || is_public
        || jumps.into_iter().any(|other| other != Some(source))
        || parent.fde.is_some() != part.fde.is_some()
    {
        return None;
    }
    // A function that is only ever tail-called, from one caller, passes the tests above too. It must keep its own name
    // in backtraces, so more evidence is needed.
    let names = || functions.plain_names(image, part);
    let extends_parent = |name: &[u8]| {
        functions
            .plain_names(image, parent)
            .any(|own| name.strip_prefix(own).is_some_and(|rest| rest.starts_with(b".")))
    };
    let named_so = || names().any(|name| name.ends_with(b".cold") || name.contains_str(".cold."));
    let could_be = || names().all(extends_parent);
    let inherits_frame = || part.fde.is_some_and(|fde| !starts_fresh(frames, fde, part.start));
    let jumps_back = || {
        let entered_itself = survey.behaviour(source).is_called || !survey.references_at(parent.start).is_empty();
        entered_itself
            && survey
                .references(parent.start + 1..parent.end)
                .iter()
                .any(|it| it.is_transfer() && part.range().contains(&it.site))
    };
    let is_taken =
        references.iter().any(|it| it.target == part.start && matches!(it.how, How::Word { .. } | How::Taken(_)));
    (named_so() || (could_be() && (inherits_frame() || (!is_taken && jumps_back())))).then_some(source)
}
