//! The payloads of large messages, each lent to the one peer that is to get it.

use std::{collections::HashMap, ptr::NonNull};

use corewire_btl::Peer;

use crate::frame::Get;

#[derive(Debug, Default)]
pub struct Loans {
    open: HashMap<u64, (Peer, NonNull<[u8]>)>,
    /// No name is used twice.
    last: u64,
}

impl Loans {
    pub fn lend(&mut self, peer: Peer, bytes: NonNull<[u8]>) -> u64 {
        self.last += 1;
        self.open.insert(self.last, (peer, bytes));
        self.last
    }

    pub fn withdraw(&mut self, loan: u64) {
        self.open.remove(&loan);
    }

    /// The bytes that `peer` asks for, if they are all within a loan to it.
    pub fn find(&self, peer: Peer, get: Get) -> Option<NonNull<[u8]>> {
        let &(borrower, bytes) = self.open.get(&get.loan.get())?;
        let (offset, len) = (usize::try_from(get.offset.get()).ok()?, usize::try_from(get.len.get()).ok()?);
        (borrower == peer && offset.checked_add(len)? <= bytes.len())
            .then(|| first(beyond(bytes, offset), len))
    }
}

/// Up to `len` of `bytes`.
pub fn first(bytes: NonNull<[u8]>, len: usize) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(bytes.cast(), len.min(bytes.len()))
}

/// What is left of `bytes` after `len` of them.
pub fn beyond(bytes: NonNull<[u8]>, len: usize) -> NonNull<[u8]> {
    let start = bytes.cast::<u8>().map_addr(|address| address.saturating_add(len));
    NonNull::slice_from_raw_parts(start, bytes.len().saturating_sub(len))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_get_finds_only_bytes_within_an_open_loan_to_its_own_peer() {
        let (mut loans, bytes) = (Loans::default(), [0; 100]);
        let loan = loans.lend(Peer(1), bytes[..].into());
        let get = |offset: u64, len: u64| Get { loan: loan.into(), offset: offset.into(), len: len.into() };
        assert_eq!(loans.find(Peer(1), get(30, 70)), Some(bytes[30..].into()));
        for beyond in [get(30, 71), get(101, 0), get(u64::MAX, 2), get(2, u64::MAX)] {
            assert_eq!(loans.find(Peer(1), beyond), None);
        }
        assert_eq!(loans.find(Peer(2), get(0, 1)), None);
        loans.withdraw(loan);
        assert_eq!(loans.find(Peer(1), get(0, 1)), None);
    }
}
