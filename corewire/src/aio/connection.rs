//! [`Connection`]: messages to and from one peer.

use std::{
    fmt,
    future::poll_fn,
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use corewire_btl::{Peer, Result, error};

use super::{
    BufferError, Envelope, Message,
    hub::{Hub, Link, shortened},
    inbox::{self, Next},
    limits,
    monitor::promise,
    one_sided::give_back,
};
use crate::{
    Context, Element, Flags, Offer, OperationId, Retry, Shared, Tag, Typed, context::layout::bytes_of,
};

/// A task lets others run after so many operations that did not have to wait.
const STREAK: u32 = 128;
/// How long an orderly close may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// One peer of an [`AsyncContext`](super::AsyncContext). Clones are handles on the same connection.
///
/// Dropping the last one [disconnects](Self::disconnect) the peer at once, unless it is a rank of the job. To have all
/// that was sent arrive, [`close`](Self::close) it.
#[derive(Clone)]
pub struct Connection(pub(super) Arc<Handle>);

pub(super) struct Handle {
    pub hub: Arc<Hub>,
    pub peer: Peer,
    pub link: Arc<Link>,
}

impl Connection {
    /// The peer's number, as for a [group](super::AsyncContext::group).
    pub fn peer(&self) -> Peer {
        self.0.peer
    }

    /// Sends a `header` of up to [64 bytes](crate::limits::HEADER), and a `payload` of any size and any plain data, such
    /// as a `Vec<f64>` or `Bytes`. It gives the payload back once that has left, or with the error.
    ///
    /// A payload above [32 KiB](crate::limits::SMALL) has left when the peer has received it. Messages arrive in the order
    /// in which their sends started, unless those had to wait for room together.
    ///
    /// If the future is dropped, the message is taken back unless it is on its way. It arrives whole or not at all.
    pub async fn send<B, T>(&self, tag: Tag, header: &[u8], payload: B) -> Result<B, BufferError<B>>
    where
        B: AsRef<[T]> + Send + 'static,
        T: Element,
    {
        let Handle { hub, peer, .. } = &*self.0;
        self.share_thread().await;
        if hub
            .context()
            .is_ok_and(|context| context.send_at_once(*peer, tag, header, bytes_of(payload.as_ref())))
        {
            return Ok(payload);
        }
        let (operation, outcome) = self
            .start(payload, |context, payload| {
                let (promise, outcome) = promise();
                let (payload, done) = (Typed::new(payload), give_back(promise));
                let started = context.post_with(*peer, tag, header, payload, Flags::CANCELLABLE, done);
                started
                    .map(|operation| (operation, outcome))
                    .map_err(|Retry(typed)| Retry(typed.into_inner()))
            })
            .await?;
        cancel_on_drop(hub, operation, outcome).await
    }

    /// Receives the peer's next message, whatever its tag and size. It is [`receive_into`](Self::receive_into) a new vector.
    pub async fn receive(&self) -> Result<Message> {
        let mut payload = Vec::new();
        let Envelope { tag, header, .. } = self.receive_into(&mut payload).await?;
        Ok(Message { tag, header, payload })
    }

    /// Receives the peer's next message, whatever its tag and size. Its payload replaces the elements of `payload`, whose
    /// memory is used if there is enough. After an error they mean nothing.
    ///
    /// | Fails with | If |
    /// |---|---|
    /// | [`Limit`](crate::ErrorKind::Limit) | the message is over [the limit](super::AsyncContext::set_message_limit). It is refused, and the connection goes on |
    /// | [`Invalid`](crate::ErrorKind::Invalid) | it is no whole number of elements. Likewise |
    /// | [`PeerClosed`](crate::ErrorKind::PeerClosed) | the peer has closed, and all its messages have been received |
    /// | [`Disconnected`](crate::ErrorKind::Disconnected), or another failure of the peer | it has ended in any other way. The messages that had come are received first |
    ///
    /// If the future is dropped, no message is lost. One that had begun to arrive goes to the next receive, and takes the
    /// memory of `payload` with it.
    pub async fn receive_into<T: Element + Send>(&self, payload: &mut Vec<T>) -> Result<Envelope> {
        self.share_thread().await;
        loop {
            match self.next().await? {
                Next::Accept(offer) => self.accept(offer, mem::take(payload)),
                Next::Copy(envelope, bytes) => {
                    self.check_size(envelope.size)?;
                    return inbox::copy_into(payload, &bytes).map(|()| envelope);
                }
                Next::Take(envelope, elements, result) => {
                    return result.and(inbox::move_into(payload, elements)).map(|()| envelope);
                }
            }
        }
    }

    /// Waits for the peer's next message, and describes it. It leaves the message for a receive, and moves no payload. The
    /// sender of a large one may yet take it back.
    pub async fn peek(&self) -> Result<Envelope> {
        self.0.link.inbox.until(|inbox| inbox.peek()).await
    }

    /// Ends the connection in order, for every handle: the peer gets all that was sent, and then
    /// [`PeerClosed`](crate::ErrorKind::PeerClosed). Its messages that have not been received are dropped.
    ///
    /// After 30 s, or if the future is dropped, it ends at once.
    pub async fn close(self) -> Result<()> {
        let (Handle { hub, peer, link }, (promise, outcome)) = (&*self.0, promise());
        link.abandon(&error!(Disconnected, "this side has closed its connection to {peer}"));
        {
            let context = hub.context()?;
            context.withhold_credit(*peer, false)?;
            context.disconnect(*peer, Some(CLOSE_TIMEOUT), "", |_, result| promise.keep(result));
        }
        let cut_short = OnDrop(Some(|| self.disconnect("its close was cut short")));
        cut_short.unless(outcome).await
    }

    /// Ends the connection at once, for every handle, whatever the peer does. Every operation with it fails, and gives its
    /// buffer back. The peer gets [`Disconnected`](crate::ErrorKind::Disconnected), with `reason`, which is cut to
    /// [`limits::REASON`](crate::limits::REASON) bytes.
    pub fn disconnect(&self, reason: &str) {
        self.0.disconnect(shortened(reason));
    }

    /// Makes a call until it is not answered with retry.
    pub(super) async fn start<B, R>(
        &self,
        mut buffer: B,
        mut call: impl FnMut(&Context<Shared>, B) -> Result<R, Retry<B>>,
    ) -> Result<R, BufferError<B>> {
        let Handle { hub, link, .. } = &*self.0;
        link.streak.store(0, Relaxed);
        loop {
            let before = link.room.with(|count| *count);
            match hub.context() {
                Err(error) => return Err(BufferError { error, buffer }),
                Ok(context) => match call(&context, buffer) {
                    Ok(started) => return Ok(started),
                    Err(Retry(refused)) => buffer = refused,
                },
            }
            link.room.until(|&mut count| (count != before).then_some(())).await;
        }
    }

    async fn next(&self) -> Result<Next> {
        let Handle { hub, peer, link } = &*self.0;
        let next = link.inbox.until(|inbox| {
            let next = inbox.next();
            if next.is_none() {
                link.streak.store(0, Relaxed);
            }
            if inbox.cost <= limits::UNREAD / 2 && mem::take(&mut inbox.is_full) {
                let _ = hub.context().and_then(|context| context.withhold_credit(*peer, false));
            }
            next
        });
        next.await
    }

    /// Starts to receive the first message of the inbox into `vector`, or else refuses it.
    fn accept<T: Element + Send>(&self, offer: Offer, mut vector: Vec<T>) {
        let (Ok(context), link) = (self.0.hub.context(), self.0.link.clone()) else { return };
        let arrive =
            move |vector: Vec<T>, result| link.inbox.change(|inbox| inbox.arrive(Box::new(vector), result));
        match self.check_size(offer.size()).and_then(|()| inbox::make_room(&mut vector, offer.size())) {
            Ok(()) => context.accept(offer, Typed::new(vector), move |_, typed, result| {
                arrive(typed.into_inner(), result)
            }),
            Err(refusal) => {
                let _ = context.decline(offer);
                arrive(vector, Err(refusal));
            }
        }
    }

    fn check_size(&self, size: usize) -> Result<()> {
        let (Handle { hub, peer, .. }, limit) = (&*self.0, self.0.hub.message_limit.load(Relaxed));
        if size > limit && !hub.is_rank(*peer) {
            return Err(error!(
                Limit,
                "a message of {size} bytes from {peer} is refused: the limit is {limit} (see `set_message_limit`)"
            ));
        }
        Ok(())
    }

    /// Yields now and then, since a task whose peer keeps up would otherwise never have to.
    async fn share_thread(&self) {
        let streak = &self.0.link.streak;
        if streak.fetch_add(1, Relaxed) >= STREAK {
            streak.store(0, Relaxed);
            let mut has_yielded = false;
            poll_fn(|task| {
                if mem::replace(&mut has_yielded, true) {
                    return Poll::Ready(());
                }
                task.waker().wake_by_ref();
                Poll::Pending
            })
            .await;
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.0.peer).finish()
    }
}

impl Handle {
    fn disconnect(&self, reason: &str) {
        let Self { hub, peer, link } = self;
        if hub.origin.is_here() {
            link.abandon(&error!(Disconnected, "this side has disconnected {peer}: {reason}"));
            let _ = hub
                .context()
                .map(|context| context.disconnect(*peer, Some(Duration::ZERO), reason, |_, _| {}));
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.hub.is_rank(self.peer) {
            self.disconnect("the connection was dropped");
        }
    }
}

/// Awaits the `outcome` of an operation, and takes that back if it is dropped first.
pub(super) async fn cancel_on_drop<T>(
    hub: &Hub,
    operation: OperationId,
    outcome: impl Future<Output = T>,
) -> T {
    let cancel = || {
        if hub.origin.is_here() {
            let _ = hub.context().and_then(|context| context.cancel(operation));
        }
    };
    OnDrop(Some(cancel)).unless(outcome).await
}

struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> OnDrop<F> {
    /// It does nothing once `future` has ended.
    async fn unless<T>(mut self, future: impl Future<Output = T>) -> T {
        let output = future.await;
        self.0 = None;
        output
    }
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|action| action());
    }
}
