//! Gathers the flags that name functions into sets of patterns.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use rbolt::Patterns;

/// How the entries of a list are read.
#[derive(Clone, Copy)]
pub enum Reading {
    Regex,
    Literal,
}

/// The functions that some flags name, as regular expressions.
#[derive(Default)]
pub struct Selection(Vec<String>);

impl Selection {
    /// Adds the entries of `lists`, which commas separate, and those of `file`, which has one on each line.
    pub fn add(&mut self, lists: &[OsString], file: Option<&Path>, reading: Reading) -> Result<()> {
        let read =
            |path: &Path| std::fs::read(path).with_context(|| format!("cannot read the list of functions {path:?}"));
        let text = file.map(read).transpose()?.unwrap_or_default();
        let listed = lists.iter().flat_map(|list| list.as_bytes().split_str(","));
        let entries = listed.chain(text.lines().map(<[u8]>::trim_ascii)).filter(|entry| !entry.is_empty());
        self.0.extend(entries.map(|entry| to_regex(entry, reading)));
        Ok(())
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
        std::fs::write(&file, "f.cold/1\r\n\ng,h\n").unwrap();
        let mut selection = Selection::default();
        selection.add(&["a.*,,b".into(), OsString::from_vec(b"c\xff".into())], None, Reading::Regex).unwrap();
        selection.add(&[], Some(file.path()), Reading::Literal).unwrap();
        assert_eq!(selection.0, ["a.*", "b", r"c(?-u:\xff)", r"f\.cold/1", "g,h"]);

        let mut warnings = Vec::new();
        assert!(selection.compile("-funcs", &mut warnings).unwrap().is_some());
        assert_eq!(warnings, [""; 0]);
    }
}
