//! How a user names a set of functions.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use regex::bytes::RegexSet;

/// Starts a pattern that gives a function's address in hexadecimal, for the rare function that no name singles out.
const ADDRESS_PREFIX: &str = "at:0x";

/// Regular expressions, each of which must match the whole of one of a function's names. A pattern such as
/// `at:0x1a40` selects the function that starts at that input address.
#[derive(Debug, Clone)]
pub struct Patterns {
    names: RegexSet,
    addresses: Vec<u64>,
}

impl Patterns {
    /// Anchors each pattern as llvm-bolt does: between `^` and `$`, without grouping.
    pub fn new<S: AsRef<str>>(patterns: impl IntoIterator<Item = S>) -> Result<Self, regex::Error> {
        let (mut names, mut addresses) = (Vec::new(), Vec::new());
        for pattern in patterns {
            let pattern = pattern.as_ref();
            match pattern.strip_prefix(ADDRESS_PREFIX).and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
                Some(address) => addresses.push(address),
                None => names.push(format!("^{pattern}$")),
            }
        }
        Ok(Self { names: RegexSet::new(names)?, addresses })
    }

    pub(crate) fn matches(&self, name: &[u8]) -> bool {
        self.names.is_match(name)
    }

    pub(crate) fn has_address(&self, address: u64) -> bool {
        self.addresses.contains(&address)
    }

    pub(crate) fn tally(&self) -> Tally<'_> {
        let unset = |count| std::iter::repeat_with(AtomicBool::default).take(count).collect();
        Tally { patterns: self, names: unset(self.names.len()), addresses: unset(self.addresses.len()) }
    }

    /// A pattern that matches `name` and nothing else. Any byte that a list of patterns, a shell or a terminal might
    /// act on is written as a hexadecimal escape.
    pub(crate) fn for_name(name: &[u8]) -> String {
        let mut pattern = String::new();
        for &byte in name {
            match byte {
                b'.' => pattern.push_str(r"\."),
                _ if byte.is_ascii_alphanumeric() || b"_/@-".contains(&byte) => pattern.push(byte.into()),
                _ if byte.is_ascii() => pattern.push_str(&format!(r"\x{byte:02x}")),
                _ => pattern.push_str(&format!(r"(?-u:\x{byte:02x})")),
            }
        }
        pattern
    }

    pub(crate) fn for_address(address: u64) -> String {
        format!("{ADDRESS_PREFIX}{address:x}")
    }
}

/// Records which patterns have matched a function. Any number of threads may add to it.
pub struct Tally<'a> {
    patterns: &'a Patterns,
    names: Vec<AtomicBool>,
    addresses: Vec<AtomicBool>,
}

impl Tally<'_> {
    pub fn note_name(&self, name: &[u8]) {
        // Asking whether any pattern matches is much quicker than asking which ones do.
        if self.patterns.matches(name) {
            for index in self.patterns.names.matches(name) {
                self.names[index].store(true, Relaxed);
            }
        }
    }

    pub fn note_address(&self, address: u64) {
        for (&wanted, has_matched) in self.patterns.addresses.iter().zip(&self.addresses) {
            if wanted == address {
                has_matched.store(true, Relaxed);
            }
        }
    }

    /// The patterns that have matched nothing, without the anchors that [`Patterns::new`] added.
    pub fn unmatched(&self) -> Vec<String> {
        let names = self.patterns.names.patterns().iter().map(|anchored| anchored[1..anchored.len() - 1].to_owned());
        let addresses = self.patterns.addresses.iter().map(|&address| Patterns::for_address(address));
        let all = names.chain(addresses).zip(self.names.iter().chain(&self.addresses));
        all.filter(|(_, has_matched)| !has_matched.load(Relaxed)).map(|(pattern, _)| pattern).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pattern_for_a_name_matches_that_name_alone_whatever_it_holds() {
        for byte in 0..=u8::MAX {
            let pattern = Patterns::for_name(&[b'f', byte, b'g']);
            assert!(pattern.bytes().all(|it| it.is_ascii_graphic() && !b",'\"".contains(&it)), "{pattern}");
            let patterns = Patterns::new([&pattern]).unwrap();
            assert!((0..=u8::MAX).all(|other| patterns.matches(&[b'f', other, b'g']) == (other == byte)), "{pattern}");
        }
        assert!(Patterns::new([Patterns::for_name(b"at:0x10")]).unwrap().matches(b"at:0x10"));
        assert!(Patterns::new([Patterns::for_address(16)]).unwrap().has_address(16));
    }
}
