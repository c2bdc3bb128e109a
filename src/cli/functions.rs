//! Gathers the flags that name functions into sets of patterns.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use rbolt::Patterns;

/// Some editors start a UTF-8 file with it.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// How the entries of a list are read.
#[derive(Clone, Copy)]
pub enum Reading {
    Regex,
    Literal,
}

/// The values of a flag that names functions, and of its duplicate that reads them from a file.
#[derive(Default)]
pub struct Lists {
    /// Entries separated by commas.
    pub words: Vec<OsString>,
    /// Files with one entry on each line.
    pub files: Vec<PathBuf>,
}

/// The functions that some flags name, as regular expressions.
#[derive(Default)]
pub struct Selection(Vec<String>);

impl Selection {
    pub fn add(&mut self, lists: &Lists, reading: Reading) -> Result<()> {
        for list in &lists.words {
            self.add_entries(list.as_bytes().split_str(","), reading);
        }
        for path in &lists.files {
            let text = std::fs::read(path).with_context(|| format!("cannot read the list of functions {path:?}"))?;
            let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text);
            self.add_entries(text.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii), reading);
        }
        Ok(())
    }

    fn add_entries<'a>(&mut self, entries: impl Iterator<Item = &'a [u8]>, reading: Reading) {
        self.0.extend(entries.filter(|entry| !entry.is_empty()).map(|entry| to_regex(entry, reading)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if no function was named. `flag` is for messages.
    pub fn compile(mut self, flag: &str, warnings: &mut Vec<String>) -> Result<Option<Patterns>> {
        if self.is_empty() {
            return Ok(None);
        }
        if let Ok(patterns) = Patterns::new(&self.0) {
            return Ok(Some(patterns));
        }
        // llvm-bolt says nothing about a bad pattern, so builds that work today may hold one.
        for pattern in &mut self.0 {
            if Patterns::new([&*pattern]).is_err() {
                warnings.push(format!("{flag}: {pattern:?} is not a regular expression, so it is matched literally"));
                *pattern = regex::escape(pattern);
            }
        }
        Patterns::new(&self.0).map(Some).with_context(|| format!("{flag} names too many functions"))
    }
}

/// A symbol need not be UTF-8, but a regular expression must be.
fn to_regex(entry: &[u8], reading: Reading) -> String {
    let mut pattern = String::new();
    for chunk in <[u8]>::utf8_chunks(entry) {
        match reading {
            Reading::Regex => pattern.push_str(chunk.valid()),
            Reading::Literal => pattern.push_str(&regex::escape(chunk.valid())),
        }
        pattern.extend(chunk.invalid().iter().map(|byte| format!(r"(?-u:\x{byte:02x})")));
    }
    pattern
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    #[test]
    fn lists_and_files_add_up() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}f.cold/1\r\n\ng,h\r").unwrap();
        let mut selection = Selection::default();
        let words = vec!["a.*,,b".into(), OsString::from_vec(b"c\xff".into())];
        selection.add(&Lists { words, files: Vec::new() }, Reading::Regex).unwrap();
        selection.add(&Lists { words: Vec::new(), files: vec![file.path().into()] }, Reading::Literal).unwrap();
        assert_eq!(selection.0, ["a.*", "b", r"c(?-u:\xff)", r"f\.cold/1", "g,h"]);

        let mut warnings = Vec::new();
        assert!(selection.compile("-funcs", &mut warnings).unwrap().is_some());
        assert_eq!(warnings, [""; 0]);
    }
}
