//! The report as JSON. `docs/reports.md` lists the fields. Scripts depend on them, so fields may be added but never
//! changed.

use std::path::Path;

use serde_json::{Value, json};

use super::{Candidate, CandidateResult, Comparison, Overview, Report, Timing, Tuning, demangle};
use crate::optimize::measure::DynoStats;

const VERSION: u32 = 1;

fn dyno_stats(stats: &DynoStats) -> Value {
    stats.rows().map(|(label, count)| (label.replace([' ', '-'], "_"), count)).collect()
}

fn comparison(comparison: &Comparison) -> Value {
    let [before, after] = [0, 1].map(|side| comparison.rounds.iter().map(|round| round[side]).collect::<Value>());
    json!({
        "rounds": comparison.rounds.len(),
        "seconds": { "before": before, "after": after },
        "ratio": comparison.ratio(),
        "interval": comparison.interval(),
        "verdict": comparison.finding().name(),
    })
}

fn timing(Timing { method, cpu, elapsed }: &Timing, is_of_server: bool) -> Value {
    json!({
        "of": if is_of_server { "server" } else { "command" },
        "method": method.name(),
        "cpu": comparison(cpu),
        "elapsed": elapsed.as_ref().map(comparison),
    })
}

fn candidate(Candidate { flags, result }: &Candidate) -> Value {
    let (status, reason, screening, confirmation) = match result {
        CandidateResult::Skipped(reason) => ("skipped", Some(reason), None, None),
        CandidateResult::Rejected(reason) => ("rejected", Some(reason), None, None),
        CandidateResult::Timed { screening, confirmation } => ("timed", None, Some(screening), confirmation.as_ref()),
    };
    json!({
        "flags": flags,
        "status": status,
        "reason": reason,
        "screening": screening.map(comparison),
        "confirmation": confirmation.map(comparison),
    })
}

fn tuning(tuning: &Tuning) -> Value {
    json!({
        "method": tuning.method.name(),
        "flags": tuning.winner().map(|winner| &winner.flags),
        "candidates": tuning.candidates.iter().map(candidate).collect::<Value>(),
    })
}

impl Report {
    /// The report as one JSON object, with a `version` of 1.
    pub fn to_json(&self) -> String {
        format!("{:#}\n", self.to_value())
    }

    fn to_value(&self) -> Value {
        let pinned = self.pinned.iter().map(|pinned| {
            json!({
                "name": pinned.name,
                "demangled": demangle(&pinned.name),
                "address": pinned.address,
                "size": pinned.size,
                "counts": pinned.weight,
                "reason": pinned.reason.to_string(),
                "advice": pinned.reason.advice(),
            })
        });
        let culprits = self.culprits.iter().map(|culprit| {
            json!({
                "name": culprit.name,
                "demangled": demangle(&culprit.name),
                "address": culprit.address,
                "pattern": culprit.pattern,
            })
        });
        let profile = self.profile.as_ref().map(|profile| {
            json!({
                "profiled_functions": profile.profiled,
                "stale_functions": profile.stale_functions,
                "inferred_functions": profile.inferred_names.len(),
                "renamed_functions": profile.renamed,
                "unknown_names": profile.unknown_names,
                "counts": profile.counts(),
                "coverage_percent": profile.coverage(),
                "stale_percent": profile.staleness(),
            })
        });
        let hot_set = self
            .heat_maps()
            .map(|map| json!({ "cache_lines": map.working_set(64, 1.0), "pages": map.working_set(4096, 1.0) }));
        json!({
            "version": VERSION,
            "architecture": self.architecture,
            "has_relocations": self.has_relocations,
            "has_symbols": self.has_symbols,
            "debug_file": self.debug_file.as_deref().map(Path::to_string_lossy),
            "new_debug_file": self.new_debug_file.as_deref().map(Path::to_string_lossy),
            "functions": self.functions,
            "moved": self.moved,
            "split": self.split,
            "hot_bytes": self.hot_bytes,
            "warm_bytes": self.warm_bytes,
            "cold_bytes": self.cold_bytes,
            "input_bytes": self.input_bytes,
            "output_bytes": self.output_bytes,
            "counters": self.counters,
            "verified": self.is_verified(),
            "verified_structure": self.verdict.is_some(),
            "pinned": pinned.collect::<Value>(),
            "tested": self.is_tested,
            "culprits": culprits.collect::<Value>(),
            "timing": self.timing.as_ref().map(|it| timing(it, self.is_server_timed)),
            "tuning": self.tuning.as_ref().map(tuning),
            "timing_error": self.timing_error,
            "profile": profile,
            "hot_set": (!self.hot_functions.is_empty()).then(|| json!({ "before": hot_set[0], "after": hot_set[1] })),
            "dyno_stats": self.dyno_stats.map(|[old, new]| json!({ "before": dyno_stats(&old), "after": dyno_stats(&new) })),
        })
    }
}

impl Overview {
    /// One JSON object with a `version` of 1, which has each file's [`Report::to_json`] inside it.
    pub fn to_json(&self) -> String {
        let files = self.files.iter().map(|file| {
            json!({
                "path": file.path,
                "share_percent": file.share,
                "optimized": file.result.is_ok(),
                "reason": file.result.as_ref().err(),
                "report": file.result.as_ref().ok().map(Report::to_value),
            })
        });
        let common = self.any_report().map(Report::to_value).unwrap_or_default();
        let document = json!({
            "version": VERSION,
            "files": files.collect::<Value>(),
            "timing": common["timing"],
            "tuning": common["tuning"],
            "timing_error": common["timing_error"],
        });
        format!("{document:#}\n")
    }
}
