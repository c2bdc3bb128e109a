//! Checks an output against its original, from the two files alone. `docs/verify.md` says what that proves.
//!
//! A verifier that shared the rewriter's readers would share their mistakes. So this one reads instructions with
//! capstone, ELF with goblin and unwind rows with gimli. The output's `.rbolt.map` says which new code stands for which
//! old code, and is treated as a list of claims to check.
//!
//! The headers are checked first. The rest is split into independent tasks that run in parallel: each fragment is
//! compared with its origin, and each changed byte of the original must be explained.

mod addresses;
mod bound_calls;
mod code;
mod debug;
mod decode;
mod exceptions;
mod file;
mod flow;
mod folds;
mod frame_names;
mod frames;
mod go;
mod header_stub;
mod image;
mod map;
mod old;
mod origins;
mod placement;
mod replacements;
mod reuse;
mod structure;
mod tables;
mod unwind;
mod verdict;

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};
pub(crate) use debug::WrongDebugInfo;
pub(crate) use origins::{Origin, Origins};
use tracing::info_span;
pub use verdict::Verdict;

use self::addresses::Addresses;
use self::bound_calls::OwnFunctions;
use self::decode::Decoder;
use self::file::File;
use self::flow::Checker;
use self::frames::{FdeEntry, Frames};
use self::go::Go;
use self::map::{EntryPoint, Fragment, Map, Table};
use self::old::Stretch;
use crate::arch::verify::{Reader, reader_for};
use crate::base::{Addr, Input};
use crate::format::debug_file::{DwarfFiles, DwarfHolder};
use crate::format::verifier_map;

/// How many fragments, tables or other small items make one task. Larger batches balance the threads less evenly.
const BATCH: usize = 32;

