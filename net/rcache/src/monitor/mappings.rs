//! Asks the kernel what is mapped at an address.
//!
//! Only private anonymous memory is ever kept. The pages of a file, or of shared memory, can be taken away by
//! truncation or a punched hole, from any process, and no monitor hears of that.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
};

use corewire_btl::{Error, Result, StdioGuard};
use linux_raw_sys::general::{procmap_query, procmap_query_flags::PROCMAP_QUERY_VMA_SHARED};
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use crate::span::Span;

const MAPS: &str = "/proc/thread-self/maps";
const PROCMAP_QUERY: Opcode = opcode::read_write::<procmap_query>(b'f', 17);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Mapping {
    span: Span,
    is_private_memory: bool,
}

impl Mapping {
    fn new(span: Span, shared: bool, inode: u64, name: &[u8]) -> Self {
        // Anonymous huge pages have a file, but one that nobody can open.
        Self {
            span,
            is_private_memory: !shared && (inode == 0 || name.starts_with(b"/anon_hugepage (deleted)")),
        }
    }
}

/// Fails if the kernel cannot be asked.
pub fn check() -> Result<()> {
    open().map(drop).map_err(|cause| Error::system(format_args!("read {MAPS}"), cause))
}

/// The whole mappings that `span` lies in, if they leave no gap and all are private anonymous memory.
pub fn private_memory(span: Span) -> Option<Vec<Span>> {
    let maps = open().ok()?;
    let mut listing = listing(&maps);
    let mut found = Vec::new();
    let mut at = span.start;
    while at < span.end {
        let mapping = query(&maps, at).or_else(|| listing.find(|mapping| mapping.span.end > at))?;
        if mapping.span.start > at || !mapping.is_private_memory {
            return None;
        }
        found.push(mapping.span);
        at = mapping.span.end;
    }
    Some(found)
}

fn open() -> io::Result<File> {
    let _stdio = StdioGuard::new();
    File::open(MAPS)
}

/// The quick way, from Linux 6.11 on.
fn query(maps: &File, address: usize) -> Option<Mapping> {
    let mut name = [0u8; 256];
    // SAFETY: it is all integers.
    let mut query: procmap_query = unsafe { std::mem::zeroed() };
    query.size = size_of::<procmap_query>() as u64;
    query.query_addr = address as u64;
    query.vma_name_addr = name.as_mut_ptr().expose_provenance() as u64;
    query.vma_name_size = name.len() as u32;
    // SAFETY: the request takes this struct, and `name` is as long as it says.
    unsafe { ioctl(maps, Updater::<PROCMAP_QUERY, _>::new(&mut query)) }.ok()?;
    let span = Span { start: query.vma_start as usize, end: query.vma_end as usize };
    Some(Mapping::new(span, query.vma_flags & PROCMAP_QUERY_VMA_SHARED as u64 != 0, query.inode, &name))
}

/// The slow way: every mapping, in order.
fn listing(maps: &File) -> impl Iterator<Item = Mapping> {
    BufReader::new(maps).split(b'\n').map_while(|line| parse(&String::from_utf8_lossy(&line.ok()?)))
}

fn parse(line: &str) -> Option<Mapping> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let span =
        Span { start: usize::from_str_radix(start, 16).ok()?, end: usize::from_str_radix(end, 16).ok()? };
    let shared = fields.next()?.ends_with('s');
    let inode = fields.nth(2)?.parse().ok()?;
    Some(Mapping::new(span, shared, inode, fields.next().unwrap_or("").trim_start().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_private_anonymous_lines_count_as_private_memory() {
        let judge = |rest: &str| parse(&format!("7f00-8f00 {rest}")).unwrap().is_private_memory;
        assert!(judge("rw-p 00000000 00:00 0 "));
        assert!(judge("rw-p 00000000 00:00 0          [heap]"));
        assert!(judge("rw-p 00000000 00:0f 3071       /anon_hugepage (deleted)"));
        assert!(!judge("rw-s 00000000 00:0f 3071       /anon_hugepage (deleted)"));
        assert!(!judge("rw-s 00000000 00:01 0          /SYSV00000000 (deleted)"));
        assert!(!judge("rw-p 00001000 fe:00 812        /data/a file"));
    }

    #[test]
    fn the_listing_tells_the_heap_from_the_program() {
        let heap = Box::new(0u8);
        let judge = |address: usize| {
            let maps = File::open(MAPS).unwrap();
            listing(&maps)
                .find(|mapping| mapping.span.contains(Span::at(address, 1)))
                .unwrap()
                .is_private_memory
        };
        assert!(judge((&raw const *heap).addr()));
        assert!(!judge(MAPS.as_ptr().addr()));
    }
}
