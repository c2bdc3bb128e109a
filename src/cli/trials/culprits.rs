//! The functions that a command has been shown to fail for.

use std::collections::BTreeSet;

use rbolt::ChangedFunction;

/// One list for each input file.
pub struct Culprits(Vec<Vec<ChangedFunction>>);

impl Culprits {
    pub fn new(files: usize) -> Self {
        Self(vec![Vec::new(); files])
    }

    pub(super) fn add(&mut self, file: usize, function: ChangedFunction) {
        self.0[file].push(function);
    }

    pub fn of(&self, file: usize) -> &[ChangedFunction] {
        &self.0[file]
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
