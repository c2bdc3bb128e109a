//! What perf2bolt does: a recording goes in, and a profile comes out.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::bat::{Note, Translation};
use super::{Opened, Original, RecordingReport, open_through};
use crate::base::OutputFiles;
use crate::options::{Options, ProfileFormat};
use crate::profile::{Profile, to_yaml};
use crate::program::{Binary, Purpose, load};

/// Reads `options.profile`, a recording of `options.input`, and writes its counts to `options.output`.
///
/// If the input was optimized with [`Options::address_translation`], the profile is one of its original.
pub fn convert(options: &Options) -> Result<RecordingReport> {
    let mut files = OutputFiles::default();
    let path = options.profile.as_deref().context("no recording; name one with -p")?;
    ensure!(options.more_profiles.is_empty(), "convert one recording at a time, and add the results with merge-fdata");
    let report =
        options.install(|| load(options, Purpose::Reading, |binary| run(binary, path, options, &mut files)))?;
    files.commit()?;
    Ok(report)
}

fn run(binary: Binary<'_>, path: &Path, options: &Options, files: &mut OutputFiles) -> Result<RecordingReport> {
    let Binary { image, functions, names, .. } = binary;
    let name = || options.input.display().to_string();
    let is_yaml = options.profile_format == ProfileFormat::Yaml;
    let wants_blocks = is_yaml || options.fitting.write_yaml.is_some();
    let read = |original: &Original<'_>, map: Option<&Translation>| match open_through(path, original, map, options)? {
        Opened::Recording(recorded, report) => Ok((recorded, report)),
        Opened::Other(_) => bail!("{}: it is not perf.data or pre-aggregated text", path.display()),
    };
    if let Some(note) = Note::find(image).with_context(name)? {
        ensure!(
            !wants_blocks,
            "{}: YAML needs its original; write fdata, and give that to the original with -w",
            name()
        );
        let (original, map) = note.read(image).with_context(name)?;
        let (recorded, report) = read(&original, Some(&map))?;
        files.add(&options.output, Some(&options.input), &recorded.to_fdata(&original, true))?;
        return Ok(report);
    }
    ensure!(
        !image.is_rewritten(),
        "{}: it has been optimized, and has no note of where its code came from; optimize with -enable-bat",
        name()
    );
    let original = Original::new(image, functions, names);
    let (recorded, report) = read(&original, None)?;
    if wants_blocks {
        let mut profile = Profile::from_recording(&recorded, functions);
        let survey = binary.survey(&profile.active);
        let program = binary.program(&survey);
        profile.fit(program, options, files)?;
        if is_yaml {
            let document = to_yaml::record(program, &profile, &options.input, options.fitting.number_depth_first);
            files.add_streamed(&options.output, &options.input, |out| document.print(out))?;
            return Ok(report);
        }
    }
    files.add(&options.output, Some(&options.input), &recorded.to_fdata(&original, false))?;
    Ok(report)
}
