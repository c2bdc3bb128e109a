//! Where the binary was in each process, at each moment.
//!
//! One mapping of the binary's code gives the distance by which all of it was moved, its *bias*. Addresses are then
//! translated by that and not by mappings, so code that a program copies onto huge pages still counts as its own.

use std::ops::Range;

use gimli::Reader as _;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::base::{Addr, reader, string_at};
use crate::format::perf::event::Events;
use crate::format::perf::header::{BUILD_ID_LIMIT, Header};
use crate::format::perf::stream::{HAS_BUILD_ID, Record, VARIANT, kind};
use crate::options::RecordingOptions;
use crate::profile::recording::sampled::{COPY_LIMIT, Sampled, describe, file_name, is_file};

/// The kernel's own mappings have this for a process id.
const NO_PROCESS: u32 = u32::MAX;

/// When a record was made. If the recording has no times, `time` is 0 and the order of the records decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub time: u64,
    pub samples_before: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub(super) usize);

#[derive(PartialEq, Eq, Hash)]
pub(super) struct File {
    pub path: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
    /// The kernel gives this where it gives no build-id.
    pub inode: Option<u64>,
}

pub(super) enum Change {
    Map { range: Range<u64>, offset: u64, file: FileId },
    Name { name: FileId, is_exec: bool },
    Fork { parent: u32 },
}

/// The changes to every process, in the recording's order.
#[derive(Default)]
pub struct History {
    pub(super) changes: Vec<(Moment, u32, Change)>,
    pub(super) files: IndexSet<File, FxBuildHasher>,
}

/// What is known of a process's address space at one moment.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Space {
    /// The bias of each copy of the binary that is loaded.
    biases: SmallVec<[u64; 1]>,
    /// The process's name, or the file that it has that name from.
    pub program: Option<FileId>,
}

pub struct Processes {
    timelines: FxHashMap<u32, Vec<(Moment, Space)>>,
    /// From the binary's first executable byte to its last.
    code: Range<u64>,
    /// Each file's path and build-ids.
    files: Vec<(Vec<u8>, Vec<Vec<u8>>)>,
}

impl History {
    /// `None` if the record is damaged.
    pub fn add(&mut self, record: Record<'_>, events: &Events, samples_before: u64) -> Option<()> {
        let (mut body, is_variant) = (reader(record.body), record.misc & VARIANT != 0);
        if !matches!((record.kind, is_variant), (kind::MMAP | kind::MMAP2 | kind::FORK, false) | (kind::COMM, _)) {
            return Some(());
        }
        let (pid, second) = (body.read_u32().ok()?, body.read_u32().ok()?);
        let change = match record.kind {
            _ if pid == NO_PROCESS => None,
            kind::COMM => (second == pid).then(|| {
                let name = File { path: string_at(body.slice(), 0).into(), build_id: None, inode: None };
                Change::Name { name: FileId(self.files.insert_full(name).0), is_exec: is_variant }
            }),
            // A new thread changes nothing.
            kind::FORK => (second != pid).then_some(Change::Fork { parent: second }),
            _ => {
                let (start, len, offset) = (body.read_u64().ok()?, body.read_u64().ok()?, body.read_u64().ok()?);
                // The file's identity, and then the mapping's protection and flags.
                let extra = body.split(if record.kind == kind::MMAP2 { 32 } else { 0 }).ok()?.slice();
                let build_id = match extra {
                    [len @ 1..=u8::MAX, _, _, _, id @ ..] if record.misc & HAS_BUILD_ID != 0 => {
                        Some(id[..BUILD_ID_LIMIT.min((*len).into())].to_vec())
                    }
                    _ => None,
                };
                let inode = extra.as_chunks().0.get(1).filter(|_| build_id.is_none()).copied().map(u64::from_le_bytes);
                let path = string_at(body.slice(), 0);
                is_file(path).then(|| {
                    let file = FileId(self.files.insert_full(File { path: path.into(), build_id, inode }).0);
                    Change::Map { range: start..start.saturating_add(len), offset, file }
                })
            }
        };
        let moment = Moment { time: events.time(record.body).unwrap_or(0), samples_before };
        self.changes.extend(change.map(|change| (moment, pid, change)));
        Some(())
    }

    pub fn replay(mut self, header: &Header<'_>, sampled: &Sampled<'_>, how: &RecordingOptions) -> Processes {
        let code = sampled.code.clone();
        let files = self.files.into_iter().map(|File { path, build_id, .. }| {
            let listed = || header.build_ids.get(&path).into_iter().flatten().take(COPY_LIMIT).cloned().collect();
            let ids = build_id.map_or_else(listed, |id| vec![id]);
            (path, ids)
        });
        let mut processes = Processes { timelines: FxHashMap::default(), code, files: files.collect() };
        let is_binary: Vec<_> = processes.files.iter().map(|(path, ids)| sampled.is(path, ids, how)).collect();

        if !header.events.are_timed() {
            self.changes.iter_mut().for_each(|(moment, ..)| moment.time = 0);
        }
        self.changes.sort_by_key(|&(moment, ..)| moment);
        for (moment, pid, change) in self.changes {
            let current = |pid| processes.space(pid, moment).cloned().unwrap_or_default();
            let mut space = current(pid);
            match change {
                Change::Name { name, is_exec: true } => space = Space { program: Some(name), ..Space::default() },
                Change::Name { name, is_exec: false } => space.program = Some(name),
                Change::Fork { parent } => space = current(parent),
                Change::Map { range, offset, file } => {
                    let path = |file: FileId| &processes.files[file.0].0;
                    // The kernel cuts a process's name short.
                    if space.program.is_none_or(|name| file_name(path(file)).starts_with(path(name))) {
                        space.program = Some(file);
                    }
                    let bias = is_binary[file.0].then(|| sampled.bias(&range, offset, &space.biases)).flatten();
                    space.map(&range, bias, &processes.code);
                }
            }
            let timeline = processes.timelines.entry(pid).or_default();
            if timeline.last().is_none_or(|(_, last)| *last != space) {
                timeline.push((moment, space));
            }
        }
        processes
    }
}

impl Space {
    /// Adds a mapping. Any other copy of the binary that it overlaps must have been unloaded.
    fn map(&mut self, range: &Range<u64>, bias: Option<u64>, code: &Range<u64>) {
        self.biases.retain(|&mut old| {
            Some(old) == bias || range.end <= code.start.wrapping_add(old) || code.end.wrapping_add(old) <= range.start
        });
        if let Some(bias) = bias.filter(|bias| !self.biases.contains(bias)) {
            self.biases.truncate(COPY_LIMIT - 1);
            self.biases.insert(0, bias);
        }
    }
}

impl Processes {
    pub fn space(&self, pid: u32, moment: Moment) -> Option<&Space> {
        let timeline = self.timelines.get(&pid)?;
        timeline[..timeline.partition_point(|&(since, _)| since <= moment)].last().map(|(_, space)| space)
    }

    /// The link-time address, if it is in the binary.
    pub fn translate(&self, space: &Space, address: u64) -> Option<Addr> {
        space.biases.iter().map(|&bias| address.wrapping_sub(bias)).find(|at| self.code.contains(at)).map(Addr)
    }

    pub fn describe(&self, file: FileId) -> String {
        let (path, ids) = &self.files[file.0];
        describe(path, ids)
    }

    pub fn near_miss(&self, sampled: &Sampled<'_>) -> Option<String> {
        sampled.near_miss(self.files.iter().map(|(path, ids)| (&path[..], &ids[..])))
    }
}
