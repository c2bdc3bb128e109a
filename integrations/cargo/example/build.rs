fn main() {
    // Link again when a profile comes, changes or goes.
    println!("cargo::rerun-if-changed=profiles");
}
