//! `rbolt install-links DIR`, which makes a folder that build scripts take for an installation of BOLT.
//!
//! The tools are hard links, not symbolic ones. Some scripts resolve a tool's path first, and then run the result or
//! look for `../lib` beside it. A symbolic link would lose both the tool's name and its folder.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use crate::cli::tools::PROGRAMS;

/// Scripts check for these, package them, and name them in flags. rbolt's runtime is built in, so they hold nothing.
const LIBRARIES: [&str; 2] = ["libbolt_rt_instr.a", "libbolt_rt_hugify.a"];
const EMPTY_ARCHIVE: &str = "!<arch>\n";
/// What build systems include.
const SHARED: [(&str, &str); 2] = [
    ("RBolt.cmake", include_str!("../../../integrations/cmake/RBolt.cmake")),
    ("rbolt.mk", include_str!("../../../integrations/make/rbolt.mk")),
];
/// The part of `--version` that every release of rbolt holds.
const SIGNATURE: &str = "\nBOLT revision rbolt-";

/// Returns the folder to put on `PATH`.
pub fn install(folder: &Path) -> Result<PathBuf> {
    let [bin, lib, share] = ["bin", "lib", "share/rbolt"].map(|name| folder.join(name));
    let cannot = |what: &str, path: &Path| format!("{}: cannot {what} it", path.display());
    for path in PROGRAMS.map(|(name, _)| bin.join(name)) {
        let is_replaceable = is_absent_or_rbolt(&path).with_context(|| cannot("read", &path))?;
        ensure!(is_replaceable, "{}: it exists and is not rbolt; remove it, or name another folder", path.display());
    }
    for path in [&bin, &lib, &share] {
        fs::create_dir_all(path).with_context(|| cannot("create", path))?;
    }
    link_tools(&bin).with_context(|| cannot("put the tools in", &bin))?;
    for path in LIBRARIES.map(|name| lib.join(name)).iter().filter(|path| !path.exists()) {
        fs::write(path, EMPTY_ARCHIVE).with_context(|| cannot("write", path))?;
    }
    for (path, text) in SHARED.map(|(name, text)| (share.join(name), text)) {
        fs::write(&path, text).with_context(|| cannot("write", &path))?;
    }
    Ok(bin)
}

fn is_absent_or_rbolt(path: &Path) -> std::io::Result<bool> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        found => Ok(found?.is_file() && fs::read(path)?.contains_str(SIGNATURE)),
    }
}

/// Each tool appears by rename, so a build that is using the folder never finds one missing.
fn link_tools(bin: &Path) -> std::io::Result<()> {
    let staging = tempfile::Builder::new().prefix(".rbolt-").tempdir_in(bin)?;
    let (running, program) = (std::env::current_exe()?, staging.path().join("rbolt"));
    link_or_copy(&running, &program)?;
    for (name, _) in PROGRAMS {
        let staged = staging.path().join(name);
        link_or_copy(&program, &staged)?;
        fs::rename(staged, bin.join(name))?;
    }
    Ok(())
}

/// A link cannot cross file systems, and some have none.
fn link_or_copy(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
}
