//! Writes a YAML profile, laid out as llvm-bolt lays one out.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use rayon::prelude::*;

use super::{Block, Document, Entry, Hashes};

/// How many functions' text is in memory at once.
const BATCH: usize = 1024;

impl Document {
    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let header = &self.header;
        let own = format!("  rbolt-hashes:    {}\n", super::HASH_VERSION);
        let text = format!(
            "---\nheader:\n  profile-version: 1\n  binary-name:     {}\n  binary-build-id: {}\n  \
             profile-flags:   [ {} ]\n  profile-origin:  {}\n  profile-events:  {}\n  dfs-order:       {}\n  \
             hash-func:       {}\n{}functions:{}\n",
            Quoted(&header.binary),
            Quoted(&header.build_id),
            if header.is_sampled { "sample" } else { "lbr" },
            Quoted(&header.origin),
            Quoted(&header.events),
            header.is_depth_first,
            if header.hashes == Hashes::LlvmStd { "std-hash" } else { "xxh3" },
            if header.hashes == Hashes::Own { &own } else { "" },
            if self.entries.is_empty() { "       []" } else { "" },
        );
        out.write_all(text.as_bytes())?;
        for (batch, first) in self.entries.chunks(BATCH).zip((1..).step_by(BATCH)) {
            let print = |(index, entry)| Numbered(first + index, entry).to_string();
            out.write_all(batch.par_iter().enumerate().map(print).collect::<Vec<_>>().concat().as_bytes())?;
        }
        out.write_all(b"...\n")
    }
}

struct Numbered<'a>(usize, &'a Entry);

impl Display for Numbered<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self(id, entry) = self;
        writeln!(f, "  - name:            {}\n    fid:             {id}", Quoted(&entry.name))?;
        writeln!(f, "    hash:            {:#X}\n    exec:            {}", entry.hash, entry.count)?;
        optional(f, "    extern:          ", entry.external, "\n")?;
        writeln!(f, "    nblocks:         {}", entry.block_count)?;
        if !entry.blocks.is_empty() {
            f.write_str("    blocks:\n")?;
        }
        entry.blocks.iter().try_for_each(|block| print_block(f, entry, block))
    }
}

fn print_block(f: &mut fmt::Formatter<'_>, entry: &Entry, block: &Block) -> fmt::Result {
    writeln!(f, "      - bid:             {}\n        insns:           {}", block.id, block.insns)?;
    if block.hash != 0 {
        writeln!(f, "        hash:            {:#X}", block.hash)?;
    }
    optional(f, "        off:             ", block.far_offset.into(), "\n")?;
    optional(f, "        exec:            ", block.count, "\n")?;
    optional(f, "        events:          ", block.samples, "\n")?;
    list(f, "        calls:           [ ", entry.calls(block), |f, call| {
        write!(f, "{{ off: {:#X}, fid: {}", call.offset, call.callee)?;
        optional(f, ", disc: ", call.secondary_entry.into(), "")?;
        write!(f, ", cnt: {}", call.count)?;
        optional(f, ", mis: ", call.mispredicted, "")
    })?;
    list(f, "        succ:            [ ", entry.edges(block), |f, edge| {
        write!(f, "{{ bid: {}, cnt: {}", edge.to, edge.count)?;
        optional(f, ", mis: ", edge.mispredicted, "")
    })
}

fn optional(f: &mut fmt::Formatter<'_>, key: &str, number: u64, end: &str) -> fmt::Result {
    if number == 0 { Ok(()) } else { write!(f, "{key}{number}{end}") }
}

/// Prints a list of mappings. `print` writes an item without its closing brace.
fn list<T>(
    f: &mut fmt::Formatter<'_>,
    key: &str,
    items: &[T],
    print: impl Fn(&mut fmt::Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    for (index, item) in items.iter().enumerate() {
        f.write_str(if index == 0 { key } else { " }, " })?;
        print(f, item)?;
    }
    if items.is_empty() { Ok(()) } else { f.write_str(" } ]\n") }
}

/// A string, in the lightest quotes under which any reader of YAML takes it for that string.
struct Quoted<'a>(&'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const RESERVED: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];
        let is_plain = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte))
                && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(text))
        };
        match str::from_utf8(self.0) {
            Ok(text) if is_plain(text) => f.write_str(text),
            Ok(text) if !text.contains(char::is_control) => write!(f, "'{}'", text.replace('\'', "''")),
            _ => {
                f.write_char('"')?;
                self.0.iter().try_for_each(|&byte| match byte {
                    b' '..=b'~' if !b"\"\\".contains(&byte) => f.write_char(byte.into()),
                    _ => write!(f, "\\x{byte:02X}"),
                })?;
                f.write_char('"')
            }
        }
    }
}
