//! The endpoint with its buffers and registrations: all that the provider holds, opened and closed in order.

use std::{
    mem,
    time::{Duration, Instant},
};

use corewire_btl::{Result, error, fork::Origin, params::Config};
use corewire_fabric::{Code, Descriptor, Endpoint, Info, Monitor, Options, Region, sys::*};
use corewire_wire::params::{CONTROL_BUFFER, EAGER_BUFFER, EAGER_MAX};

use crate::{
    buffer::{Buffer, Pool, Task},
    defects,
    memory::Memory,
};

/// How many receives are kept posted. Beyond them, the provider holds packets back.
const RECEIVES: usize = 32;
/// How long a close takes in stragglers, where one that is left waiting would crash the provider.
const LAST_CALL: Duration = Duration::from_millis(20);

pub struct Port {
    pub endpoint: Endpoint,
    pub memory: Memory,
    /// The registrations of the pools' slabs.
    slabs: Vec<Region>,
    pub pools: Pools,
    pub monitor: Option<&'static Monitor>,
    /// Receive buffers that wait to be posted.
    unposted: Vec<Buffer>,
    receives: usize,
    /// How many bytes at the front of each packet are the provider's.
    pub prefix: usize,
    /// How many more a packet may have.
    pub packet_size: usize,
    /// A put with immediate data uses up a posted receive.
    pub puts_use_receives: bool,
    origin: Origin,
}

/// Every buffer. They must outlive the endpoint.
pub struct Pools {
    /// For signals, requests and short packets.
    pub control: Pool,
    /// With eager off, there is none.
    pub eager: Option<Pool>,
}

impl Port {
    pub fn open(info: &Info, config: &Config) -> Result<Self> {
        defects::check_can_leak(info)?;
        let prefix = if info.raw().mode & FI_MSG_PREFIX == 0 { 0 } else { info.endpoint().msg_prefix_size };
        let wanted =
            if config.signed(&EAGER_MAX) < 0 { CONTROL_BUFFER } else { config.number(&EAGER_BUFFER) };
        let longest = info.endpoint().max_msg_size.min(defects::longest_packet(info));
        let packet_size = wanted.min(longest.saturating_sub(prefix));
        if packet_size < CONTROL_BUFFER || prefix % 8 != 0 {
            let provider = info.provider();
            return Err(error!(
                Unsupported,
                "{provider} has messages of {packet_size} bytes after a prefix of {prefix}"
            ));
        }
        let pools = Pools {
            control: Pool::new(prefix + CONTROL_BUFFER, 64)?,
            eager: (packet_size > CONTROL_BUFFER).then(|| Pool::new(prefix + packet_size, 8)).transpose()?,
        };
        let monitor = Monitor::export(info, config)?;
        let completions = 2 * (info.tx().size + RECEIVES);
        let endpoint = Endpoint::open(info, Options { completions, sleeps: !defects::never_sleeps(info) })?;
        let memory = Memory::new(&endpoint, config)?;
        let receives = RECEIVES.min(info.rx().size);
        let puts_use_receives = (info.raw().mode | info.rx().mode) & FI_RX_CQ_DATA != 0;
        let (slabs, unposted) = (Vec::new(), Vec::new());
        let mut port = Self {
            endpoint,
            memory,
            slabs,
            pools,
            monitor,
            unposted,
            receives,
            prefix,
            packet_size,
            puts_use_receives,
            origin: Origin::here(),
        };
        match port.stock() {
            Ok(()) => Ok(port),
            Err(error) => {
                port.close();
                Err(error)
            }
        }
    }

    /// Posts the receives. It also makes a buffer of each size to send from, so that a shortage of locked memory
    /// later can only mean a wait.
    fn stock(&mut self) -> Result<()> {
        for _ in 0..self.receives {
            let buffer = self.take(self.packet_size)?;
            self.unposted.push(buffer);
        }
        for len in [0, self.packet_size] {
            let buffer = self.take(len)?;
            self.give(buffer);
        }
        self.post_receives().map_err(|code| code.during("post a receive"))
    }

