//! Checks that Go's runtime sees moved code as it saw the original.
//!
//! The runtime finds everything about a pc through `moduledata`, so both files are read from there, as
//! `runtime/symtab.go` reads them. Nothing is shared with the rewriter but the table of what differs between releases.

mod data;
mod functions;
mod lookup;
mod module;
mod record;

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use self::module::Module;
pub use self::record::Table;
use super::Subject;
use super::file::File;
use super::map::Map;
use crate::base::Addr;

/// The tables of a file whose Go code has moved, before and after.
pub struct Go<'a> {
    old: Module<'a>,
    new: Module<'a>,
    /// Whether the output's tables of values start with the original's, so that an equal record means the same.
    keeps_tables: bool,
    /// The old entry of each fragment of Go code, with the fragment's index in the map. Sorted.
    fragments: Vec<(Addr, usize)>,
    /// The bytes of the original that hold the fields of `moduledata` which lead to new tables.
    fields: Vec<Range<Addr>>,
    /// The words in which wrappers name the functions that they wrap. Sorted.
    wrapped: Vec<Addr>,
}

impl<'a> Go<'a> {
    /// `None` unless the map lists Go code of a known release. Then no change to Go's data is accepted either.
    pub fn read(original: &File<'a>, output: &File<'a>, map: &Map) -> Result<Option<Self>> {
        let Some(old) = Module::find(original) else { return Ok(None) };
        let mut fragments: Vec<_> =
            map.fragments.iter().map(|it| it.function).zip(0..).filter(|&(entry, _)| old.holds(entry)).collect();
        if fragments.is_empty() {
            return Ok(None);
        }
        fragments.sort_unstable();
        let new = old.counterpart(output).context("Go's moduledata leads to tables that are not loaded")?;
        let (fields, wrapped) = (data::changed_fields(original, output, &old, &new)?, data::wrapped_places(&old));
        let keeps_tables = new.pc_tables.starts_with(old.pc_tables) && new.quantum == old.quantum;
        Ok(Some(Self { old, new, keeps_tables, fragments, fields, wrapped }))
    }

    /// The positions of the original's functions in its index, so many at a time.
    pub fn batches(&self, size: usize) -> impl Iterator<Item = Range<usize>> {
        let count = self.old.function_count();
        (0..count).step_by(size).map(move |first| first..count.min(first + size))
    }
}

impl Subject<'_> {
    /// Whether an address of the original is in Go code, of which some has moved.
    pub(super) fn is_go(&self, address: Addr) -> bool {
        self.go.as_ref().is_some_and(|go| go.old.holds(address))
    }

    /// The checks that are not about one function. `foreign` is the new code that the map does not list.
    pub(super) fn check_go(&self, foreign: Option<Range<Addr>>) -> Result<()> {
        let Some(go) = &self.go else { return Ok(()) };
        ensure!(self.map.reuse.spans.is_empty(), "it has overwritten old code, which Go's tables still describe");
        ensure!(!self.map.folds.iter().flatten().any(|&it| self.is_go(it)), "it has folded a Go function");
        lookup::check(self, go, foreign)?;
        data::check(self, go)
    }
}
