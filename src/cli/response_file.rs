//! Replaces each `@file` argument with the words in that file.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub fn expand(args: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>> {
    let mut words = Vec::new();
    for arg in args {
        expand_word(arg, &mut Vec::new(), &mut words)?;
    }
    Ok(words)
}

/// `open` holds the files that `word` came through.
fn expand_word(word: OsString, open: &mut Vec<PathBuf>, words: &mut Vec<OsString>) -> Result<()> {
    let Some(path) = word.as_bytes().strip_prefix(b"@").map(|path| Path::new(OsStr::from_bytes(path))) else {
        words.push(word);
        return Ok(());
    };
    let text = match std::fs::read(path) {
        // The word may be the name of a file that starts with `@`.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            words.push(word);
            return Ok(());
        }
        text => text.with_context(|| format!("cannot read the response file {}", path.display()))?,
    };
    // A cycle repeats a spelling by its second lap, so there is no need to resolve links.
    ensure!(!open.iter().any(|outer| outer == path), "the response file {} includes itself", path.display());
    open.push(path.to_owned());
    for word in split(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text)) {
        expand_word(word, open, words)?;
    }
    open.pop();
    Ok(())
}

/// Splits at blanks outside quotes. A backslash protects the next byte, also inside either kind of quotes.
fn split(text: &[u8]) -> Vec<OsString> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quote = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => word.get_or_insert_default().push(bytes.next().unwrap_or(byte)),
            (_, Some(open)) if byte == open => quote = None,
            (b'"' | b'\'', None) => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            (_, None) if byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.into_iter().chain(word).map(OsString::from_vec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_hold_a_word_together() {
        assert_eq!(split(b" a\r\n-o='b c'\t\"d'\"e '' f\\ g # 'h"), ["a", "-o=b c", "d'e", "", "f g", "#", "h"]);
    }

    #[test]
    fn files_nest_and_repeat_but_do_not_loop() {
        let dir = tempfile::tempdir().unwrap();
        let word = |name: &str| format!("@{}", dir.path().join(name).display());
        let write = |name: &str, text: String| std::fs::write(dir.path().join(name), text).unwrap();
        write("inner", "b".into());
        write("outer", format!("a '{0}' '{0}' '{1}'", word("inner"), word("absent")));
        assert_eq!(expand([word("outer").into(), "c".into()]).unwrap(), ["a", "b", "b", &word("absent"), "c"]);

        write("inner", format!("'{}'", word("outer")));
        assert!(expand([word("outer").into()]).unwrap_err().to_string().ends_with("includes itself"));
    }
}
