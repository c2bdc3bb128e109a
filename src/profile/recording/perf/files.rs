//! Says which files a recording's samples lie in.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::processes::{Change, FileId, History, Moment};
use super::read_history;
use crate::base::Input;
use crate::format::perf::header::Header;
use crate::format::perf::stream::{self, kind};
use crate::profile::recording::build_id_of;
use crate::profile::recording::sampled::is_same_id;

/// The outcome of [`time_by_file`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TimeByFile {
    /// Every file whose code was mapped, with the most samples first.
    pub files: Vec<FileTime>,
    /// The number of all samples. Those in no file are in generated code, or in the vDSO.
    pub samples: u64,
}

/// A program or a library that a recorded process had mapped.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FileTime {
    /// Its path, as that process saw it.
    pub path: PathBuf,
    /// Whether the path leads to that file, or with a build-id to that build, here and now. It does not for a deleted file, or one under another root.
    pub is_at_path: bool,
    /// How many samples lie in it.
    pub samples: u64,
}

impl TimeByFile {
    /// The percentage of all samples that `samples` are.
    pub fn share(&self, samples: u64) -> f64 {
        100.0 * samples as f64 / self.samples.max(1) as f64
    }
}

/// Reads a recording that a [`Recorder`](crate::Recorder) has made on this machine.
pub fn time_by_file(recording: &Path) -> Result<TimeByFile> {
    read(&Input::open(recording)?).with_context(|| recording.display().to_string())
}

fn read(bytes: &[u8]) -> Result<TimeByFile> {
    let mut header = Header::parse(bytes)?;
    let streams = [header.records];
    let mut history = read_history(&mut header, &streams)?;
    history.changes.sort_by_key(|&(moment, ..)| moment);
    let mut by_process = FxHashMap::<u32, Vec<usize>>::default();
    let mut samples_in = BTreeMap::<FileId, u64>::new();
    for (index, (_, pid, change)) in history.changes.iter().enumerate() {
        by_process.entry(*pid).or_default().push(index);
        if let Change::Map { file, .. } = change {
            samples_in.insert(*file, 0);
        }
    }

    let mut samples = 0;
    for batch in stream::batches(&streams, header.is_unfinished) {
        for (samples_before, record) in batch?.records().filter(|(_, record)| record.kind == kind::SAMPLE) {
            let sample = header.events.sample(record.body).context("a sample is damaged")?;
            let moment = Moment { time: sample.time, samples_before };
            if let Some(file) = file_at(&history, &by_process, sample.pid, moment, sample.address) {
                *samples_in.entry(file).or_default() += 1;
            }
            samples += 1;
        }
    }

    // The kernel leaves the build-id out if its page is not in memory, so one file can appear with and without it.
    let mut by_path = BTreeMap::<(&Path, bool), u64>::new();
    for (id, count) in samples_in {
        let file = &history.files[id.0];
        let path = Path::new(OsStr::from_bytes(&file.path));
        let is_same_build = |recorded: &Vec<u8>| build_id_of(path).is_some_and(|own| is_same_id(&own, recorded));
        // overlayfs may put the number of a layer in the upper bits of an inode's.
        let is_same_file =
            |it: Metadata| it.is_file() && file.inode.is_none_or(|inode| inode as u32 == it.ino() as u32);
        let is_at_path = path.metadata().is_ok_and(is_same_file) && file.build_id.as_ref().is_none_or(is_same_build);
        *by_path.entry((path, is_at_path)).or_default() += count;
    }
    let files =
        by_path.into_iter().map(|((path, is_at_path), samples)| FileTime { path: path.into(), is_at_path, samples });
    let mut files: Vec<_> = files.collect();
    files.sort_by_key(|file| Reverse(file.samples));
    Ok(TimeByFile { files, samples })
}

/// Looks back through the changes to a process, and on through its parent's, for the latest mapping of `address`.
fn file_at(
    history: &History,
    by_process: &FxHashMap<u32, Vec<usize>>,
    mut pid: u32,
    moment: Moment,
    address: u64,
) -> Option<FileId> {
    let mut end = history.changes.partition_point(|&(since, ..)| since <= moment);
    'processes: loop {
        let own = by_process.get(&pid)?;
        for &index in own[..own.partition_point(|&index| index < end)].iter().rev() {
            match history.changes[index].2 {
                Change::Map { ref range, file, .. } if range.contains(&address) => return Some(file),
                Change::Name { is_exec: true, .. } => return None,
                Change::Fork { parent } => {
                    (pid, end) = (parent, index);
                    continue 'processes;
                }
                _ => {}
            }
        }
        return None;
    }
}
