//! A server's side of the handshake.

use std::io;

use corewire_btl::{Identity, Peer};
use zerocopy::{FromBytes, IntoBytes};

use super::{
    Common, Line,
    frame::Refusal,
    handshake::{self, Request, Session, Welcome, invalid},
    socket::Stream,
};
use crate::endpoint::Endpoints;

/// A connection that has been accepted.
pub(super) enum Caller {
    /// It has shown nothing yet.
    Stranger(Stream),
    /// Its greeting was made with the secret, but may be a recording. Its earlier connections have lower numbers than this.
    Answered(Stream, Session, Peer),
    /// It is a client, and waits for its earlier connection to end.
    Proven(Line, Request, Welcome, Peer),
}

/// What has become of one.
pub(super) enum Fate {
    Waiting(Caller),
    /// It has the address, and is to connect.
    Welcomed(Line),
    /// It was a transport's, and that has taken it.
    HandedOver,
}

impl Caller {
    /// Goes as far as it can.
    pub fn advance(self, endpoints: &mut Endpoints, common: &Common) -> io::Result<Fate> {
        match self {
            Self::Stranger(stream) if !stream.has_begun() && stream.is_foreign() => {
                common.unwatch(&stream);
                let is_taken =
                    stream.far_end().is_some() && endpoints.admit(stream.into_socket(), common.timeout);
                is_taken.then_some(Fate::HandedOver).ok_or_else(|| invalid("it is not corewire"))
            }
            Self::Stranger(mut stream) => {
                let greeting = stream.receive(handshake::GREETING);
                let Some(greeting) = greeting.map_err(|_| refuse(&stream, Refusal::Frame))? else {
                    return Ok(Fate::Waiting(Self::Stranger(stream)));
                };
                if !common.has_secret && !stream.is_same_user() {
                    return Err(refuse(&stream, Refusal::User));
                }
                let (session, answer) = Session::answer(&common.key, &greeting, endpoints.identity)
                    .map_err(|_| refuse(&stream, Refusal::Secret))?;
                let before = endpoints.next_number();
                stream.send(Ok(&answer))?;
                Self::Answered(stream, session, before).advance(endpoints, common)
            }
            Self::Answered(mut stream, mut session, before) => {
                let Some(message) = stream.receive(2 * size_of::<Request>())? else {
                    return Ok(Fate::Waiting(Self::Answered(stream, session, before)));
                };
                let request = Request::read_from_bytes(&session.open(&message)?)
                    .map_err(|_| invalid("its request has the wrong length"))?;
                let identity = Identity(request.identity);
                let welcome =
                    Welcome { is_anew: (request.has_ended != 0 || endpoints.has_ended(identity)).into() };
                Self::Proven(Line { stream, session, identity }, request, welcome, before)
                    .advance(endpoints, common)
            }
            Self::Proven(mut line, request, welcome, before) => {
                // A rank that has ended cannot come back, and the client is the one to say so.
                if welcome.is_anew != 0 && matches!(endpoints.renew(line.identity, before), Ok(false)) {
                    return Ok(Fate::Waiting(Self::Proven(line, request, welcome, before)));
                }
                let is_same_user = request.user == common.user || line.stream.is_same_user();
                line.send(&[welcome.as_bytes(), &endpoints.address_for_client(is_same_user)].concat())?;
                Ok(Fate::Welcomed(line))
            }
        }
    }
}

fn refuse(stream: &Stream, refusal: Refusal) -> io::Error {
    let _ = stream.send(Err(refusal));
    refusal.into()
}
