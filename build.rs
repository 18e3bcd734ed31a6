//! Generates `corewire.h` into `OUT_DIR`, where a test compares it with the committed one.

use std::{env, error::Error, fs, path::PathBuf};

/// What marks the declarations of the status codes, in the order that they should come.
const STATUS: [&str; 5] =
    [" cw_status;", "#define CW_OK ", "#define CW_QUEUED ", "#define CW_RETRY ", "#define CW_ERROR_"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=capi/src");
    println!("cargo::rerun-if-changed=capi/cbindgen.toml");
    let config = cbindgen::Config::from_file("capi/cbindgen.toml")?;
    let mut header = Vec::new();
    cbindgen::Builder::new().with_config(config).with_src("capi/src/lib.rs").generate()?.write(&mut header);

    // cbindgen has no setting for either of these.
    let header = put_statuses_first(&String::from_utf8(header)?).ok_or("the header includes nothing")?;
    let header: String = header.lines().map(parenthesise_negative).collect();
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("corewire.h"), header)?)
}

/// Moves the status codes, which every other comment refers to, to just after the includes.
fn put_statuses_first(header: &str) -> Option<String> {
    let mut paragraphs: Vec<_> = header.split("\n\n").collect();
    let includes = paragraphs.iter().position(|text| text.starts_with("#include"))?;
    paragraphs[includes + 1..]
        .sort_by_key(|text| STATUS.iter().position(|mark| text.contains(mark)).unwrap_or(STATUS.len()));
    Some(paragraphs.join("\n\n"))
}

fn parenthesise_negative(line: &str) -> String {
    match line.split_once(" -") {
        Some((name, digits)) if line.starts_with("#define") && digits.parse::<u64>().is_ok() => {
            format!("{name} (-{digits})\n")
        }
        _ => format!("{line}\n"),
    }
}
