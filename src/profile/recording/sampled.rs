//! Finds the binary among the files that a recording says were mapped.

use std::fmt;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use bstr::ByteSlice;
use object::elf;

use crate::format::debug_file::hexadecimal;
use crate::format::perf::header::BUILD_ID_LIMIT;
use crate::options::RecordingOptions;
use crate::program::elf::{Image, Segment, inherited_part};

/// glibc loads no library more often than this at once.
pub const COPY_LIMIT: usize = 16;

/// The binary that was running.
pub struct Sampled<'a> {
    image: &'a Image<'a>,
    /// The file names that it may have been run by.
    names: Vec<Vec<u8>>,
    pub build_id: Option<&'a [u8]>,
    /// Its executable segments.
    segments: Vec<&'a Segment>,
    /// From its first executable byte to its last.
    pub code: Range<u64>,
}

impl<'a> Sampled<'a> {
    pub fn new(image: &'a Image<'a>, path: &Path) -> Self {
        // The kernel reports where a symbolic link leads.
        let paths = [Some(path.to_owned()), path.canonicalize().ok()].into_iter().flatten();
        let names = paths.filter_map(|path| Some(path.file_name()?.to_owned().into_vec())).collect();
        let is_code = |load: &&Segment| load.flags.0 & elf::PF_X.0 != 0 && load.file_size > 0;
        let segments: Vec<_> = image.loads().filter(is_code).collect();
        let start = segments.iter().map(|load| load.address.0).min().unwrap_or(0);
        let code = start..segments.iter().map(|load| load.end().0).max().unwrap_or(0);
        Self { image, names, build_id: image.build_id(), segments, code }
    }

    /// Whether a mapped file is the binary. Build-ids decide where both sides have one, and otherwise names do.
    pub fn is(&self, path: &[u8], ids: &[Vec<u8>], how: &RecordingOptions) -> bool {
        match self.build_id.filter(|_| !ids.is_empty()) {
            Some(own) => ids.iter().any(|id| is_same_id(own, id)) || (how.ignore_build_id && self.has_name(path)),
            None => self.has_name(path),
        }
    }

    fn has_name(&self, path: &[u8]) -> bool {
        self.names.iter().any(|own| own == file_name(path))
    }

    /// The distance by which the binary was moved, its *bias*, as an executable mapping of it implies. `known` has
    /// the biases that the process's earlier mappings implied.
    pub fn bias(&self, range: &Range<u64>, offset: u64, known: &[u64]) -> Option<u64> {
        if !self.image.is_position_independent() {
            return Some(0);
        }
        let end = offset.saturating_add(range.end - range.start);
        let mapped = self.segments.iter().filter(|load| load.offset < end && offset < load.offset + load.file_size);
        let mut biases =
            mapped.map(|load| range.start.wrapping_sub(offset).wrapping_add(load.offset).wrapping_sub(load.address.0));
        // Segments may share a page of the file, and a stripped copy may have a later segment at another offset.
        let lies_in_segment = |&bias: &u64| {
            let (start, end) = (range.start.wrapping_sub(bias), range.end.wrapping_sub(bias));
            self.segments.iter().skip(1).any(|load| start <= load.address.0 && load.end().0 <= end)
        };
        let same = biases.clone().find(|bias| known.contains(bias));
        same.or_else(|| known.iter().copied().find(lies_in_segment).filter(|_| offset > 0)).or_else(|| biases.next())
    }

    /// Advice for the user, if one of these paths and build-ids is of a file that is related to the binary, or has its
    /// name.
    pub fn near_miss<'f>(&self, files: impl Iterator<Item = (&'f [u8], &'f [Vec<u8>])> + Clone) -> Option<String> {
        let own = self.build_id?;
        let is_related = |id: &Vec<u8>| inherited_part(own).is_some_and(|part| id.get(part.clone()) == own.get(part));
        let mut others = files.filter(|(_, ids)| !ids.is_empty() && !ids.iter().any(|id| is_same_id(own, id)));
        if let Some((path, ids)) = others.clone().find(|(_, ids)| ids.iter().any(is_related)) {
            let name = describe(path, ids);
            return Some(format!(
                "{name} is its optimized form or its original, so give that file to perf2bolt, or to -profiled-binary"
            ));
        }
        let (path, ids) = others.find(|(path, _)| self.has_name(path))?;
        let name = describe(path, ids);
        Some(format!("{name} is another build, which -profiled-binary can name, or -ignore-build-id would accept"))
    }
}

impl fmt::Display for Sampled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(self.names.first().map_or(&[], |name| name), self.build_id.map(Vec::from).as_slice()))
    }
}

pub fn describe(path: &[u8], ids: &[Vec<u8>]) -> String {
    format!("{}{}", path.as_bstr(), ids.first().map_or(String::new(), |id| format!(" (build-id {})", hexadecimal(id))))
}

/// The kernel makes up paths for anonymous memory.
pub fn is_file(path: &[u8]) -> bool {
    let made_up = ["[", "//anon", "/anon_hugepage", "/dev/zero", "/SYSV"];
    !made_up.iter().any(|prefix| path.starts_with_str(prefix))
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path).rsplit_str("/").next().unwrap_or(path)
}

/// perf cuts a long build-id short, and pads a short one.
pub fn is_same_id(own: &[u8], recorded: &[u8]) -> bool {
    let padding = recorded.strip_prefix(&own[..own.len().min(BUILD_ID_LIMIT)]);
    own == recorded || padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
}
