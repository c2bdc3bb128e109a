//! The report as one HTML page. The page has no script and loads nothing, and its size is bounded however large the
//! program is.

mod drawings;
mod overview;
mod timing;

use std::fmt::Write;

use super::text::percent;
use super::{Report, demangle};
use crate::optimize::measure::{HeatMap, HotFunction};

const STYLE: &str = include_str!("style.css");
/// How many of the hottest functions are drawn.
const FUNCTIONS_SHOWN: usize = 25;
/// How many pinned functions are listed, heaviest first.
const PINNED_SHOWN: usize = 100;
/// Names are cut to this many characters, because a demangled C++ template's can run to megabytes.
const NAME_LIMIT: usize = 300;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn name(spelled: &str) -> String {
    let name = demangle(spelled);
    escape(&name.char_indices().nth(NAME_LIMIT).map_or(name.clone(), |(end, _)| format!("{}…", &name[..end])))
}

fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

fn change(before: u64, after: u64) -> String {
    format!("{:+.1}%", 100.0 * (after as f64 - before as f64) / before.max(1) as f64).replace('-', "−")
}

/// An HTML table. The cells must already be escaped.
fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| format!("<tr><td>{}</td></tr>\n", row.join("</td><td>")));
    format!("<table><tr><th>{}</th></tr>\n{}</table>\n", head.join("</th><th>"), rows.collect::<String>())
}

fn comparison(what: &str, rows: impl Iterator<Item = (String, u64, u64)>) -> String {
    let rows = rows.map(|(label, before, after)| [label, number(before), number(after), change(before, after)]);
    table([what, "before", "after", "change"], rows)
}

fn page(title: &str, body: &str) -> String {
    let title = escape(title);
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}: rbolt report</title><style>{STYLE}</style>\n<h1>{title}</h1>\n{body}</html>\n"
    )
}

impl Report {
    /// The report as a self-contained HTML page. Most of it needs [`Options::describe_heat`] and
    /// [`Options::dyno_stats`].
    ///
    /// [`Options::describe_heat`]: crate::Options::describe_heat
    /// [`Options::dyno_stats`]: crate::Options::dyno_stats
    pub fn to_html(&self, title: &str) -> String {
        page(title, &(self.introduction() + &self.measured_times() + &self.details()))
    }

    fn introduction(&self) -> String {
        let Self { architecture, moved, functions, split, .. } = self;
        let verified = if self.is_verified() { " The output has been verified." } else { "" };
        let [moved, functions, split] = [moved, functions, split].map(|&count| number(count as u64));
        format!("<p>{architecture}. rbolt moved {moved} of {functions} functions, and split {split}.{verified}</p>\n")
    }

    fn measured_times(&self) -> String {
        let timing = self.timing.as_ref().map(|it| timing::timing(it, self.is_server_timed));
        let (tuning, error) =
            (self.tuning.as_ref().map(timing::tuning), self.timing_error.as_deref().map(timing::error));
        [timing, tuning, error].into_iter().flatten().collect()
    }

    fn details(&self) -> String {
        let (mut page, maps) = (String::new(), self.heat_maps());
        if self.hot_functions.is_empty() {
            page +=
                "<p>No function with counts was laid out, so there is no heat to show. Give a profile with -data.</p>";
        } else {
            page += &self.headlines(&maps);
            page += &drawings::heat_maps(&maps);
            page += &self.gains(&maps);
            page += &self.hottest();
        }
        page + &self.pinned_table()
    }

    fn headlines(&self, maps: &[HeatMap; 2]) -> String {
        let set = |size| maps.each_ref().map(|map| map.working_set(size, 1.0) as u64);
        let taken = self.dyno_stats.map(|both| both.map(|stats| stats.taken_branches()));
        let pairs = [
            (taken, "taken branches"),
            (Some(set(64)), "cache lines of hot code"),
            (Some(set(4096)), "pages of hot code"),
        ];
        let changes = pairs.into_iter().filter_map(|(pair, label)| pair.map(|[old, new]| (change(old, new), label)));
        let coverage = self.profile.iter().map(|it| (format!("{:.2}%", it.coverage()), "of the profile was used"));
        let cards = changes.chain(coverage).map(|(figure, label)| format!("<div><b>{figure}</b>{label}</div>"));
        format!("<div class=cards>{}</div>\n", cards.collect::<String>())
    }

    fn gains(&self, [before, after]: &[HeatMap; 2]) -> String {
        let units = [(64, "cache lines"), (4 << 10, "4 KiB pages"), (2 << 20, "2 MiB pages")];
        let sets = units.into_iter().flat_map(|(size, unit)| {
            [(1.0, "all"), (0.99, "99%")].map(|(share, part)| {
                let [before, after] = [before, after].map(|map| map.working_set(size, share) as u64);
                (format!("{unit} with {part} of execution"), before, after)
            })
        });
        let file = ("bytes in the file".to_owned(), self.input_bytes, self.output_bytes);
        let mut text = "<h2>What was gained</h2><p>These are counts for the training run, not times.</p>".to_owned();
        text += "<div class=pair><div>";
        text += &comparison("the hot set", sets.chain((self.output_bytes > 0).then_some(file)));
        text += "</div><div>";
        if let Some([before, after]) = &self.dyno_stats {
            let rows = before.rows().zip(after.rows()).map(|((label, old), (_, new))| (label.to_owned(), old, new));
            text += &comparison("executed", rows.filter(|(_, old, new)| old != new));
        }
        text + "</div></div>\n"
    }

    fn hottest(&self) -> String {
        let total = self.hot_functions.iter().map(HotFunction::weight).fold(0, u64::saturating_add);
        let mut text = "<h2>The hottest functions</h2><p>By bytes of code executed. Blocks are in their new order, \
                        with taken branches on the left if they go forward and on the right if they go back.</p>"
            .to_owned();
        for (rank, function) in self.hot_functions.iter().take(FUNCTIONS_SHOWN).enumerate() {
            let size =
                |is_off| function.blocks.iter().filter(move |it| it.is_split_off == is_off).map(|it| it.after.size);
            let [hot, cold] = [false, true].map(|is_off| number(size(is_off).map(u64::from).sum()));
            let _ = writeln!(
                text,
                "<details{}><summary><b>{}</b> <code>{}</code></summary>\
                 <p>Entered {} times. {hot} bytes stay together, and {cold} were split off.</p>{}</details>",
                if rank == 0 { " open" } else { "" },
                percent(function.weight(), total),
                name(&function.name),
                number(function.entries),
                drawings::control_flow(function),
            );
        }
        text
    }

    fn pinned_table(&self) -> String {
        if self.pinned.is_empty() {
            return "<h2>What had to stay</h2><p>Nothing: every function that was to move did.</p>".into();
        }
        let (mut pinned, total) = (Vec::from_iter(&self.pinned), self.profile.as_ref().map_or(0, |it| it.counts()));
        pinned.sort_by_key(|it| std::cmp::Reverse((it.weight, it.size)));
        let rows = pinned.iter().take(PINNED_SHOWN).map(|it| {
            let function = format!("<code>{}</code>", name(&it.name));
            [function, percent(it.weight, total), escape(&it.reason.to_string()), escape(it.reason.advice())]
        });
        let table = table(["function", "counts", "why", "what you can do"], rows);
        format!(
            "<h2>What had to stay</h2><p>{} in all, heaviest first.</p><div class=prose>{table}</div>",
            pinned.len()
        )
    }
}
