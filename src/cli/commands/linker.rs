//! `rbolt-cc`, a linker wrapper for builds such as Cargo's, which have no step after the link.
//!
//! It links with `$RBOLT_CC`, and then optimizes the result if `$RBOLT_PROFILES` holds a profile of that name.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rbolt::Options;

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
        let strips = words.iter().any(is_strip);

        let linker = env::var_os("RBOLT_CC").unwrap_or("cc".into());
        let mut command = Command::new(&linker);
        match (strips, &profile) {
            (false, _) => command.args(&self.0).arg("-Wl,--emit-relocs"),
            (true, Some(_)) => command.args(words.iter().filter(|word| !is_strip(word))).arg("-Wl,--emit-relocs"),
            (true, None) => command.args(&self.0),
        };
        let status = command.status().with_context(|| format!("cannot run the linker {}", linker.display()))?;
        ensure!(status.success(), "{} ended with {status}", linker.display());

        let Some((output, profile)) = output.zip(profile) else { return Ok(()) };
        let mut options = Options::tuned(output, output, profile);
        (options.verify, options.keep_symbols) = (true, !strips);
        if strips {
            options.debug_info = None;
        }
        let report = rbolt::rewrite(&options)?;
        messages::warnings::nothing_moved(&report, &options);
        if !strips {
            messages::warnings::debug_info(&report, &messages::Talk::default());
        }
        for profile in report.profile.iter().filter(|profile| profile.coverage() < 90.0) {
            messages::warning(format_args!(
                "only {:.2}% of the profile could be used; train again",
                profile.coverage()
            ));
        }
        Ok(())
    }
}

/// Cargo links `my-app` as `my_app-HASH`.
fn find_profile(output: &Path) -> Option<PathBuf> {
    let (folder, name) = (PathBuf::from(env::var_os("RBOLT_PROFILES")?), output.file_name()?.to_str()?);
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let name = name.rsplit_once('-').filter(|(_, last)| is_hash(last)).map_or(name, |(name, _)| name);
    let names = [name.into(), name.replace('_', "-")].into_iter();
    let mut paths = names.flat_map(|name| ["yaml", "fdata"].map(|kind| folder.join(format!("{name}.{kind}"))));
    paths.find(|path| path.is_file())
}
