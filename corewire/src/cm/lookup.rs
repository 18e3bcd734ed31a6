//! Looks a host's name up without blocking. libc has no such call, so a thread lasts for as long as the lookup.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, Mutex, PoisonError},
};

use corewire_btl::{StdioGuard, fork::Uninherited, thread::spawn_without_signals};
use rustix::{
    event::{self, EventfdFlags},
    net::SocketAddrAny,
};

use super::name::Name;

type Answer = io::Result<Vec<SocketAddrAny>>;

/// It is readable once it has its answer.
pub struct Lookup(Arc<(Uninherited, Mutex<Option<Answer>>)>);

impl Lookup {
    pub fn start(name: Name) -> io::Result<Self> {
        let bell = Uninherited::new(|| Ok(event::eventfd(0, EventfdFlags::CLOEXEC)?))?;
        let shared = Arc::new((bell, Mutex::new(None)));
        let lookup = Self(shared.clone());
        spawn_without_signals("corewire-lookup", move || {
            let ((bell, answer), _stdio) = (&*shared, StdioGuard::new());
            let addresses = name.resolve();
            *answer.lock().unwrap_or_else(PoisonError::into_inner) = Some(addresses);
            let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
        })?;
        Ok(lookup)
    }

    pub fn take_answer(&self) -> Option<Answer> {
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl AsFd for Lookup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}
