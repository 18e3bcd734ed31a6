//! What the pages refer to: other pages, the header's names, parameters and messages.

use std::{collections::BTreeSet, fs, path::Path};

use corewire::Options;

use super::page::Page;
use crate::{
    harness::{artifact, source},
    header,
};

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The targets of the links within the repository.
fn links(page: &Page) -> impl Iterator<Item = &str> {
    let targets = page.prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    targets.filter(|target| !target.contains("://"))
}

fn has_heading(path: &Path, anchor: &str) -> bool {
    let anchor_of = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|c| !is_in_name(c) && c != '-', "")
    };
    let page = Page::read(path);
    page.prose.lines().any(|line| line.starts_with('#') && anchor_of(line.trim_start_matches('#')) == anchor)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in Page::all() {
        for link in links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let leads = path.exists() && (anchor.is_empty() || has_heading(&path, anchor));
            assert!(leads, "{}: {link} leads nowhere", page.path.display());
        }
    }
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = Page::read(&source("README.md"));
    for page in Page::all().iter().filter(|page| page.path != readme.path) {
        assert!(links(&readme).any(|link| source(link) == page.path), "{}", page.path.display());
    }
}

#[test]
fn every_name_is_in_the_header_or_is_a_parameter() {
    let options = Options::new().unwrap();
    let parameters = options.params().map(|(param, _)| param.name);
    let known: BTreeSet<_> = header::COMMITTED.split(|c| !is_in_name(c)).chain(parameters).collect();
    for page in Page::all() {
        let names = page.text.split(|c| !is_in_name(c));
        for name in names.filter(|name| ["cw_", "CW_", "COREWIRE_"].iter().any(|ours| name.starts_with(ours)))
        {
            // One that ends in an underscore stood before a star.
            let is_family = name.ends_with('_') && known.iter().any(|known| known.starts_with(name));
            assert!(known.contains(name) || is_family, "{}: there is no {name}", page.path.display());
        }
    }
}

#[test]
fn every_setting_is_one_that_its_parameter_accepts() {
    for page in Page::all() {
        let words = page.text.split([' ', '\n', '`']).filter(|word| word.starts_with("COREWIRE_"));
        // What a shell's variable holds cannot be known here.
        for (name, value) in words.filter(|word| !word.contains("=$")).filter_map(|word| word.split_once('='))
        {
            if let Err(error) = Options::new().unwrap().set(name, value.trim_matches(['"', '\''])) {
                panic!("{}: {error}", page.path.display());
            }
        }
    }
}

#[test]
fn the_library_has_every_message_that_troubleshooting_quotes() {
    let library = fs::read(artifact("libcorewire.so")).unwrap();
    let library = String::from_utf8_lossy(&library);
    let page = Page::read(&source("docs/troubleshooting.md"));
    let quotes: Vec<_> =
        page.prose.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    assert!(!quotes.is_empty());
    for quote in quotes {
        assert!(library.contains(quote), "no message has {quote:?}");
    }
}
