//! Updates the input's debug information, which is in the input itself, in a separate debug file, or in both.

use std::path::Path;

use crate::base::phase;
use crate::emit::dwarf::{self, Update};
use crate::emit::elf::{NewDebugFile, NewDebugInfo, debug_file_path};
use crate::format::debug_file::{DwarfFiles, Found, SharedLink};
use crate::options::Options;
use crate::place::Layout;
use crate::program::Binary;
use crate::report::Report;

/// The file that has the input's DWARF, and the one that dwz has made it share with others.
pub struct Sources<'a> {
    binary: Binary<'a>,
    main: &'a [u8],
    shared: Option<Found>,
    /// The path of a shared file that cannot be found.
    missing: Option<&'a Path>,
}

impl<'a> Sources<'a> {
    pub fn open(binary: Binary<'a>, options: &Options) -> Self {
        let own = (options.input.as_path(), binary.image.bytes);
        let (path, main) = binary.debug_file.map_or(own, |file| (&file.path, &file.bytes));
        let link = SharedLink::of(main);
        let shared = link.as_ref().and_then(|link| link.open(path, &options.debug_file));
        Self { binary, main, missing: link.filter(|_| shared.is_none()).map(|link| link.path), shared }
    }

    pub fn files(&self) -> DwarfFiles<'_> {
        DwarfFiles { main: self.main, shared: self.shared.as_ref().map(|found| &*found.bytes) }
    }

    pub fn update(&self, layout: &Layout<'_>, options: &Options, report: &mut Report) -> NewDebugInfo<'_> {
        let mut new = NewDebugInfo::default();
        let Some(how) = &options.debug_info else { return new };
        let mut update = |main| {
            let source = DwarfFiles { main, ..self.files() };
            let Update { sections, files, left } = phase("debug info", || dwarf::update(source, layout, options, how));
            new.split_files.extend(files);
            new.left.extend(left);
            sections
        };
        // A stripped file may have kept `.debug_frame`.
        let sections = report.has_debug_info.then(|| update(self.binary.image.bytes));
        let debug_file = self.binary.debug_file.and_then(|old| {
            let (path, shared) = (debug_file_path(old, options)?, self.shared.as_ref().map(|it| it.path.as_path()));
            Some(NewDebugFile { path, old, shared, changed: update(&old.bytes) })
        });
        report.new_debug_file = debug_file.as_ref().map(|file| file.path.clone());
        report.missing_shared_file =
            self.missing.filter(|_| sections.is_some() || debug_file.is_some()).map(Into::into);
        NewDebugInfo { sections, debug_file, ..new }
    }
}