    /// A buffer with room for `len` bytes after the prefix. `len` is at most the size of a packet.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<Buffer> {
        loop {
            match self.pools.holding(self.prefix + len).take() {
                Some(buffer) => return Ok(buffer),
                None => self.grow(self.prefix + len)?,
            }
        }
    }

    #[inline]
    pub fn give(&mut self, buffer: Buffer) {
        self.pools.holding(buffer.whole().bytes.len()).give(buffer);
    }

    #[cold]
    fn grow(&mut self, len: usize) -> Result<()> {
        self.pools.holding(len).grow(|bytes| {
            if !self.endpoint.info().demands(FI_MR_LOCAL) {
                return Ok(Descriptor::NONE);
            }
            let (registrar, access) = (self.endpoint.registrar(), FI_SEND | FI_RECV | FI_READ | FI_WRITE);
            // SAFETY: the endpoint is open, and peers get no rights.
            let pin = || unsafe { registrar.register(bytes, None, access) };
            let region = pin().or_else(|code| if self.memory.cache.evict_idle() { pin() } else { Err(code) });
            let region = region.map_err(|code| {
                error!(
                    Limit,
                    "cannot register {} KiB of buffers: {code} (check ulimit -l)",
                    bytes.len() >> 10
                )
            })?;
            Ok(self.slabs.push_mut(region).descriptor())
        })
    }

    /// Takes back a receive buffer, to be posted again.
    #[inline]
    pub fn recycle(&mut self, buffer: Buffer) {
        self.unposted.push(buffer);
    }

    /// Posts as many of those as the provider has room for.
    #[inline]
    pub fn post_receives(&mut self) -> Result<(), Code> {
        while let Some(buffer) = self.unposted.last_mut() {
            buffer.replace_task(Task::Receive);
            // SAFETY: the handle is given up, and the pools outlive the endpoint.
            match unsafe { self.endpoint.receive(buffer.whole(), buffer.context()) } {
                Ok(()) => _ = self.unposted.pop(),
                Err(Code::AGAIN) => break,
                Err(code) => return Err(code),
            }
        }
        Ok(())
    }

    pub fn has_unposted(&self) -> bool {
        !self.unposted.is_empty()
    }

    pub fn counters(&self) -> [(&'static str, u64); 3] {
        let (buffers, bytes) =
            self.pools.eager.as_ref().map_or((0, 0), |pool| (self.receives, pool.footprint()));
        [
            ("eager_buffers", buffers as u64),
            ("eager_bytes", bytes as u64),
            ("monitor_exported", self.monitor.is_some().into()),
        ]
    }

    /// Ends every operation and registration, and leaves the buffers.
    pub fn close(self) -> Pools {
        let Self { endpoint, memory, slabs, pools, origin, .. } = self;
        // A forked child would take its parent's completions.
        if origin.is_here() && defects::cannot_close_with_mail(endpoint.info()) {
            // The provider's own messages show as no completion, so there is nothing to wait for but time.
            let started = Instant::now();
            while started.elapsed() < LAST_CALL {
                endpoint.nudge();
            }
            endpoint.nudge();
        }
        // An endpoint does not close while regions are bound to it. Otherwise it goes first, since its operations
        // are using them.
        if endpoint.info().demands(FI_MR_ENDPOINT) {
            drop((memory, slabs, endpoint));
        } else {
            drop((endpoint, memory, slabs));
        }
        pools
    }

    /// Stops using the endpoint without closing it. Its progress is manual, so it does nothing more.
    pub fn leak(mut self) -> Pools {
        self.memory.cache.pinner_mut().are_leaked = true;
        mem::forget((self.endpoint, self.slabs));
        self.pools
    }
}

impl Pools {
    /// The pool of the smallest buffers that have `len` bytes.
    #[inline(always)]
    fn holding(&mut self, len: usize) -> &mut Pool {
        match &mut self.eager {
            Some(eager) if len > self.control.size() => eager,
            _ => &mut self.control,
        }
    }
}
