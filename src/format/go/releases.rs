//! Everything that differs between the supported releases of Go. `docs/go.md` says how to add one.

use super::Field;
use crate::base::reader;

pub struct Release {
    /// As in `go version`, without the patch number. Patch releases change no table.
    pub name: &'static str,
    /// `abi.FuncIDWrapper`.
    pub wrapper_id: u8,
    /// The index of `textsectmap` among the words of `moduledata`.
    text_sections_word: u64,
}

pub const RELEASES: [Release; 3] = [
    Release { name: "go1.24", wrapper_id: 22, text_sections_word: 41 },
    Release { name: "go1.25", wrapper_id: 23, text_sections_word: 41 },
    Release { name: "go1.26", wrapper_id: 23, text_sections_word: 42 },
];

/// This experiment of Go 1.24 and 1.25 gives the descriptors of map types another size.
const OLD_MAPS: &str = "noswissmap";

impl Release {
    /// The release that a version belongs to. A release candidate or a development build belongs to none.
    pub fn of(version: &str) -> Option<&'static Self> {
        let is_of = |release: &&Self| version.strip_prefix(release.name).is_some_and(|rest| rest.starts_with('.'));
        RELEASES.iter().find(is_of).filter(|_| !version.contains(OLD_MAPS))
    }

    /// The offset of a field in `moduledata`.
    pub fn offset_of(&self, field: Field) -> u64 {
        8 * match field {
            Field::Header => 0,
            Field::Names => 1,
            Field::PcValues => 10,
            Field::Functions => 13,
            Field::Index => 16,
            Field::Buckets => 19,
            Field::MaxPc => 21,
            Field::Text => 22,
            Field::TextEnd => 23,
            Field::Types => 37,
            Field::FuncData => 40,
            Field::TextSections => self.text_sections_word,
            Field::TypeLinks => self.text_sections_word + 3,
            Field::ItabLinks => self.text_sections_word + 6,
            Field::PluginPath => self.text_sections_word + 12,
            Field::ModuleName => self.text_sections_word + 20,
            Field::ModuleHashes => self.text_sections_word + 22,
        }
    }
}

/// The toolchain's version in the contents of `.go.buildinfo`. Before Go 1.18 that section only points to it.
pub fn version_in(build_info: &[u8]) -> Option<&str> {
    const HAS_STRINGS: u8 = 2;
    let (header, rest) = build_info.split_first_chunk::<32>()?;
    if !header.starts_with(b"\xff Go buildinf:") || header[15] & HAS_STRINGS == 0 {
        return None;
    }
    let mut rest = reader(rest);
    let len = gimli::leb128::read::unsigned(&mut rest).ok()?;
    str::from_utf8(rest.slice().get(..usize::try_from(len).ok()?)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_final_releases_with_the_usual_maps_are_known() {
        let name = |version| Release::of(version).map(|release| release.name);
        assert_eq!(name("go1.25.10"), Some("go1.25"));
        assert_eq!(name("go1.24.4 (Vendor 1.24.4-1) X:boringcrypto"), Some("go1.24"));
        for version in ["go1.23.9", "go1.240.1", "go1.26rc1", "devel go1.26-abcdef", "go1.24.1 X:noswissmap", ""] {
            assert_eq!(name(version), None, "{version}");
        }
    }
}
