fn main() {
    // Link again when a profile comes, changes or goes, and when the limits on it change.
    println!("cargo::rerun-if-changed=profiles");
    println!("cargo::rerun-if-env-changed=RBOLT_MIN_COVERAGE");
    println!("cargo::rerun-if-env-changed=RBOLT_MAX_STALE");
}
