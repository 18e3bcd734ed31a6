//! An endpoint with its packet buffers, and the operations that the provider has.
//!
//! Every operation owns a buffer and a context until it ends, so a completion leads straight to its task. Each buffer
//! starts with the provider's prefix, and every length that the provider is given or reports counts that.

use std::{mem, ptr::NonNull};

use corewire_btl::Result;
use corewire_wire::Pool;

use crate::{Code, Context, Descriptor, Endpoint, Info, Local, Options, Region, sys::*};

/// A buffer of a [`Port`].
pub type Buffer = corewire_wire::Buffer<Descriptor>;

impl Local {
    /// The first `len` bytes of `buffer`.
    #[inline(always)]
    pub fn of(buffer: &Buffer, len: usize) -> Self {
        Self { bytes: buffer.first(len), descriptor: buffer.key }
    }
}

#[repr(C)]
struct Operation<T> {
    /// First, so that its address is the operation's. Only the provider touches it.
    context: Context,
    /// It is there while the provider has the operation. A receive has no task.
    state: Option<(Buffer, Option<T>)>,
}

/// Operations that do not move, since the provider has pointers to them.
#[derive(Debug)]
struct Operations<T> {
    all: Vec<NonNull<Operation<T>>>,
    free: Vec<NonNull<Operation<T>>>,
}

// SAFETY: it owns them.
unsafe impl<T: Send> Send for Operations<T> {}

impl<T> Operations<T> {
    /// A free one, which stays free until it is popped.
    #[inline(always)]
    fn next(&mut self) -> NonNull<Operation<T>> {
        if self.free.is_empty() {
            let operation = Box::leak(Box::new(Operation { context: Context::default(), state: None }));
            self.free.push(*self.all.push_mut(operation.into()));
        }
        self.free[self.free.len() - 1]
    }
}

impl<T> Drop for Operations<T> {
    fn drop(&mut self) {
        // SAFETY: each was leaked from a box, and the endpoint has gone.
        self.all.iter().for_each(|operation| drop(unsafe { Box::from_raw(operation.as_ptr()) }));
    }
}

/// An endpoint whose operations each carry a task of type `T`.
#[derive(Debug)]
pub struct Port<T> {
    // Fields drop in order. An endpoint does not close while regions are bound to it. Otherwise it goes first, since
    // its operations are using the regions and the buffers.
    bound_regions: Vec<Region>,
    /// The endpoint.
    pub endpoint: Endpoint,
    regions: Vec<Region>,
    operations: Operations<T>,
    /// The shortest buffers come first.
    pools: Vec<Pool<Descriptor>>,
    /// Receive buffers that wait to be posted.
    unposted: Vec<Buffer>,
    /// How many bytes at the front of each packet are the provider's.
    pub prefix: usize,
}

impl<T> Port<T> {
    /// Opens an endpoint, with an empty pool for each of these `sizes` of packet, which ascend.
    pub fn open(info: &Info, options: Options, sizes: &[usize]) -> Result<Self> {
        let (endpoint, prefix) = (Endpoint::open(info, options)?, info.prefix());
        let pools = sizes.iter().map(|size| Pool::new(prefix + size)).collect();
        let (bound_regions, regions, unposted) = Default::default();
        let operations = Operations { all: Vec::new(), free: Vec::new() };
        Ok(Self { bound_regions, endpoint, regions, operations, pools, unposted, prefix })
    }

    /// The bytes in the buffers for packets of more than `len` bytes.
    pub fn footprint_above(&self, len: usize) -> usize {
        self.pools.iter().filter(|pool| pool.size() > self.prefix + len).map(Pool::footprint).sum()
    }

    #[inline(always)]
    fn pool(&mut self, size: usize) -> &mut Pool<Descriptor> {
        self.pools.iter_mut().find(|pool| pool.size() >= size).expect("no packet is so long")
    }