/// The two files, and what the output claims about them.
struct Subject<'a> {
    original: File<'a>,
    output: File<'a>,
    frames: [Frames<'a>; 2],
    dwarf: [DwarfFiles<'a>; 2],
    map: Map,
    /// Present if Go code has moved.
    go: Option<Go<'a>>,
    /// Empty unless the map says that calls were bound to them.
    own_functions: OwnFunctions,
    reader: &'static dyn Reader,
    /// The addresses of the new instructions that have been compared with their originals.
    checked: Addresses,
    /// The addresses in new code that some edge leads to. In the end each must be in `checked`.
    reached: Addresses,
    classes: OnceLock<folds::Classes>,
}

/// One thread's counts, and the address of each inlined instruction that it met, with that of its original.
type Found = (Verdict, Vec<[Addr; 2]>);

/// A check that depends on no other, and so can run on any thread.
enum Task<'a> {
    Stretch(&'a Stretch),
    Fragments(&'a [Fragment]),
    EntryPoints(&'a [EntryPoint]),
    Ports(&'a [std::ops::Range<Addr>]),
    Tables(&'a [Table]),
    Folds(&'a [[Addr; 2]]),
    GoFunctions(std::ops::Range<usize>),
    OldFrames(&'a [FdeEntry]),
    Survivors(&'a [std::ops::Range<Addr>]),
}

/// Checks that `output`, which rbolt made from `original`, behaves as `original` does.
///
/// An error names the first difference that was found. Otherwise the verdict says how much was compared, and what could
/// not be proved either way. The source lines of stripped files are compared if both their debug files can be found.
pub fn verify(original: &Path, output: &Path) -> Result<Verdict> {
    let (before, after) = (Input::open(original)?, Input::open(output)?);
    File::parse(&before).with_context(|| original.display().to_string())?;
    let holders = [DwarfHolder::of(original, &before), DwarfHolder::of(output, &after)];
    let dwarf = [holders[0].files(&before), holders[1].files(&after)];
    crate::base::threads::with_pool(None, || {
        check(&before, &after, dwarf).with_context(|| format!("{} fails verification", output.display()))
    })
}

/// `dwarf` has the debug information of the original, and that of the output.
pub(crate) fn check(original: &[u8], output: &[u8], dwarf: [DwarfFiles<'_>; 2]) -> Result<Verdict> {
    let _span = info_span!("phase", name = "verify").entered();
    let (original, output) = (File::parse(original).context("the original")?, File::parse(output)?);
    let section = output.section(verifier_map::SECTION).with_context(|| {
        format!("it has no {} section: rbolt did not write it, or it has been stripped since", verifier_map::SECTION)
    })?;
    structure::check(&original, &output)?;
    let reader = reader_for(output.header.e_machine).context("its architecture is not supported")?;
    let (map, (before, after)) = rayon::join(
        || Map::parse(output.contents(section), output.bytes.len()),
        || rayon::join(|| Frames::read(&original, reader.vendor()), || Frames::read(&output, reader.vendor())),
    );
    let (map, frames) = (map?, [before.context("the original")?, after?]);
    frames[1].check_search_table(&output)?;
    if map.is_instrumented {
        return Ok(Verdict { is_instrumented: true, ..Verdict::default() });
    }
    ensure!(
        map.parts().into_iter().all(|part| output.read(part).is_some()),
        "the map lists code that is not in the file"
    );
    let (checked, reached) = (Addresses::within(map.parts()), Addresses::within(map.parts()));
    let own_functions = if map.has_bound_calls { OwnFunctions::of(&original) } else { OwnFunctions::default() };
    let (go, classes) = (Go::read(&original, &output, &map)?, OnceLock::new());
    Subject { original, output, frames, dwarf, map, go, own_functions, reader, checked, reached, classes }.check()
}

impl Subject<'_> {
    fn check(&self) -> Result<Verdict> {
        let (map, [before, after]) = (&self.map, &self.frames);
        let hook = self.check_hook()?;
        self.check_bounds()?;
        let stretches = image::compare(self, hook.clone())?;
        self.check_go(hook.clone())?;
        let is_new = |at| map.fragment_at(at).is_some() || hook.as_ref().is_some_and(|hook| hook.contains(&at));
        let described = after.entries.iter().filter(|it| !is_new(it.code.start)).count();
        let starts_fde = |at| after.before(at).is_some_and(|entry| entry.code.start == at);
        ensure!(hook.as_ref().is_none_or(|hook| starts_fde(hook.start)), "its start-up hook has no FDE");
        ensure!(described == self.surviving_frames(), "it has another number of FDEs for old code than the original");
        self.check_stored_addresses()?;
        let survivors = self.surviving_code();
        let tasks: Vec<_> = (map.fragments.chunks(BATCH).map(Task::Fragments))
            .chain(map.entry_points.chunks(BATCH).map(Task::EntryPoints))
            .chain(map.tables.chunks(BATCH).map(Task::Tables))
            .chain(map.folds.chunks(BATCH).map(Task::Folds))
            .chain(map.ports.chunks(BATCH).map(Task::Ports))
            .chain(self.go.iter().flat_map(|go| go.batches(BATCH)).map(Task::GoFunctions))
            .chain(stretches.iter().map(Task::Stretch))
            .chain(before.entries.chunks(BATCH).map(Task::OldFrames))
            .chain(survivors.chunks(BATCH).map(Task::Survivors))
            .collect();
        let next = AtomicUsize::new(0);
        let outcomes = rayon::broadcast(|_| self.work(&tasks, &next));

        // Tasks are taken in order, and each that is taken is finished. So the failure with the lowest index is the
        // same on every run.
        let (mut verdict, mut replaced, mut failures) = (Verdict::default(), Vec::new(), Vec::new());
        for outcome in outcomes {
            match outcome {
                Ok((part, more)) => {
                    verdict.add(&part);
                    replaced.extend(more);
                }
                Err(failure) => failures.push(failure),
            }
        }
        if let Some((_, error)) = failures.into_iter().min_by_key(|failure| failure.0) {
            return Err(error);
        }
        if let Some(address) = self.reached.first_outside(&self.checked) {
            bail!(
                "{}: control arrives in the middle of an instruction, or of a form made of several",
                self.place(address)
            );
        }
        verdict.overwritten_bytes = map.reuse.spans.iter().map(|span| span.end - span.start).sum();
        self.compare_debug_info(replaced, &mut verdict).context(WrongDebugInfo)?;
        Ok(verdict)
    }

    /// Runs tasks until none is left or one fails. A failure is returned with its task's index.
    fn work(&self, tasks: &[Task<'_>], next: &AtomicUsize) -> Result<Found, (usize, anyhow::Error)> {
        let unstarted = |error| (0, anyhow::anyhow!("cannot start capstone: {error}"));
        let capstone = self.reader.capstone().map_err(unstarted)?;
        let mut checker = Checker::new(self, Decoder::new(self.reader, &capstone).map_err(unstarted)?);
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(task) = tasks.get(index) else { return Ok((checker.verdict, checker.replaced)) };
            let outcome = match *task {
                Task::Stretch(stretch) => checker.stretch(stretch),
                Task::Fragments(all) => {
                    all.iter().try_for_each(|it| checker.fragment(it).and_then(|()| checker.new_frame(it)))
                }
                Task::EntryPoints(all) => {
                    all.iter().try_for_each(|it| checker.landing(it.old, it.new).with_context(|| self.place(it.new)))
                }
                Task::Folds(all) => all.iter().try_for_each(|&it| checker.fold(it)),
                Task::GoFunctions(ref positions) => checker.go_functions(positions.clone()),
                Task::Ports(all) => all.iter().try_for_each(|it| checker.port(it)),
                Task::Tables(all) => all.iter().try_for_each(|it| checker.table(it)),
                Task::Survivors(all) => all.iter().try_for_each(|it| checker.survivor(it)),
                Task::OldFrames(all) => all.iter().try_for_each(|it| checker.old_frame(it)),
            };
            if let Err(error) = outcome {
                next.store(tasks.len(), Ordering::Relaxed);
                return Err((index, error));
            }
        }
    }

    /// Describes an address of new code for an error message, with its function and its origin.
    fn place(&self, address: Addr) -> String {
        let Some(fragment) = self.map.fragment_at(address) else { return format!("at {address}") };
        let origin = self.map.run_in(fragment, address).origin_of(address);
        format!("{}, at {address} (from {origin})", self.original.describe(fragment.function))
    }
}
