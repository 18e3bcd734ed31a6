//! Futures that are dropped before their end.

use std::{net::TcpListener, pin::pin};

use bytes::Bytes;
use corewire::{Tag, Vector, limits::SMALL};
use futures_lite::future::{self, poll_once, zip};

use crate::rig::{LARGE, Result, Rig, everywhere, give_way, pattern};

everywhere! {
    receives_that_lose_a_select_lose_no_message,
    a_receive_that_is_dropped_in_a_transfer_leaves_the_message_to_one_of_another_type,
    a_dropped_send_is_taken_back_and_frees_its_buffer,
    a_dropped_accept_loses_no_client,
    a_dropped_connect_holds_nothing_up,
}

async fn receives_that_lose_a_select_lose_no_message(rig: Rig) -> Result {
    const COUNT: usize = 60;
    let size = |index: usize| [8, SMALL + 1, 1000, 1 << 20, SMALL][index % 5];
    let (client, server) = rig.pair().await?;
    let send = async {
        for index in 0..COUNT {
            client.connection.send(Tag(0), b"", pattern(index, size(index))).await?;
        }
        Result::Ok(())
    };
    let receive = async {
        let (mut index, mut dropped, mut payload) = (0, 0, Vec::<u8>::new());
        while index < COUNT {
            // Each receive is polled once, and dropped unless that has ended it.
            tokio::select! {
                biased;
                envelope = server.connection.receive_into(&mut payload) => {
                    assert!(envelope?.size == size(index) && payload == pattern(index, size(index)), "message {index}");
                    index += 1;
                }
                () = future::ready(()) => {
                    dropped += 1;
                    give_way().await;
                }
            }
        }
        assert!(dropped > 0);
        Result::Ok(())
    };
    future::try_zip(receive, send).await.map(drop)
}

async fn a_receive_that_is_dropped_in_a_transfer_leaves_the_message_to_one_of_another_type(
    rig: Rig,
) -> Result {
    let (server, name) = rig.server().await?;
    let (sender, connection) = rig.puppet(&server, &name).await?;
    let pieces = vec![pattern(0, LARGE), pattern(1, LARGE)];
    sender.context.post(sender.server, Tag(0), b"", Vector(pieces.clone()), |_, _, _| {}).unwrap();
    _ = sender.context.send(sender.server, Tag(0), b"", b"next")?;
    sender.during(connection.peek()).await?;

    assert!(poll_once(connection.receive_into(&mut Vec::<u64>::new())).await.is_none());
    assert!(sender.during(connection.receive()).await?.payload == pieces.concat());
    assert_eq!(sender.during(connection.receive()).await?.payload, b"next");
    Ok(())
}

async fn a_dropped_send_is_taken_back_and_frees_its_buffer(rig: Rig) -> Result {
    let (client, server) = rig.pair().await?;
    let bytes = Bytes::from(pattern(0, LARGE));
    {
        let mut send = pin!(client.connection.send(Tag(1), b"", bytes.clone()));
        assert!(poll_once(&mut send).await.is_none());
        assert_eq!(server.connection.peek().await?.size, LARGE);
    }
    while !bytes.is_unique() {
        give_way().await;
    }
    let (sent, received) =
        zip(client.connection.send(Tag(2), b"", b"next"), server.connection.receive()).await;
    assert_eq!(received?.payload, sent?);
    Ok(())
}

async fn a_dropped_accept_loses_no_client(rig: Rig) -> Result {
    let ((server, name), client) = (rig.server().await?, rig.open()?);
    let mut accept = Box::pin(server.accept());
    assert!(poll_once(&mut accept).await.is_none());
    client.connect(&name).await?.send(Tag(0), b"", b"").await?;
    drop(accept);
    server.accept().await?;
    Ok(())
}

async fn a_dropped_connect_holds_nothing_up(rig: Rig) -> Result {
    let (client, silent) = (rig.open()?, TcpListener::bind("127.0.0.1:0")?);
    assert!(poll_once(client.connect(&silent.local_addr()?.to_string())).await.is_none());
    let (_server, name) = rig.server().await?;
    client.connect(&name).await?;
    Ok(client.close().await?)
}
