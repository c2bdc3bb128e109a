//! The functions and files that a command has been shown to fail for.

use std::collections::{BTreeMap, BTreeSet};

use rbolt::ChangedFunction;

#[derive(Default)]
pub struct Culprits {
    /// By the index of their file.
    functions: BTreeMap<usize, Vec<ChangedFunction>>,
    /// The files with which the command fails even if none of their functions moves.
    pub files: BTreeSet<usize>,
}

impl Culprits {
    pub(super) fn add(&mut self, file: usize, function: ChangedFunction) {
        self.functions.entry(file).or_default().push(function);
    }

    pub fn of(&self, file: usize) -> &[ChangedFunction] {
        self.functions.get(&file).map_or(&[], Vec::as_slice)
    }

    pub fn addresses(&self, file: usize) -> BTreeSet<u64> {
        self.of(file).iter().map(|function| function.address).collect()
    }

    /// The flag that skips one file's culprits, as a word for a shell. `None` if it has none.
    pub fn skip_flag(&self, file: usize) -> Option<String> {
        let patterns: Vec<_> = self.of(file).iter().map(|function| function.pattern.as_str()).collect();
        let value = patterns.join(",");
        if value.is_empty() {
            None
        } else if value.contains('\\') {
            // A pattern holds no quote, and all else in it that a shell acts on comes with a backslash.
            Some(format!("-skip-funcs='{value}'"))
        } else {
            Some(format!("-skip-funcs={value}"))
        }
    }
}
