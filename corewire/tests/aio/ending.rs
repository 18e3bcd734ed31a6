//! How connections and contexts end, and that no end blocks the executor.

use std::{pin::pin, sync::mpsc};

use corewire::{Context, Error, ErrorKind, Tag, aio::Driver};
use futures_lite::future::{self, poll_once, zip};
use tokio::runtime::Builder;

use crate::rig::{LARGE, Puppet, Result, Rig, everywhere, give_way, pattern, watched};

everywhere! {
    a_closed_connection_delivers_all_and_can_be_made_again,
    a_closed_context_delivers_all_and_ends_its_own_futures,
    a_dropped_connection_tells_the_peer_and_can_be_made_again,
    a_dropped_context_tells_a_stalled_peer_and_gives_every_buffer_back,
    a_close_that_waits_for_a_peer_leaves_the_executor_free,
    a_connection_whose_close_is_dropped_ends_at_once,
    a_second_connect_gives_another_handle,
    clients_that_come_and_go_are_all_answered,
}

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, words: &str) {
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

async fn why_ended(puppet: &Puppet) -> Error {
    puppet.until(|| puppet.context.check_peer(puppet.server).err()).await
}

async fn a_closed_connection_delivers_all_and_can_be_made_again(rig: Rig) -> Result {
    let ((server, name), client) = (rig.server().await?, rig.open()?);
    for _again in 0..2 {
        let to_server = client.connect(&name).await?;
        for index in 0..100 {
            to_server.send(Tag(0), b"", pattern(index, 1000)).await?;
        }
        to_server.close().await?;
        let to_client = server.accept().await?;
        for index in 0..100 {
            assert!(to_client.receive().await?.payload == pattern(index, 1000));
        }
        assert_eq!(to_client.receive().await.unwrap_err().kind(), ErrorKind::PeerClosed);
    }
    Ok(())
}

async fn a_closed_context_delivers_all_and_ends_its_own_futures(rig: Rig) -> Result {
    let (client, server) = rig.pair().await?;
    let mut send = pin!(client.connection.send(Tag(0), b"", pattern(0, LARGE)));
    let (mut receive, mut accept) = (pin!(client.connection.receive()), pin!(client.context.accept()));
    assert!(poll_once(&mut send).await.is_none());
    assert!(poll_once(&mut receive).await.is_none() && poll_once(&mut accept).await.is_none());

    let (closed, received) = zip(client.context.clone().close(), server.connection.receive()).await;
    closed?;
    assert!(received?.payload == send.await?);
    assert_eq!(server.connection.receive().await.unwrap_err().kind(), ErrorKind::PeerClosed);
    assert_says(&receive.await.unwrap_err(), ErrorKind::Cancelled, "closed");
    assert_says(&accept.await.unwrap_err(), ErrorKind::Cancelled, "closed");
    Ok(())
}

async fn a_dropped_connection_tells_the_peer_and_can_be_made_again(rig: Rig) -> Result {
    let ((server, name), client) = (rig.server().await?, rig.open()?);
    for _again in 0..2 {
        let (to_server, to_client) = (client.connect(&name).await?, server.accept().await?);
        to_server.send(Tag(0), b"", b"question").await?;
        assert_eq!(to_client.receive().await?.payload, b"question");
        drop(to_client);
        assert_says(&to_server.receive().await.unwrap_err(), ErrorKind::Disconnected, "dropped");
    }
    Ok(())
}

async fn a_dropped_context_tells_a_stalled_peer_and_gives_every_buffer_back(rig: Rig) -> Result {
    let (server, name) = rig.server().await?;
    let (stalled, connection) = rig.puppet(&server, &name).await?;
    let mut send = pin!(connection.send(Tag(0), b"", pattern(0, LARGE)));
    assert!(poll_once(&mut send).await.is_none());

    // A close would wait for that offer for longer than the watchdog does.
    drop(server);
    assert!(send.await.unwrap_err().buffer == pattern(0, LARGE));
    assert_says(&connection.receive().await.unwrap_err(), ErrorKind::Cancelled, "dropped");
    assert_says(&why_ended(&stalled).await, ErrorKind::Disconnected, "the context was dropped");
    Ok(())
}

async fn a_close_that_waits_for_a_peer_leaves_the_executor_free(rig: Rig) -> Result {
    let (server, name) = rig.server().await?;
    let (slow, connection) = rig.puppet(&server, &name).await?;
    let mut send = pin!(connection.send(Tag(0), b"", pattern(0, LARGE)));
    let mut close = pin!(server.close());
    assert!(poll_once(&mut send).await.is_none());
    for _ in 0..10 {
        assert!(poll_once(&mut close).await.is_none());
        give_way().await;
    }

    // Only this thread makes the progress that the close waits for.
    let (report, received) = mpsc::channel();
    slow.context.on(Tag(0), move |context, message| {
        let (corewire::Body::Offer(offer), report) = (message.body, report.clone()) else {
            panic!("it is large")
        };
        context
            .accept(offer, vec![0; LARGE], move |_, bytes, result| _ = report.send(result.map(|()| bytes)));
    })?;
    slow.during(close).await?;
    assert!(slow.until(move || received.try_recv().ok()).await? == send.await?);
    Ok(())
}

async fn a_connection_whose_close_is_dropped_ends_at_once(rig: Rig) -> Result {
    let (server, name) = rig.server().await?;
    let (stalled, connection) = rig.puppet(&server, &name).await?;
    let mut send = pin!(connection.send(Tag(0), b"", pattern(0, LARGE)));
    assert!(poll_once(&mut send).await.is_none());
    assert!(poll_once(connection.clone().close()).await.is_none());
    assert_eq!(send.await.unwrap_err().error.kind(), ErrorKind::Disconnected);
    assert_says(&why_ended(&stalled).await, ErrorKind::Disconnected, "cut short");
    Ok(())
}

async fn a_second_connect_gives_another_handle(rig: Rig) -> Result {
    let ((server, name), client) = (rig.server().await?, rig.open()?);
    let (first, second) = future::try_zip(client.connect(&name), client.connect(&name)).await?;
    assert_eq!(first.peer(), second.peer());
    drop(first);
    second.send(Tag(0), b"", b"still there").await?;
    assert_eq!(server.accept().await?.receive().await?.payload, b"still there");
    Ok(())
}

async fn clients_that_come_and_go_are_all_answered(rig: Rig) -> Result {
    let (server, name) = rig.server().await?;
    for round in 0..12 {
        let client = rig.open()?;
        let (to_server, to_client) = (client.connect(&name).await?, server.accept().await?);
        let (sent, received) =
            zip(to_client.send(Tag(0), b"", pattern(round, 50_000)), to_server.receive()).await;
        assert!(sent? == received?.payload);
        match round % 3 {
            0 => client.close().await?,
            1 => drop(client),
            _ => drop(to_client),
        }
    }
    while !server.with(Context::peers)?.is_empty() {
        give_way().await;
    }
    Ok(())
}

#[test]
fn a_context_ends_with_its_runtime() {
    watched(|| {
        let rig = Rig { driver: Driver::Thread, transports: "self,shm", directory: String::new() };
        let (server, name) = future::block_on(rig.server())?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (_client, to_server) = runtime.block_on(async {
            let client = Rig { driver: Driver::Tokio, ..rig }.open()?;
            Result::Ok((client.clone(), client.connect(&name).await?))
        })?;
        let to_client = future::block_on(server.accept())?;
        drop(runtime);
        assert_says(&future::block_on(to_server.receive()).unwrap_err(), ErrorKind::Cancelled, "driver");
        assert_says(&future::block_on(to_client.receive()).unwrap_err(), ErrorKind::Disconnected, "driver");
        Ok(())
    });
}
