//! Names and numbers as people read them.

/// A function's name as a profile spells it, made readable if it is a mangled Rust or C++ one.
pub fn demangle(name: &str) -> String {
    let symbol = name.split('/').next().unwrap_or(name);
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    // Demangle only names that start with `_Z`, because a plain name such as `f` is also the mangling of a type.
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    parsed.and_then(|symbol| symbol.demangle().ok()).unwrap_or_else(|| name.to_owned())
}

/// `part` as a percentage of `whole`, in the form that rbolt prints.
#[doc(hidden)]
pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}
