//! Generates `corewire.h` into `OUT_DIR`, where a test compares it with the committed one.

use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=capi/src");
    println!("cargo::rerun-if-changed=capi/cbindgen.toml");
    let header = PathBuf::from(env::var("OUT_DIR")?).join("corewire.h");
    let config = cbindgen::Config::from_file("capi/cbindgen.toml")?;
    cbindgen::Builder::new()
        .with_config(config)
        .with_src("capi/src/lib.rs")
        .generate()?
        .write_to_file(header);
    Ok(())
}
