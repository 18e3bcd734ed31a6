//! Put, get and atomics on a peer's regions.

use corewire_btl::{AtomicOp, Result};

use super::{
    BufferError, Connection,
    monitor::{Promise, promise},
};
use crate::{Context, Element, Flags, Key, RemoteLayout, Retry, Shared, Status, Typed, Word};

/// Each of these acts at `offset` in the peer's region of `key`, and ends when it is complete there. So those that are
/// awaited in turn take effect in turn, and ahead of a later message. One that has started goes on if its future is dropped.
impl Connection {
    /// Copies `source` there, and gives it back.
    pub async fn put<B, T>(&self, key: &Key, offset: usize, source: B) -> Result<B, BufferError<B>>
    where
        B: AsRef<[T]> + Send + 'static,
        T: Element,
    {
        let target = key.at(self.peer(), offset);
        self.lend(source, |context, source, promise| {
            context.put_layout(source, target, RemoteLayout::Contiguous, Flags::REMOTE, give_back(promise))
        })
        .await
    }

    /// Fills `destination` from there, and gives it back.
    pub async fn get<B, T>(&self, key: &Key, offset: usize, destination: B) -> Result<B, BufferError<B>>
    where
        B: AsMut<[T]> + Send + 'static,
        T: Element,
    {
        let target = key.at(self.peer(), offset);
        self.lend(destination, |context, destination, promise| {
            context.get_layout(destination, target, RemoteLayout::Contiguous, give_back(promise))
        })
        .await
    }

    /// Runs an atomic on the word there, and gives its old value.
    pub async fn fetch<T: Word>(&self, key: &Key, offset: usize, op: AtomicOp, operand: T) -> Result<T> {
        let target = key.at(self.peer(), offset);
        self.old_value(move |context, promise| {
            context.fetch_then(target, op, operand, |_, old| promise.keep(old))
        })
        .await
    }

    /// Stores `new` if the word there holds `expected`, and gives its old value.
    pub async fn compare_swap<T: Word>(&self, key: &Key, offset: usize, expected: T, new: T) -> Result<T> {
        let target = key.at(self.peer(), offset);
        self.old_value(move |context, promise| {
            context.compare_swap_then(target, expected, new, |_, old| promise.keep(old))
        })
        .await
    }

    async fn lend<B, T>(
        &self,
        buffer: B,
        mut call: impl FnMut(&Context<Shared>, Typed<B, T>, Loan<B>) -> Result<(), Retry<Typed<B, T>>>,
    ) -> Result<B, BufferError<B>> {
        let started = self.start(buffer, |context, buffer| {
            let (promise, outcome) = promise();
            let started = call(context, Typed::new(buffer), promise);
            started.map(|()| outcome).map_err(|Retry(typed)| Retry(typed.into_inner()))
        });
        started.await?.await
    }

    async fn old_value<T>(
        &self,
        mut call: impl FnMut(&Context<Shared>, Promise<Result<T>>) -> Result<Status>,
    ) -> Result<T> {
        let started = self.start((), |context, ()| {
            let (promise, outcome) = promise();
            match call(context, promise) {
                Ok(Status::Retry) => Err(Retry(())),
                started => Ok(started.map(|_| outcome)),
            }
        });
        started.await.map_err(|failure| failure.error)??.await
    }
}

/// The promise of a buffer's return.
pub(super) type Loan<B> = Promise<Result<B, BufferError<B>>>;

/// The completion that keeps it.
pub(super) fn give_back<B, T>(loan: Loan<B>) -> impl FnOnce(&Context<Shared>, Typed<B, T>, Result<()>) {
    |_, typed, result| loan.keep(BufferError::with(typed.into_inner(), result))
}