    /// Adds `count` buffers for packets of `len` bytes. If the provider demands it, they are registered with the
    /// local rights in `access`.
    #[cold]
    pub fn grow(&mut self, len: usize, count: usize, access: u64) -> Result<(), Code> {
        // Whole pages, so that pinning them pins nothing else.
        let (page, size) = (rustix::param::page_size(), self.pool(self.prefix + len).stride() * count);
        let mut slab = vec![0u8; size.next_multiple_of(page) + page];
        let start = slab.as_ptr().align_offset(page);
        let bytes = NonNull::from(&mut slab[start..start + size]);
        let (info, mut descriptor) = (self.endpoint.info(), Descriptor::NONE);
        if info.demands(FI_MR_LOCAL) {
            // SAFETY: the endpoint is open, peers get no rights, and the pools outlive the regions.
            let region = unsafe { self.endpoint.registrar().register(bytes, None, access) }?;
            let regions =
                if info.demands(FI_MR_ENDPOINT) { &mut self.bound_regions } else { &mut self.regions };
            descriptor = regions.push_mut(region).descriptor();
        }
        // SAFETY: the slab owns the bytes.
        unsafe { self.pool(self.prefix + len).add_slab(slab, bytes, |_| descriptor) };
        Ok(())
    }

    /// A free buffer with room for `len` bytes after the prefix.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<Buffer> {
        self.pool(self.prefix + len).take()
    }

    /// Takes back a buffer that is free again.
    #[inline]
    pub fn give(&mut self, buffer: Buffer) {
        self.pool(buffer.size()).give(buffer);
    }

    /// Takes a buffer to receive into, until the next [`post_receives`](Self::post_receives).
    #[inline]
    pub fn recycle(&mut self, buffer: Buffer) {
        self.unposted.push(buffer);
    }

    /// Posts those buffers. What is refused is tried again at the next call. A lack of room is no error.
    #[inline]
    pub fn post_receives(&mut self) -> Result<()> {
        while let Some(buffer) = self.unposted.pop() {
            let local = Local::of(&buffer, buffer.size());
            // SAFETY: the operation keeps the buffer and the context.
            let receive = |endpoint: &Endpoint, context| unsafe { endpoint.receive(local, context) };
            if let Err((code, buffer, _)) = self.start(buffer, None, receive) {
                self.unposted.push(buffer);
                return if code == Code::AGAIN { Ok(()) } else { Err(code.during("post a receive")) };
            }
        }
        Ok(())
    }

    /// Whether any buffer waits to be posted.
    pub fn has_unposted(&self) -> bool {
        !self.unposted.is_empty()
    }

    /// Has `call` start an operation with a context. Keeps `buffer` and `task` until it ends, or gives them back.
    #[inline(always)]
    pub fn start(
        &mut self,
        buffer: Buffer,
        task: Option<T>,
        call: impl FnOnce(&Endpoint, *mut Context) -> Result<(), Code>,
    ) -> Result<(), (Code, Buffer, Option<T>)> {
        let operation = self.operations.next().as_ptr();
        if let Err(code) = call(&self.endpoint, operation.cast()) {
            return Err((code, buffer, task));
        }
        self.operations.free.pop();
        // SAFETY: it is valid, and the provider touches only its context.
        unsafe { (*operation).state = Some((buffer, task)) };
        Ok(())
    }

    /// Takes back the buffer and the task of an operation that has ended.
    ///
    /// # Safety
    ///
    /// `context` is null, or has come from this port's completion queue.
    #[inline(always)]
    pub unsafe fn finish(&mut self, context: *mut Context) -> Option<(Buffer, Option<T>)> {
        let operation = NonNull::new(context.cast::<Operation<T>>())?;
        // SAFETY: the caller's promise.
        unsafe { (*operation.as_ptr()).state.take() }.inspect(|_| self.operations.free.push(operation))
    }

    /// The task of every operation that the provider has.
    pub fn tasks(&mut self) -> impl Iterator<Item = &mut T> {
        // SAFETY: they are valid and distinct, and the provider touches only their contexts.
        let state = |operation: &NonNull<Operation<T>>| unsafe { (*operation.as_ptr()).state.as_mut() };
        self.operations.all.iter().filter_map(move |operation| state(operation)?.1.as_mut())
    }

    /// Frees the buffers without closing the endpoint.
    ///
    /// # Safety
    ///
    /// The provider runs only when it is called.
    pub unsafe fn leak(self) {
        mem::forget((self.bound_regions, self.endpoint, self.regions));
    }
}
