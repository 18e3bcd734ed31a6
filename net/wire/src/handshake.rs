//! The messages that prove who is at the other end of a connection.
//!
//! ```text
//! version | control | body | proof
//! ```
//!
//! The proof is made with the secret of the side that was called, since only that one is known to both. It also
//! covers a binding, which is not sent, so that the message serves no other receiver or connection.

use corewire_btl::{Directory, Identity, Peer, Result, Setup};
use zerocopy::{
    FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned,
    little_endian::{U32, U64},
};

use crate::{Address, Card, Control, Lifecycle, Proof, Secret};

/// The bytes in a message beside its body.
pub const OVERHEAD: usize = 2 + size_of::<Proof>();

/// The size of a [`Message`] whose card has a fixed size.
pub const fn size<C: Unaligned, P>() -> usize {
    OVERHEAD + size_of::<Identity>() + size_of::<P>() + size_of::<C>()
}

/// Makes a message of the protocol that `C` names.
pub fn seal<C: Card>(control: Control, body: &[u8], secret: &Secret, binding: &[u8]) -> Vec<u8> {
    let claims = [&[C::VERSION, control as u8], body].concat();
    [&claims, secret.prove(&[C::PROTOCOL.as_bytes(), &claims, binding]).as_bytes()].concat()
}

/// The control and the body of `message`, if it was sealed with this `secret` and `binding`.
pub fn unseal<'a, C: Card>(
    message: &'a [u8],
    secret: &Secret,
    binding: &[u8],
) -> Option<(Control, &'a [u8])> {
    let (claims, proof) = Proof::ref_from_suffix(message).ok()?;
    secret.accepts(proof, &[C::PROTOCOL.as_bytes(), claims, binding]).then_some(())?;
    Control::try_read_from_prefix(claims.strip_prefix(&[C::VERSION])?).ok()
}

/// Ties a packet to its connection, on a wire that does not say who sent it. The receiver chooses it, and tells
/// it to the sender in the handshake.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Token {
    word: U64,
    peer: U32,
}

impl Token {
    /// The one for a connection. Nobody can guess it without `key`, which is told to no peer.
    pub fn new(key: &Secret, connection: &Lifecycle) -> Self {
        let word = u128::from_le_bytes(key.prove(&[&connection.identity.0]).0) as u64;
        Self { word: word.into(), peer: connection.peer.0.into() }
    }

    /// The receiver's number for the sender.
    #[inline(always)]
    pub fn peer(self) -> Peer {
        Peer(self.peer.get())
    }
}

/// A message that has been proved. It has all that its receiver needs to reply.
#[derive(Debug)]
pub struct Message<C, P> {
    /// What it asks for.
    pub control: Control,
    /// The sender.
    pub identity: Identity,
    /// The sender's number.
    pub peer: Peer,
    /// The sender's end of the connection: a [`Token`], or the numbers of queue pairs.
    pub params: P,
    /// The sender's card.
    pub card: C,
}

/// This context's side of every handshake on a wire of packets, where a message is bound to its receiver.
#[derive(Clone, Debug)]
pub struct Handshaker<C> {
    /// This context.
    pub identity: Identity,
    /// Its address.
    pub address: Address<C>,
    /// Numbers its peers.
    pub directory: Directory,
}

impl<C: Card> Handshaker<C> {
    /// That of a transport that is being opened, with a new secret.
    pub fn new(setup: &Setup<'_>, card: C) -> Result<Self> {
        let address = Address { secret: Secret::draw()?, card };
        Ok(Self { identity: setup.identity, address, directory: setup.directory.clone() })
    }

    /// Makes a message to the other end of `connection`.
    pub fn seal(
        &self,
        control: Control,
        params: impl IntoBytes + Immutable,
        connection: &Lifecycle,
    ) -> Vec<u8> {
        let secret = connection.secret().filter(|_| control != Control::Reply).unwrap_or(self.address.secret);
        let body = [&self.identity.0, params.as_bytes(), &self.address.card.encode()].concat();
        seal::<C>(control, &body, &secret, &connection.identity.0)
    }

    /// Reads `bytes`, which may be anything. `secret_of` gives the secret of a peer whose address is known. Only
    /// a sender with a proof is given a number, so a stranger leaves nothing behind.
    pub fn unseal<P: FromBytes>(
        &self,
        bytes: &[u8],
        secret_of: impl FnOnce(Peer) -> Option<Secret>,
    ) -> Option<Message<C, P>> {
        let identity = Identity(*bytes.get(2..)?.first_chunk()?);
        let unseal = |secret, unless| {
            unseal::<C>(bytes, &secret, &self.identity.0).filter(|(control, _)| *control != unless)
        };
        let (control, body) = unseal(self.address.secret, Control::Reply)
            .or_else(|| unseal(secret_of(self.directory.find(identity)?)?, Control::Request))?;
        let (params, card) = P::read_from_prefix(body.strip_prefix(&identity.0)?).ok()?;
        let card = C::decode(card)?;
        Some(Message { control, identity, peer: self.directory.number(identity), params, card })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Side = Handshaker<[u8; 3]>;

    fn side(byte: u8) -> Side {
        let address = Address { secret: Secret::draw().unwrap(), card: [byte; 3] };
        Handshaker { identity: Identity([byte; 16]), address, directory: Directory::default() }
    }

    /// A message from a side that has the address of `to`.
    fn seal(control: Control, from: &Side, to: &Side) -> Vec<u8> {
        let mut connection = Lifecycle::new(Peer(0), to.identity);
        connection.learn_secret(to.address.secret);
        from.seal(control, 6u8, &connection)
    }

    fn unseal(bytes: &[u8], at: &Side, secret: Option<Secret>) -> Option<(Control, Identity, u8, [u8; 3])> {
        at.unseal(bytes, |_| secret).map(|found| (found.control, found.identity, found.params, found.card))
    }

    #[test]
    fn a_request_is_read_only_unchanged_by_its_own_receiver_and_with_the_secret() {
        let (caller, called) = (side(1), side(2));
        let request = seal(Control::Request, &caller, &called);
        assert_eq!(unseal(&request, &Side { identity: caller.identity, ..called.clone() }, None), None);
        assert_eq!(unseal(&request, &side(2), None), None);
        for bit in 0..8 * request.len() {
            let mut changed = request.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!([&changed, &request[..bit / 8]].map(|bytes| unseal(bytes, &called, None)), [None; 2]);
        }
        assert_eq!(called.directory.identity(Peer(0)), None, "a stranger was given a number");
        assert_eq!(unseal(&request, &called, None), Some((Control::Request, caller.identity, 6, [1; 3])));
    }

    #[test]
    fn a_reply_is_read_only_by_a_side_that_has_its_senders_address() {
        let (caller, called) = (side(1), side(2));
        caller.directory.number(called.identity);
        let reply = seal(Control::Reply, &called, &caller);
        assert_eq!(unseal(&reply, &caller, None), None);
        assert!(unseal(&reply, &caller, Some(called.address.secret)).is_some());
    }
}
