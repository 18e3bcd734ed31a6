//! libfabric unloads its providers as the process exits, while an endpoint that is still open has a thread in this one.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
