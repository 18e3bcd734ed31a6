//! A pinner that records what it was asked and when, so that a test can tell a pin from before a change.

use std::{
    ops::Range,
    ptr::NonNull,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use corewire::btl::{Device, Error, ErrorKind, params::Config};
use corewire_conformance::Outcome;
use corewire_rcache::{PARAMS, Pinner, Rights};

use crate::remap::{Change, Victim};

pub type Cache = corewire_rcache::Cache<Recorder>;

pub const LEN: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub addresses: Range<usize>,
    pub rights: Rights,
    pub time: u64,
}

#[derive(Clone, Default)]
pub struct Recorder {
    live: Arc<Mutex<Vec<Pin>>>,
    /// It refuses for good whatever is longer.
    pub longest: Option<usize>,
}

impl Recorder {
    pub fn live(&self) -> Vec<Pin> {
        self.live.lock().unwrap().clone()
    }
}

impl Pinner for Recorder {
    type Pin = Pin;

    fn pin(&mut self, bytes: NonNull<[u8]>, rights: Rights, _: Option<Device>) -> Result<Pin, Error> {
        if self.longest.is_some_and(|longest| bytes.len() > longest) {
            return Err(Error::new(ErrorKind::Unsupported, "too long"));
        }
        let pin = Pin { addresses: addresses(bytes), rights, time: now() };
        self.live.lock().unwrap().push(pin.clone());
        Ok(pin)
    }

    fn unpin(&mut self, pin: Pin) {
        let mut live = self.live.lock().unwrap();
        let at = live.iter().position(|other| *other == pin).expect("it is unpinned once");
        live.remove(at);
    }
}

/// A clock that moves on each time that it is read.
pub fn now() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(0);
    CLOCK.fetch_add(1, SeqCst)
}

pub fn config(settings: &[(&str, &str)]) -> Outcome<Config> {
    let mut config = Config::new(PARAMS.iter().copied())?;
    settings.iter().try_for_each(|(name, value)| config.set(name, value))?;
    Ok(config)
}

pub fn cache(settings: &[(&str, &str)]) -> Outcome<Cache> {
    Ok(Cache::new(Recorder::default(), &config(settings)?)?)
}

/// Private anonymous memory.
pub fn memory() -> Outcome<Victim> {
    Victim::new(Change::Munmap, LEN)
}

pub fn addresses(bytes: NonNull<[u8]>) -> Range<usize> {
    bytes.addr().get()..bytes.addr().get() + bytes.len()
}

pub fn bytes_at(addresses: Range<usize>) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(
        NonNull::with_exposed_provenance(addresses.start.try_into().unwrap()),
        addresses.len(),
    )
}

/// Some of the sixteen equal parts of `memory`.
pub fn parts(memory: &Victim, parts: Range<usize>) -> NonNull<[u8]> {
    let (start, part) = (memory.bytes().addr().get(), LEN / 16);
    bytes_at(start + parts.start * part..start + parts.end * part)
}

/// Uses host memory once, and returns the pin that served.
pub fn transfer(cache: &mut Cache, bytes: NonNull<[u8]>) -> Outcome<Pin> {
    transfer_on(cache, bytes, None)
}

pub fn transfer_on(cache: &mut Cache, bytes: NonNull<[u8]>, device: Option<Device>) -> Outcome<Pin> {
    let lease = cache.acquire(bytes, Rights::LOCAL_READ, device)?;
    let (pin, wanted) = (cache.pin(&lease).clone(), addresses(bytes));
    assert!(
        pin.addresses.start <= wanted.start && wanted.end <= pin.addresses.end,
        "{pin:x?} for {wanted:x?}"
    );
    cache.release(lease);
    Ok(pin)
}

/// Whether a second use of `bytes` is served by the first one's pin.
pub fn is_kept(cache: &mut Cache, bytes: NonNull<[u8]>) -> Outcome<bool> {
    Ok(transfer(cache, bytes)? == transfer(cache, bytes)?)
}
