//! What perf2bolt does: a recording goes in, and a profile comes out.

use anyhow::{Context, Result, ensure};

use super::bat::Note;
use super::{Original, RecordingReport, open_through};
use crate::elf::{Functions, Image, Names};
use crate::input::Input;
use crate::options::{Options, ProfileFormat};
use crate::unwind::FrameTable;
use crate::write::write_text;

/// Reads `options.profile`, a recording of `options.input`, and writes its counts to `options.output`.
///
/// If the input was optimized with [`Options::address_translation`], the profile is one of its original.
pub fn convert(options: &Options) -> Result<RecordingReport> {
    options.install(|| run(options))
}

fn run(options: &Options) -> Result<RecordingReport> {
    let path = options.profile.as_deref().context("no recording; name one with -p")?;
    let name = || options.input.display().to_string();
    let input = Input::open(&options.input)?;
    let image = Image::parse(&input).with_context(name)?;
    ensure!(options.profile_format == ProfileFormat::Fdata, "YAML is not written yet");
    let (text, report) = if let Some(note) = Note::find(&image).with_context(name)? {
        let (original, map) = note.read(&image).with_context(name)?;
        open_through(path, &original, Some(&map), options)?
    } else {
        ensure!(
            !image.is_rewritten(),
            "{}: it has been optimized, and has no note of where its code came from; optimize with -enable-bat",
            name()
        );
        let frames = FrameTable::parse(image.section(".eh_frame")).with_context(name)?;
        let functions = Functions::discover(&image, &frames);
        open_through(path, &Original::new(&image, &functions, &Names::new(&image, &functions)), None, options)?
    };
    let report = report.with_context(|| format!("{}: it is not perf.data or pre-aggregated text", path.display()))?;
    write_text(&options.output, &text)?;
    Ok(report)
}
