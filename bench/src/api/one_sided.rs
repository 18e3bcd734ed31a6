//! The one-sided calls. Regions last until the context closes.

use std::ptr::{self, NonNull};

use anyhow::{Context as _, Result};
use corewire_capi::*;

use super::{Context, check};
use crate::buffer::Buffer;

pub type Key = [u8; CW_KEY_SIZE];

/// Memory that peers can reach.
pub struct Region {
    pub memory: Buffer,
    pub key: Key,
}

/// The start of a peer's region.
pub struct Remote {
    pub peer: cw_peer,
    pub key: Key,
    pub address: u64,
    /// The import to reach it through, or 0 to use the key.
    pub import: u64,
}

impl Remote {
    #[inline(always)]
    fn transfer(&self, local: Buffer) -> cw_transfer {
        cw_transfer {
            size: size_of::<cw_transfer>(),
            peer: self.peer,
            flags: 0,
            key: self.key.as_ptr().cast(),
            remote: self.address,
            local: local.start().cast(),
            length: local.size(),
            local_region: 0,
        }
    }
}

impl Context {
    /// A region of heap memory.
    pub fn register(&self, size: usize) -> Result<Region> {
        let (memory, mut region) = (Buffer::new(size), blank_region());
        let start = memory.start().cast();
        // SAFETY: the context is open, and a buffer is never freed.
        check(unsafe { call!(cw_register(self.0, start, size, CW_REGION_ALL_RIGHTS, &mut region)) })?;
        Ok(Region { memory, key: region.key })
    }

    /// A region of library memory.
    ///
    /// # Safety
    ///
    /// Its memory must not be used once the context has closed.
    pub unsafe fn allocate(&self, size: usize) -> Result<Region> {
        let mut region = blank_region();
        // SAFETY: the context is open.
        check(unsafe { call!(cw_allocate(self.0, size, CW_REGION_ALL_RIGHTS, &mut region)) })?;
        let start = NonNull::new(region.base.cast()).context("the region has no memory")?;
        // SAFETY: it is aligned, and the caller's promise covers its life.
        Ok(Region { memory: unsafe { Buffer::from_raw(start, size) }, key: region.key })
    }

    /// Has later operations on `remote` go through an import.
    pub fn import(&self, remote: &mut Remote) -> Result<()> {
        let mut import =
            cw_remote { size: size_of::<cw_remote>(), id: 0, base: 0, length: 0, pointer: ptr::null_mut() };
        // SAFETY: the context is open.
        check(unsafe { call!(cw_import(self.0, remote.peer, remote.key.as_ptr().cast(), &mut import)) })?;
        remote.import = import.id;
        Ok(())
    }

    /// Starts to copy `local` to `remote`.
    #[inline(always)]
    pub fn put(&self, local: Buffer, remote: &Remote) -> Result<()> {
        let (start, size) = (local.start().cast_const().cast(), local.size());
        // SAFETY: the context is open, and a buffer outlasts it.
        self.retry(|| unsafe {
            match remote.import {
                0 => call!(cw_put(self.0, &remote.transfer(local), ptr::null())),
                import => call!(cw_remote_put(self.0, import, remote.address, start, size, 0, ptr::null())),
            }
        })
        .map(drop)
    }

    /// Starts to copy the words of `local` to `remote`, each `stride` bytes after the one before.
    pub fn put_strided(&self, local: Buffer, remote: &Remote, stride: isize) -> Result<()> {
        let (size, spans) = (size_of::<cw_layout>(), ptr::null());
        let layout = cw_layout {
            size,
            kind: CW_LAYOUT_STRIDED,
            block: 8,
            stride,
            spans,
            count: 0,
            pack: None,
            unpack: None,
        };
        let transfer = remote.transfer(local);
        // SAFETY: the context is open, and a buffer outlasts it.
        self.retry(|| unsafe {
            call!(cw_put_layout(self.0, remote.import, &transfer, ptr::null(), &layout, ptr::null()))
        })
        .map(drop)
    }

    /// Starts to fill `local` from `remote`.
    #[inline(always)]
    pub fn get(&self, local: Buffer, remote: &Remote) -> Result<()> {
        let (start, size) = (local.start().cast(), local.size());
        // SAFETY: the context is open, and a buffer outlasts it.
        self.retry(|| unsafe {
            match remote.import {
                0 => call!(cw_get(self.0, &remote.transfer(local), ptr::null())),
                import => call!(cw_remote_get(self.0, import, remote.address, start, size, 0, ptr::null())),
            }
        })
        .map(drop)
    }

    /// Starts to add `operand` to the word at `remote`, whose old value goes to the first word of `old`, if any.
    #[inline(always)]
    pub fn add(&self, remote: &Remote, operand: u64, old: Option<Buffer>, flags: u32) -> Result<()> {
        let request = cw_atomic_request {
            size: size_of::<cw_atomic_request>(),
            peer: remote.peer,
            flags,
            key: remote.key.as_ptr().cast(),
            remote: remote.address,
            op: CW_ATOMIC_ADD,
            r#type: CW_TYPE_U64,
            operand: ptr::from_ref(&operand).cast(),
            expected: ptr::null(),
            result: old.map_or(ptr::null_mut(), |old| old.start().cast()),
        };
        // SAFETY: the context is open, and a buffer outlasts it.
        self.retry(|| unsafe {
            match remote.import {
                0 => call!(cw_atomic(self.0, &request, ptr::null())),
                import => call!(cw_remote_atomic(self.0, import, &request, ptr::null())),
            }
        })
        .map(drop)
    }

    /// Waits until every operation to `peer` is complete there.
    #[inline(always)]
    pub fn flush(&self, peer: cw_peer) -> Result<()> {
        // SAFETY: the context is open.
        check(unsafe { call!(cw_flush(self.0, peer)) }).map(drop)
    }
}

fn blank_region() -> cw_region {
    cw_region { size: size_of::<cw_region>(), id: 0, base: ptr::null_mut(), length: 0, key: [0; CW_KEY_SIZE] }
}
