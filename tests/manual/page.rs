//! A page of the manual, split into prose and code blocks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::harness::source;

pub struct Page {
    pub path: PathBuf,
    pub text: String,
    /// The lines outside the blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// Its file and line.
    pub place: String,
    /// What follows its opening fence.
    pub marks: String,
    pub code: String,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let docs = fs::read_dir(source("docs")).unwrap().map(|entry| entry.unwrap().path());
        let docs = docs.filter(|path| path.is_file());
        let paths = docs.chain(["README.md", "CONTRIBUTING.md"].map(source));
        paths.map(|path| Self::read(&path)).collect()
    }

    pub fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
        let (mut prose, mut blocks, mut open) = (String::new(), Vec::new(), None::<Block>);
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            let fence = ["```", "~~~"].iter().find_map(|fence| line.trim().strip_prefix(fence));
            match (fence, &mut open) {
                (Some(marks), None) => {
                    let place = format!("{}:{number}", path.display());
                    open = Some(Block { place, marks: marks.to_owned(), code: String::new() });
                }
                (Some(_), Some(_)) => blocks.extend(open.take()),
                (None, Some(block)) => block.code += line,
                (None, None) => prose += line,
            }
        }
        assert!(open.is_none(), "{} ends inside a block", path.display());
        Self { path: path.to_owned(), text, prose, blocks }
    }

    /// All the blocks that have these marks, joined.
    pub fn code(&self, marks: &str) -> String {
        let marked = self.blocks.iter().filter(|block| block.marks == marks);
        let code: String = marked.map(|block| block.code.as_str()).collect();
        assert!(!code.is_empty(), "{} has no block that is marked {marks:?}", self.path.display());
        code
    }
}
