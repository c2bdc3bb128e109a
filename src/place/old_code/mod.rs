//! Decides what becomes of the input's code, from the references that the survey has found.
//!
//! By default old code stays where it is and can still run, so a reference that is left alone costs only speed.
//!
//! | question | answered in |
//! | --- | --- |
//! | Which functions and labels get a new address, as pointers see it? | `redirect.rs` |
//! | With `-use-old-text`, which old code can no longer run, and may be overwritten? | `reuse.rs`, `needs.rs` |
//! | Can this reference or port be made to reach that address? | `patcher.rs` |
//! | Which patches and ports are written? | `patches.rs` |
//! | Can the old unwind tables be cut from the file? | `cut.rs` |

mod cut;
mod needs;
mod patcher;
mod patches;
mod redirect;
mod reuse;

use std::ops::Range;

pub use cut::Cut;
pub use patches::{Patch, Patches};
pub(super) use redirect::entry_alignment;

use self::patcher::Patcher;
use self::reuse::Reuse;
use super::{AddressMap, Regions};
use crate::base::{Addr, OutAddr, RangeSet};
use crate::options::Options;

/// What has been decided. The redirections are part of the [`AddressMap`].
pub struct OldCode<'a> {
    /// The old code that is replaced by new code or by traps. It is empty without `-use-old-text`.
    pub overwritten: RangeSet,
    /// The functions of which only a jump at the entry is left, in address order.
    pub stubs: Vec<Stub>,
    /// If any old code is overwritten, the trap instruction that stands for all the traps between its functions.
    pub trap: Option<OutAddr>,
    /// The old unwind tables, if nothing needs them and the file is smaller without them.
    pub cut: Option<Cut>,
    patcher: Patcher<'a>,
    reuse: Option<Reuse<'a>>,
}

/// All that is left of an overwritten function whose old entry is still needed: a jump to the new copy.
pub struct Stub {
    pub bytes: Range<Addr>,
    /// The length of the landing pad for indirect branches (`endbr64`, `bti`) before the jump, or 0.
    pub landing_pad: u8,
}

/// The decisions while placement goes on. They start out optimistic, and are revised when addresses rule them out.
pub(super) struct Decisions<'a> {
    patcher: Patcher<'a>,
    /// Present while new code may go over old.
    reuse: Option<Reuse<'a>>,
}

impl<'a> Decisions<'a> {
    /// Decides all that can be decided before anything has an address.
    pub fn new(map: &mut AddressMap<'a>, options: &Options) -> Self {
        let patcher = Patcher::new(map.program, options);
        redirect::choose(map);
        let reuse = if options.reuses_old_text() { Reuse::plan(map, &patcher) } else { None };
        Self { patcher, reuse }
    }

    /// The old code that new code may be put over, in address order.
    pub fn free_spans(&self, map: &AddressMap<'_>) -> Vec<Range<OutAddr>> {
        self.reuse.as_ref().map_or(Vec::new(), |reuse| reuse.free_spans(map))
    }

    /// Checks the decisions against the addresses in `map`. Returns whether any has been taken back, in which case the
    /// addresses must be assigned again.
    pub fn revise(&mut self, map: &mut AddressMap<'_>, regions: &Regions) -> bool {
        if redirect::withdraw_unreachable(map, &self.patcher) {
            return true;
        }
        let Some(reuse) = &mut self.reuse else { return false };
        let is_used = map.fragments().next().is_some_and(|(_, lowest)| lowest.address < regions.code.start);
        if is_used {
            return reuse.revise(map, &self.patcher);
        }
        // Nothing has fitted, so overwriting old code would gain nothing.
        self.reuse = None;
        map.bypasses.clear();
        true
    }

    pub fn finish(self, map: &AddressMap<'_>, regions: &Regions) -> OldCode<'a> {
        let Self { patcher, reuse } = self;
        let (overwritten, stubs) = reuse.as_ref().map(|reuse| reuse.outcome(map, &patcher)).unwrap_or_default();
        let (trap, cut) = (reuse.is_some().then_some(map.trap), Cut::find(map.program, regions.page_size));
        OldCode { overwritten, stubs, trap, cut, patcher, reuse }
    }
}

impl OldCode<'_> {
    /// Whether any new code lies over old.
    pub fn is_reused(&self) -> bool {
        self.reuse.is_some()
    }
}
