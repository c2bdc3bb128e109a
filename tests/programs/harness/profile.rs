//! An fdata profile, read independently of rbolt.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

/// A function and an offset into it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub kind: u8,
    pub name: String,
    pub offset: u64,
}

impl Place {
    fn parse(words: &[&str]) -> Option<Self> {
        let offset = u64::from_str_radix(words[2], 16).ok()?;
        Some(Self { kind: words[0].parse().ok()?, name: words[1].into(), offset })
    }

    /// A local function's name has a suffix, as in `helper/1`.
    pub fn is_in(&self, function: &str) -> bool {
        self.name.split('/').next() == Some(function)
    }
}

/// Counts by source and target, sorted and summed, so that equal profiles compare equal.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Profile {
    pub records: BTreeMap<(Place, Place), u64>,
}

impl Profile {
    pub fn parse(text: &str) -> Self {
        // LLVM's tools reject both.
        assert!(text.ends_with('\n'), "the profile is empty, or lacks its last newline");
        let mut profile = Self::default();
        for line in text.lines() {
            let (edge, count) = parse_record(line).unwrap_or_else(|| panic!("`{line}` is not a branch record"));
            assert_ne!(count, 0, "`{line}` should have been left out");
            *profile.records.entry(edge).or_default() += count;
        }
        profile
    }

    pub fn has_counts_for(&self, function: &str) -> bool {
        self.records.keys().any(|(from, to)| from.is_in(function) || to.is_in(function))
    }

    pub fn calls(&self, caller: &str, callee: &str) -> u64 {
        self.sum(|from, to| from.is_in(caller) && to.is_in(callee) && to.offset == 0)
    }

    pub fn sum(&self, wanted: impl Fn(&Place, &Place) -> bool) -> u64 {
        self.records.iter().filter(|((from, to), _)| wanted(from, to)).map(|(_, count)| count).sum()
    }
}

fn parse_record(line: &str) -> Option<((Place, Place), u64)> {
    // A space in a name has a backslash before it.
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\\.|[^ ])+").unwrap());
    let words: [&str; 8] = WORD.find_iter(line).map(|word| word.as_str()).collect::<Vec<_>>().try_into().ok()?;
    Some(((Place::parse(&words[..3])?, Place::parse(&words[3..6])?), words[7].parse().ok()?))
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((from, to), count) in &self.records {
            for place in [from, to] {
                write!(f, "{} {} {:x} ", place.kind, place.name, place.offset)?;
            }
            writeln!(f, "0 {count}")?;
        }
        Ok(())
    }
}
