//! Buffers, each with the context and the [`Task`] of the one operation that it can be in.
//!
//! Every operation has a buffer, so a completion leads straight to what must be done about it.

use std::{alloc::Layout, mem, ptr::NonNull};

use corewire_btl::{
    Peer, Result, error,
    free_list::{Heap, Source},
};
use corewire_fabric::{Context, Descriptor, Local};
use corewire_rcache::Lease;

/// What a buffer is in use for.
#[derive(Debug)]
pub enum Task {
    /// The provider does not have it.
    None,
    Receive,
    /// A data packet with this sequence number.
    Data(Peer, u16),
    Hello(Peer),
    /// Any other packet.
    Signal(Peer),
    /// The request with this token.
    Request(Peer, u64, Carriage),
    /// A request that has been ended already. The provider may still use the descriptor of its registration.
    Abandoned(Peer, Option<Lease>),
}

/// Where the local bytes of a request are while the provider has them.
#[derive(Debug)]
pub enum Carriage {
    /// In the user's memory.
    Direct(Option<Lease>),
    /// In the buffer, for a put.
    CopiedIn,
    /// In the buffer, for a get into these bytes.
    ToCopyOut(NonNull<[u8]>),
    /// In the buffer, for an atomic of this width.
    Cells(usize),
}

#[repr(C)]
struct Head {
    /// First, so that its address is the head's. Only the provider touches it.
    context: Context,
    local: Local,
    task: Task,
}

/// The only handle on a buffer. It is valid as long as its pool.
#[derive(Debug)]
pub struct Buffer(NonNull<Head>);

// SAFETY: a buffer belongs to no thread.
unsafe impl Send for Buffer {}

impl Buffer {
    /// Takes back the buffer of an operation that has ended.
    ///
    /// # Safety
    ///
    /// `context` is null, or that of a buffer whose handle was given up when the operation started.
    #[inline(always)]
    pub unsafe fn returned(context: *mut Context) -> Option<Self> {
        NonNull::new(context.cast()).map(Self)
    }

    #[inline(always)]
    pub fn context(&self) -> *mut Context {
        self.0.as_ptr().cast()
    }

    /// Its bytes, which are aligned to 64.
    #[inline(always)]
    pub fn whole(&self) -> Local {
        // SAFETY: the head is valid.
        unsafe { (*self.0.as_ptr()).local }
    }

    /// The first `len` of them.
    #[inline(always)]
    pub fn first(&self, len: usize) -> Local {
        let whole = self.whole();
        assert!(len <= whole.bytes.len());
        Local { bytes: NonNull::slice_from_raw_parts(whole.bytes.cast(), len), ..whole }
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: while there is a handle, the provider does not have them.
        unsafe { self.whole().bytes.as_mut() }
    }

    #[inline(always)]
    pub fn replace_task(&mut self, task: Task) -> Task {
        // SAFETY: the head is valid, and this is its only handle.
        mem::replace(unsafe { &mut (*self.0.as_ptr()).task }, task)
    }
}

struct Slab {
    heads: NonNull<[Head]>,
    bytes: NonNull<u8>,
}

/// Buffers of one size. The heads lie apart from the bytes, and so outside any registration.
pub struct Pool {
    free: Vec<Buffer>,
    slabs: Vec<Slab>,
    size: usize,
    per_slab: usize,
    layout: Layout,
}

// SAFETY: the pool owns its slabs.
unsafe impl Send for Pool {}

impl Pool {
    /// An empty pool.
    pub fn new(size: usize, per_slab: usize) -> Result<Self> {
        // Whole pages, so that pinning them pins nothing else.
        let layout =
            Layout::from_size_align(size.next_multiple_of(64) * per_slab, rustix::param::page_size())
                .map_err(|_| error!(Invalid, "buffers of {size} bytes are too large"))?;
        Ok(Self { free: Vec::new(), slabs: Vec::new(), size, per_slab, layout: layout.pad_to_align() })
    }

    /// The bytes in a buffer.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bytes in them all.
    pub fn footprint(&self) -> usize {
        self.slabs.len() * self.layout.size()
    }

    /// The buffer given back last, which is likeliest to be in the CPU's cache.
    #[inline(always)]
    pub fn take(&mut self) -> Option<Buffer> {
        self.free.pop()
    }

    #[inline(always)]
    pub fn give(&mut self, buffer: Buffer) {
        self.free.push(buffer);
    }

    /// Adds a slab, if `pin` accepts it.
    #[cold]
    pub fn grow(&mut self, pin: impl FnOnce(NonNull<[u8]>) -> Result<Descriptor>) -> Result<()> {
        let bytes = Heap.allocate(self.layout)?;
        let descriptor = pin(NonNull::slice_from_raw_parts(bytes, self.layout.size()))
            // SAFETY: it has just come from there.
            .inspect_err(|_| unsafe { Heap.release(bytes, self.layout) })?;
        let head = |index| {
            // SAFETY: the slab holds so many.
            let start = unsafe { bytes.add(index * self.size.next_multiple_of(64)) };
            let local = Local { bytes: NonNull::slice_from_raw_parts(start, self.size), descriptor };
            Head { context: Context::default(), local, task: Task::None }
        };
        let heads = NonNull::from(Box::leak((0..self.per_slab).map(head).collect()));
        self.slabs.push(Slab { heads, bytes });
        self.free.reserve(self.slabs.len() * self.per_slab - self.free.len());
        // SAFETY: there are so many heads.
        self.free.extend((0..self.per_slab).map(|index| Buffer(unsafe { heads.cast().add(index) })));
        Ok(())
    }

    /// The task of every buffer, those that the provider has too.
    pub fn tasks(&mut self) -> impl Iterator<Item = &mut Task> {
        self.slabs.iter().flat_map(|slab| {
            // SAFETY: there are so many heads, and no other reference to a task outlives a call.
            (0..slab.heads.len())
                .map(|index| unsafe { &mut (*slab.heads.cast::<Head>().add(index).as_ptr()).task })
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for Slab { heads, bytes } in self.slabs.drain(..) {
            // SAFETY: `grow` made both, and buffers end with their pool.
            unsafe {
                drop(Box::from_raw(heads.as_ptr()));
                Heap.release(bytes, self.layout);
            }
        }
    }
}
