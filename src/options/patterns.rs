//! How a user names a set of functions.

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

    /// A pattern that matches this name alone. Any byte that a list of patterns, a shell or a terminal might act on
    /// is written by its code.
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
