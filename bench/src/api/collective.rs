//! Collectives on a group.

use std::ptr::null;

use anyhow::Result;
use corewire_capi::*;

use super::{Context, check};
use crate::buffer::Buffer;

impl Context {
    /// Makes a group of these `members`.
    pub fn group(&self, members: &[cw_peer]) -> Result<cw_group> {
        let mut group = 0;
        // SAFETY: the context is open.
        check(unsafe { call!(cw_group_create(self.0, members.as_ptr(), members.len(), 0, &mut group)) })
            .map(|_| group)
    }

    /// Runs a collective of this `kind` on parts of `length` bytes, which the buffers hold. A reduction adds doubles.
    #[inline(always)]
    pub fn collect(
        &self,
        group: cw_group,
        (kind, root): (u32, u32),
        input: Buffer,
        output: Buffer,
        length: usize,
    ) -> Result<()> {
        let collective = cw_collective {
            size: size_of::<cw_collective>(),
            kind,
            root,
            input: input.start().cast(),
            output: output.start().cast(),
            length,
            input_extents: null(),
            output_extents: null(),
            operation: CW_OP_SUM,
            r#type: CW_TYPE_F64,
            element_size: 0,
            function: None,
            argument: std::ptr::null_mut(),
        };
        // SAFETY: the context is open, and a buffer is never freed.
        check(unsafe { call!(cw_collect_and_wait(self.0, group, &collective)) }).map(drop)
    }
}
