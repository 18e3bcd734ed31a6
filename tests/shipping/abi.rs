//! The binary interface, against the list in `abi.txt`. It is that of any 64-bit Linux.

use std::{collections::BTreeSet, fs, path::Path};

use tempfile::TempDir;

use crate::{
    harness::{Run, artifact, command, compiler},
    header,
    linking::exported,
};

const LISTED: &str = include_str!("abi.txt");

/// Parts a declaration such as `const void *key` into its name and its type.
fn name_and_type(declaration: &str) -> (&str, String) {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let declaration = declaration.trim();
    let end = match declaration.find("(*") {
        Some(_) => declaration.find(')'),
        None => declaration.find(['(', '[']),
    };
    let (front, back) = declaration.split_at(end.unwrap_or(declaration.len()));
    let before = front.trim_end_matches(is_word);
    let back = match back.rsplit_once('(') {
        Some((between, parameters)) if parameters != "void)" => {
            let parameters = parameters.trim_end_matches(')').split(',');
            let types: Vec<_> = parameters.map(|parameter| name_and_type(parameter).1).collect();
            format!("{between}({})", types.join(", "))
        }
        _ => back.to_owned(),
    };
    (&front[before.len()..], format!("{before}{back}").trim_end().replace("struct ", ""))
}

/// The body of a C function that prints a line for each thing that the header declares.
fn describe_header() -> String {
    let (mut body, mut code) = (String::new(), String::new());
    let mut print = |text: String, values: &str| body += &format!("printf(\"{text}\\n\"{values});\n");
    for line in header::COMMITTED.lines().map(|line| line.split("//").next().unwrap().trim()) {
        if let Some((name, _)) = line.strip_prefix("#define ").and_then(|rest| rest.split_once(' ')) {
            print(format!("constant {name} = %lld"), &format!(", (long long){name}"));
        } else if !line.starts_with('#') && !line.starts_with("extern") && line != "}" {
            code += &format!("{line} ");
        }
    }
    let mut within = None;
    for mut declaration in code.split(';').map(str::trim).filter(|text| !text.is_empty()) {
        if let Some((head, field)) = declaration.split_once(" { ") {
            let name = name_and_type(head).0;
            print(
                format!("struct {name}: %zu bytes, aligned to %zu"),
                &format!(", sizeof({name}), _Alignof({name})"),
            );
            (within, declaration) = (Some(name), field);
        }
        let (name, kind) = name_and_type(declaration);
        match within {
            Some(_) if declaration.starts_with('}') => within = None,
            Some(parent) => print(
                format!("field {parent}.{name}: %zu bytes at %zu: {kind}"),
                &format!(", sizeof((({parent} *)0)->{name}), offsetof({parent}, {name})"),
            ),
            None => match kind.strip_prefix("typedef ") {
                Some(kind) => {
                    print(format!("type {name}: {}", if kind == name { "opaque" } else { kind }), "")
                }
                None => print(format!("function {name}: {kind}"), ""),
            },
        }
    }
    body
}

fn listed() -> impl Iterator<Item = &'static str> {
    LISTED.lines().filter(|line| !line.starts_with('#'))
}

/// The name and the size of each struct but `cw_span` and `cw_extent`, which come in arrays, and so never grow.
pub(super) fn growing_structs() -> impl Iterator<Item = (&'static str, &'static str)> {
    listed()
        .filter_map(|line| line.strip_prefix("struct ")?.split_once(':'))
        .filter(|&(name, _)| !["cw_span", "cw_extent"].contains(&name))
}

#[test]
fn the_header_has_the_listed_constants_layouts_and_signatures() {
    let directory = TempDir::new().unwrap();
    let text =
        format!("#include <corewire.h>\n#include <stdio.h>\nint main(void) {{\n{}}}\n", describe_header());
    fs::write(directory.path().join("describe.c"), text).unwrap();
    compiler("cc").args(["-std=c11", "describe.c"]).current_dir(&directory).succeed();
    let found = command(directory.path().join("a.out")).succeed().stdout;
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("abi.txt");
    fs::write(&copy, &found).unwrap();

    let (found, listed): (BTreeSet<_>, BTreeSet<_>) = (found.lines().collect(), listed().collect());
    let (gone, new): (Vec<_>, Vec<_>) =
        (listed.difference(&found).collect(), found.difference(&listed).collect());
    assert!(
        gone.is_empty() && new.is_empty(),
        "tests/shipping/abi.txt, whose head says what may change, differs from {copy:?}.\n\
         Gone: {gone:#?}\nNew: {new:#?}"
    );
}

#[test]
fn the_shared_library_exports_the_listed_functions_and_nothing_else() {
    let names =
        listed().filter_map(|line| Some(line.strip_prefix("function ")?.split_once(':')?.0.to_owned()));
    assert_eq!(exported(&artifact("libcorewire.so")), names.collect());
}

/// A later field could go into such padding, where an earlier program leaves anything at all.
#[test]
fn each_struct_starts_with_its_size_and_has_no_padding_at_its_end() {
    let numbers =
        |line: &str| -> Vec<usize> { line.split([' ', ':']).filter_map(|word| word.parse().ok()).collect() };
    let structs: Vec<_> = growing_structs().collect();
    assert!(!structs.is_empty());
    for (name, layout) in structs {
        let field = format!("field {name}.");
        let fields: Vec<_> = listed().filter_map(|line| line.strip_prefix(&field)).collect();
        assert!(fields.contains(&"size: 8 bytes at 0: size_t"), "{name}");
        let end = fields.iter().map(|field| numbers(field).iter().sum()).max();
        assert_eq!(end, Some(numbers(layout)[0]), "{name}");
    }
}
