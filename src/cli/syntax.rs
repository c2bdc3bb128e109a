//! Sorts words into flags and positionals by LLVM's rules, which differ from clap's.
//!
//! One dash is as good as two, names are never abbreviated or run together, and a flag that needs a value takes the
//! next word whatever it looks like. A switch takes a value only after `=`.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, anyhow};
use bstr::ByteSlice;

use super::flags::definition::{Spec, Takes};

/// One use of a flag.
#[derive(Debug)]
pub struct Given {
    pub spec: &'static Spec,
    /// Which of its names was used.
    name: &'static str,
    pub value: Option<OsString>,
}

impl Given {
    /// Whether this is the flag whose first name is `name`, however it was spelled.
    pub fn is(&self, name: &str) -> bool {
        self.spec.name() == name
    }

    /// The value, or what the flag means when it stands alone. For a switch, that is the empty string.
    pub fn text(&self) -> &OsStr {
        match (&self.value, self.spec.takes) {
            (Some(value), _) => value,
            (None, Takes::OptionalValue { implied, .. }) => implied.as_ref(),
            (None, _) => "".as_ref(),
        }
    }

    /// Parses the value, and names the flag if that fails.
    pub fn read<T>(&self, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
        let value = self.text().to_string_lossy();
        read(&value).map_err(|reason| anyhow!("invalid value {value:?} for -{}: {reason}", self.name))
    }
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "-{}", self.name)?;
        self.value.iter().try_for_each(|value| write!(f, "={}", value.display()))
    }
}

#[derive(Debug, Default)]
pub struct CommandLine {
    pub flags: Vec<Given>,
    pub positionals: Vec<OsString>,
}

pub fn scan(words: Vec<OsString>, specs: &[&'static Spec]) -> Result<CommandLine> {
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
        let found = names(specs).find(|(known, _)| known.as_bytes() == name);
        let (name, spec) = found.ok_or_else(|| unknown(&word, name, specs))?;
        let mut value = value.map(|value| OsStr::from_bytes(value).to_owned());
        if matches!(spec.takes, Takes::Value(_)) && value.is_none() {
            value = Some(words.next().with_context(|| format!("-{name} needs a value"))?);
        }
        line.flags.push(Given { spec, name, value });
    }
    line.positionals.extend(words);
    Ok(line)
}

fn names(specs: &[&'static Spec]) -> impl Iterator<Item = (&'static str, &'static Spec)> {
    specs.iter().flat_map(|&spec| spec.all_names().map(move |name| (name, spec)))
}

fn unknown(word: &OsStr, name: &[u8], specs: &[&'static Spec]) -> anyhow::Error {
    let distances = names(specs).map(|(known, _)| (edit_distance(name, known.as_bytes()), known));
    match distances.min_by_key(|&(distance, _)| distance) {
        Some((distance, nearest)) if distance <= name.len() / 2 => {
            anyhow!("unknown flag {word:?}; did you mean -{nearest}?")
        }
        _ => anyhow!("unknown flag {word:?}; --help=all lists the flags"),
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
