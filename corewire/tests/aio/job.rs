//! Joins, ranks and collectives.

use corewire::{Collective, ErrorKind, Group, Peer, ReduceOp, Tag, aio::AsyncContext};
use futures_lite::future::{poll_once, try_zip};

use crate::rig::{LARGE, Result, Rig, everywhere};

everywhere! {
    ranks_that_join_on_one_task_talk_and_reduce,
    a_dropped_collective_runs_on_with_its_buffers,
    a_collective_that_fails_gives_its_buffers_back,
}

/// A join that blocked would wait for ever for the other.
async fn join(rig: &Rig) -> Result<[AsyncContext; 2]> {
    let join = async |rank| {
        let options = rig.options()?.set("rank", rank)?.set("size", "2")?.set("join_timeout", "3600 s")?;
        Result::Ok(AsyncContext::join(options.set("rendezvous", &rig.directory)?, rig.driver).await?)
    };
    Ok(try_zip(join("0"), join("1")).await?.into())
}

fn sum<T>() -> Collective<'static, T> {
    Collective::Allreduce(ReduceOp::Sum.into())
}

async fn ranks_that_join_on_one_task_talk_and_reduce(rig: Rig) -> Result {
    let [first, second] = join(&rig).await?;
    assert_eq!((second.rank(), second.size()), (Peer(1), 2));
    // A rank's connection outlasts its handles.
    for _again in 0..2 {
        first.connection(Peer(1))?.send(Tag(0), b"", b"hello").await?;
        assert_eq!(second.connection(Peer(0))?.receive().await?.payload, b"hello");
    }
    let (own, in_place) = try_zip(
        first.collect(Group::JOB, sum(), Some(vec![1.5]), vec![0.0]),
        second.collect(Group::JOB, sum(), None, vec![2.0f64]),
    )
    .await?;
    assert_eq!((own, in_place), ((Some(vec![1.5]), vec![3.5]), (None, vec![3.5])));
    try_zip(first.barrier(Group::JOB), second.barrier(Group::JOB)).await?;
    try_zip(first.close(), second.close()).await?;
    Ok(())
}

async fn a_dropped_collective_runs_on_with_its_buffers(rig: Rig) -> Result {
    let [first, second] = join(&rig).await?;
    let numbers = |value| vec![value; LARGE / 8];
    drop(first.collect(Group::JOB, sum(), None, numbers(1u64)));
    assert!(poll_once(first.collect(Group::JOB, sum(), None, numbers(10))).await.is_none());
    let last = first.barrier(Group::JOB);
    for total in [3, 12] {
        assert!(second.collect(Group::JOB, sum(), None, numbers(2)).await?.1 == numbers(total));
    }
    try_zip(last, second.barrier(Group::JOB)).await?;
    Ok(())
}

async fn a_collective_that_fails_gives_its_buffers_back(rig: Rig) -> Result {
    let [first, second] = join(&rig).await?;
    try_zip(first.barrier(Group::JOB), second.barrier(Group::JOB)).await?;
    let reduction = first.collect(Group::JOB, sum(), Some(vec![4u32]), vec![0]);
    drop(second);
    let failure = reduction.await.unwrap_err();
    assert_eq!((failure.error.kind(), failure.buffer.0), (ErrorKind::Disconnected, Some(vec![4])));
    Ok(())
}
