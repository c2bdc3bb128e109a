//! `rbolt-cc`, a linker wrapper for builds such as Cargo's, which have no step after the link.
//!
//! It links with `$RBOLT_CC`, and then optimizes the result if `$RBOLT_PROFILES` holds a profile of that name. rustc
//! shows what a linker says only if it fails, so a profile that fits badly is an error and not a warning.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use bstr::ByteSlice;
use rbolt::{Options, OutputFiles};

use crate::cli::values::percentage;
use crate::cli::{messages, response_file};

/// Linkers refuse these together with `--emit-relocs`.
const STRIP: [&str; 3] = ["-s", "-Wl,-s", "-Wl,--strip-all"];

#[derive(Debug)]
pub struct Link(pub Vec<OsString>);

impl Link {
    pub fn run(&self) -> Result<()> {
        let words = response_file::expand(self.0.clone())?;
        let output = words.windows(2).rfind(|pair| pair[0] == "-o").map(|pair| Path::new(&pair[1]));
        let (profile, is_strip) = (output.and_then(find_profile), |word: &OsString| STRIP.iter().any(|it| word == it));
        let (strips, is_release) = (words.iter().any(is_strip), is_release());
        let is_trainable = profile.is_some() || (is_from_cargo() && env::var_os("RBOLT_PROFILES").is_some());
        let linked = output.filter(|_| is_release && is_trainable).and_then(linked_path);

        if strips && profile.is_none() && linked.is_none() {
            return link(&self.0);
        }
        let unstripped =
            if strips { words.iter().filter(|word| !is_strip(word)).cloned().collect() } else { self.0.clone() };
        link(&[unstripped, vec!["-Wl,--emit-relocs".into()]].concat())?;
        if let Some((output, linked)) = output.zip(linked.as_ref()) {
            let mut files = OutputFiles::default();
            files.add_copy(linked, output)?;
            files.commit()?;
        }
        let Some((output, profile)) = output.zip(profile) else { return if strips { link(&self.0) } else { Ok(()) } };

        let mut options = Options::tuned(output, output, &profile);
        (options.verify, options.keep_symbols) = (true, !strips);
        if strips {
            options.debug_info = None;
        }
        if is_release {
            options.fitting.least_coverage = Some(limit("RBOLT_MIN_COVERAGE", 90.0)?);
            options.fitting.most_stale = Some(limit("RBOLT_MAX_STALE", 20.0)?);
        }
        let report = rbolt::rewrite(&options).map_err(|error| match &linked {
            Some(linked) => anyhow!(
                "{error:#}; RBOLT_MIN_COVERAGE and RBOLT_MAX_STALE set the limits on a profile, and this makes a new \
                 one: rbolt pgo {} -o /dev/null -keep-profile={} -- {{}} TYPICAL-WORK",
                shell_word(linked),
                shell_word(&profile)
            ),
            None => error,
        })?;
        messages::warnings::nothing_moved(&report, &options);
        if !strips {
            messages::warnings::losses(&report, &options, &messages::Talk::default(), None);
        }
        Ok(())
    }
}

fn link(arguments: &[OsString]) -> Result<()> {
    let linker = env::var_os("RBOLT_CC").unwrap_or("cc".into());
    let status = Command::new(&linker).args(arguments).status();
    let status = status.with_context(|| format!("cannot run the linker {}", linker.display()))?;
    ensure!(status.success(), "{} ended with {status}", linker.display());
    Ok(())
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
}

fn limit(variable: &str, default: f64) -> Result<f64> {
    let Some(text) = env::var_os(variable).filter(|text| !text.is_empty()) else { return Ok(default) };
    percentage(text.to_string_lossy().trim()).map_err(|reason| anyhow!("{variable}: {reason}"))
}

fn is_from_cargo() -> bool {
    env::var_os("CARGO_CRATE_NAME").is_some()
}

/// Cargo gives a debug build and a test harness the program's name too, and its profile cannot fit those. Only the
/// command line of rustc, which has started this process, tells them apart.
fn is_release() -> bool {
    let line = std::fs::read(format!("/proc/{}/cmdline", std::os::unix::process::parent_id())).unwrap_or_default();
    let words: Vec<_> = line.split_str("\0").collect();
    let has = |wanted: &str| words.contains(&wanted.as_bytes());
    let level =
        words.iter().rev().find_map(|word| word.strip_prefix(b"-C").unwrap_or(word).strip_prefix(b"opt-level="));
    !has("--crate-name") || (!has("--test") && level.is_some_and(|level| level != b"0"))
}

/// Cargo links `my-app` as `my_app-HASH`.
fn plain_name(output: &Path) -> Option<&str> {
    let name = output.file_name()?.to_str()?;
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    Some(name.rsplit_once('-').filter(|(_, last)| is_hash(last)).map_or(name, |(name, _)| name))
}

/// Where the linker's own output is kept for training: beside the file that the user knows, which Cargo links in `deps`.
fn linked_path(output: &Path) -> Option<PathBuf> {
    let folder = output.parent()?;
    let folder = if is_from_cargo() && folder.ends_with("deps") { folder.parent()? } else { folder };
    let name = env::var("CARGO_BIN_NAME").ok().or_else(|| plain_name(output).map(String::from))?;
    Some(folder.join(name + ".linked"))
}

fn find_profile(output: &Path) -> Option<PathBuf> {
    let (folder, name) = (PathBuf::from(env::var_os("RBOLT_PROFILES")?), plain_name(output)?);
    let names = [name.into(), name.replace('_', "-")].into_iter();
    let mut paths = names.flat_map(|name| ["yaml", "fdata"].map(|kind| folder.join(format!("{name}.{kind}"))));
    paths.find(|path| path.is_file())
}
