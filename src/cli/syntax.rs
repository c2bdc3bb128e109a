//! Sorts words into flags and positionals by LLVM's rules, which differ from clap's.
//!
//! One dash is as good as two, names are never abbreviated or run together, and a flag that needs a value takes the
//! next word whatever it looks like. A switch takes a value only after `=`.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, anyhow};
use bstr::ByteSlice;

/// One name of a flag.
#[derive(Debug)]
pub struct Spec<'a> {
    pub name: &'a str,
    /// The same for all names of the flag.
    pub id: &'a str,
    pub needs_value: bool,
    /// Whether the flag belongs in the output's note.
    pub recorded: bool,
}

/// One use of a flag.
#[derive(Debug)]
pub struct Given<'a> {
    pub spec: &'a Spec<'a>,
    pub value: Option<OsString>,
}

impl Given<'_> {
    /// Reads the value, or the empty string if there is none, and names the flag if that fails.
    pub fn read<T>(&self, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
        let value = self.value.as_deref().unwrap_or_default().to_string_lossy();
        read(&value).map_err(|reason| anyhow!("invalid value {value:?} for -{}: {reason}", self.spec.name))
    }
}

impl fmt::Display for Given<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "-{}", self.spec.name)?;
        self.value.iter().try_for_each(|value| write!(f, "={}", value.display()))
    }
}

#[derive(Debug, Default)]
pub struct CommandLine<'a> {
    pub flags: Vec<Given<'a>>,
    pub positionals: Vec<OsString>,
}

pub fn scan<'a>(words: Vec<OsString>, specs: &'a [Spec<'a>]) -> Result<CommandLine<'a>> {
    let mut line = CommandLine::default();
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let flag = match word.as_bytes() {
            b"--" => break,
            [b'-', b'-', flag @ ..] | [b'-', flag @ ..] if !flag.is_empty() => flag,
            _ => {
                line.positionals.push(word);
                continue;
            }
        };
        let (name, value) = flag.split_once_str("=").map_or((flag, None), |(name, value)| (name, Some(value)));
        let spec = specs.iter().find(|spec| spec.name.as_bytes() == name).ok_or_else(|| unknown(&word, name, specs))?;
        let mut value = value.map(|value| OsStr::from_bytes(value).to_owned());
        if spec.needs_value && value.is_none() {
            value = Some(words.next().with_context(|| format!("-{} needs a value", spec.name))?);
        }
        line.flags.push(Given { spec, value });
    }
    line.positionals.extend(words);
    Ok(line)
}

fn unknown(word: &OsStr, name: &[u8], specs: &[Spec]) -> anyhow::Error {
    let distances = specs.iter().map(|spec| (edit_distance(name, spec.name.as_bytes()), spec.name));
    match distances.min_by_key(|&(distance, _)| distance) {
        Some((distance, nearest)) if distance <= name.len() / 2 => {
            anyhow!("unknown flag {word:?}; did you mean -{nearest}?")
        }
        _ => anyhow!("unknown flag {word:?}; --help lists the flags"),
    }
}

/// The fewest insertions, deletions and replacements that turn `a` into `b`.
fn edit_distance(a: &[u8], b: &[u8]) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    for &from in a {
        let mut diagonal = row[0];
        row[0] += 1;
        for (at, &to) in b.iter().enumerate() {
            let replaced = diagonal + usize::from(from != to);
            diagonal = row[at + 1];
            row[at + 1] = replaced.min(diagonal + 1).min(row[at] + 1);
        }
    }
    row[b.len()]
}
