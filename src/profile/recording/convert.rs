//! What perf2bolt does: a recording goes in, and a profile comes out.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{ProfileFile, Profiled, Recorded, RecordingReport};
use crate::base::OutputFiles;
use crate::format::foreign;
use crate::options::{Options, ProfileFormat};
use crate::profile::{Profile, merge, to_fdata, to_yaml};
use crate::program::{Binary, Program};

/// Reads `options.profile`, a recording of `options.input`, and writes its counts to `options.output`. Several are
/// added together, as [`merge_with`](crate::merge_with) adds them.
///
/// If the input was optimized with [`Options::address_translation`], the profile is one of its original.
pub fn convert(options: &Options) -> Result<RecordingReport> {
    let mut files = OutputFiles::default();
    let path = options.profile.as_deref().context("no recording; name one with -p")?;
    let report = options.install(|| {
        Profiled::load(options, |binary, profiled| match merge::is_needed(options) {
            true => convert_several(binary, profiled, options, &mut files),
            false => convert_one(binary, profiled, path, options, &mut files),
        })
    })?;
    files.commit()?;
    Ok(report)
}

fn convert_one(
    binary: Binary<'_>,
    profiled: &Profiled<'_>,
    path: &Path,
    options: &Options,
    files: &mut OutputFiles,
) -> Result<RecordingReport> {
    let (recorded, report) = read(&ProfileFile::open(path)?, profiled).with_context(|| path.display().to_string())?;
    if yaml_paths(options).next().is_some() {
        profiled.with_original(binary, |original| {
            let profile = Profile::from_recording(&recorded, original.functions);
            write_yaml(original.program(&profiled.survey(original, &profile.active)), &profile, options, files)
        })?;
    }
    if options.profile_format == ProfileFormat::Fdata {
        files.add(&options.output, Some(&options.input), &profiled.to_fdata(&recorded))?;
    }
    Ok(report)
}

fn read(file: &ProfileFile, profiled: &Profiled<'_>) -> Result<(Recorded, RecordingReport)> {
    let Some(read) = profiled.read(file)? else {
        foreign::refuse(&file.bytes)?;
        bail!("it is not perf.data, pprof or pre-aggregated text");
    };
    Ok(read)
}

fn convert_several(
    binary: Binary<'_>,
    profiled: &Profiled<'_>,
    options: &Options,
    files: &mut OutputFiles,
) -> Result<RecordingReport> {
    merge::with_sum(binary, profiled, options, |program, sum| {
        write_yaml(program, &sum.profile, options, files)?;
        if options.profile_format == ProfileFormat::Fdata {
            files.add(&options.output, Some(&options.input), &to_fdata::text(program, &sum.profile))?;
        }
        Ok(sum.recordings)
    })
}

fn yaml_paths(options: &Options) -> impl Iterator<Item = &Path> {
    let output = (options.profile_format == ProfileFormat::Yaml).then_some(options.output.as_path());
    options.fitting.write_yaml.as_deref().into_iter().chain(output)
}

fn write_yaml(program: Program<'_>, profile: &Profile, options: &Options, files: &mut OutputFiles) -> Result<()> {
    yaml_paths(options).try_for_each(|path| {
        let document = to_yaml::record(program, profile, &options.input, options.fitting.number_depth_first);
        files.add_streamed(path, &options.input, |out| document.print(out))
    })
}
