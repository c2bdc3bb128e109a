//! Describes a profile by function names and offsets.

use std::collections::{BTreeMap, BTreeSet};

use super::{NOWHERE, Profile};
use crate::base::Addr;
use crate::format::fdata::{self, Counts, Location};
use crate::program::Program;

/// The profile as fdata, without the counts that fit nothing.
pub fn text(program: Program<'_>, profile: &Profile) -> Vec<u8> {
    let function = |address| program.functions.around(address);
    let locate = |address: Addr| match function(address) {
        Some(id) => {
            Location { name: Some(program.names.primary(id)), offset: address - program.functions.get(id).start }
        }
        None => Location { name: None, offset: 0 },
    };
    if !profile.samples.is_empty() {
        let mut text = fdata::headers(Some(&BTreeSet::new()), false);
        profile.samples.iter().for_each(|&(at, count)| fdata::put_sample(&locate(at), count, &mut text));
        return text;
    }

    // A function may have been entered more often than the transfers to it say. The format has no other way to say so
    // than a transfer from outside the binary.
    let mut unexplained: BTreeMap<_, _> =
        profile.arrivals.iter().map(|&(at, _)| (at, profile.arrivals_at(at))).collect();
    let (mut text, counts) = (Vec::new(), |count| Counts { mispredicted: 0, count });
    for transfer in profile.transfers.iter().filter(|transfer| transfer.to != NOWHERE) {
        fdata::put_branch(&locate(transfer.from), &locate(transfer.to), counts(transfer.count), &mut text);
        if let Some(left) =
            unexplained.get_mut(&transfer.to).filter(|_| function(transfer.from) != function(transfer.to))
        {
            *left = left.saturating_sub(transfer.count);
        }
    }
    for (at, count) in unexplained.into_iter().filter(|&(_, count)| count > 0) {
        fdata::put_branch(&Location { name: None, offset: 0 }, &locate(at), counts(count), &mut text);
    }
    text
}
