//! Sends and receives, their buffers, and what bounds a peer.

use std::{os::fd::AsFd, pin::pin, sync::mpsc};

use bytes::{Bytes, BytesMut};
use corewire::{
    AtomicOp, Context, ErrorKind, Options, RegionFlags, Status, Tag, Typed,
    aio::{AsyncContext, Driver, limits},
    limits::SMALL,
};
use futures_lite::future::{self, poll_once, zip};
use rustix::event::{PollFd, PollFlags, poll};

use crate::rig::{Executor, LARGE, Result, Rig, everywhere, give_way, pattern, run, watched};

everywhere! {
    messages_of_every_size_are_received_in_one_way_and_in_order,
    typed_vectors_and_bytes_come_back_to_their_owner,
    a_buffer_comes_back_with_an_error,
    a_message_that_is_too_long_or_no_whole_elements_is_refused_alone,
    a_sender_waits_for_a_receiver_that_does_not_read,
    a_client_that_stalls_in_a_transfer_delays_no_other,
    puts_gets_and_atomics_are_complete_when_they_end,
    sides_that_sleep_at_once_miss_no_wake_up,
}

async fn messages_of_every_size_are_received_in_one_way_and_in_order(rig: Rig) -> Result {
    const SIZES: [usize; 9] = [0, 1, LARGE, 64, SMALL, SMALL + 1, 5, 300_000, 20_000];
    let (client, server) = rig.pair().await?;
    let send = async {
        for (index, size) in SIZES.into_iter().enumerate() {
            client.connection.send(Tag(31 * index as u16), &[index as u8], pattern(index, size)).await?;
        }
        Result::Ok(())
    };
    let receive = async {
        for (index, size) in SIZES.into_iter().enumerate() {
            assert_eq!(server.connection.peek().await?.size, size);
            let message = server.connection.receive().await?;
            assert_eq!((message.tag, message.header), (Tag(31 * index as u16), vec![index as u8]));
            assert!(message.payload == pattern(index, size), "message {index}");
        }
        Result::Ok(())
    };
    future::try_zip(send, receive).await.map(drop)
}

async fn typed_vectors_and_bytes_come_back_to_their_owner(rig: Rig) -> Result {
    let (client, server) = rig.pair().await?;
    let mut received = Vec::<f64>::with_capacity(LARGE / 8);
    let room = received.as_ptr().addr();
    for count in [3, LARGE / 8] {
        let numbers = Vec::from_iter((0..count).map(|index| index as f64 / 3.0));
        let place = numbers.as_ptr().addr();
        let (numbers, envelope) =
            zip(client.connection.send(Tag(0), b"", numbers), server.connection.receive_into(&mut received))
                .await;
        let numbers = numbers?;
        assert_eq!(
            (numbers.as_ptr().addr(), received.as_ptr().addr(), envelope?.size),
            (place, room, 8 * count)
        );
        assert!(received == numbers);

        let bytes = Bytes::from(pattern(0, count));
        let (back, message) =
            zip(client.connection.send(Tag(0), b"", bytes.clone()), server.connection.receive()).await;
        assert_eq!(back?.as_ptr(), bytes.as_ptr());
        assert!(message?.payload == bytes && bytes.is_unique());
    }
    Ok(())
}

async fn a_buffer_comes_back_with_an_error(rig: Rig) -> Result {
    let (client, server) = rig.pair().await?;
    let failure = client.connection.send(Tag(999), b"", vec![1.5f32]).await.unwrap_err();
    assert_eq!((failure.error.kind(), failure.buffer), (ErrorKind::Invalid, vec![1.5]));

    let hang_up =
        async { server.connection.peek().await.map(|_| server.connection.disconnect("no, thanks")) };
    let (sent, hung_up) = zip(client.connection.send(Tag(0), b"", vec![7u32; LARGE]), hang_up).await;
    let failure = hung_up.map(|()| sent.map(drop))?.unwrap_err();
    assert!(failure.buffer == vec![7; LARGE]);

    client.context.close().await?;
    let failure = client.connection.send(Tag(0), b"", Bytes::from_static(b"late")).await.unwrap_err();
    assert_eq!((failure.error.kind(), &failure.buffer[..]), (ErrorKind::Cancelled, &b"late"[..]));
    Ok(())
}

async fn a_message_that_is_too_long_or_no_whole_elements_is_refused_alone(rig: Rig) -> Result {
    let (client, server) = rig.pair().await?;
    let mut words = Vec::<u32>::new();
    for (limit, size, kind) in [
        (limits::MESSAGE, limits::MESSAGE + 4, ErrorKind::Limit),
        (limits::MESSAGE, LARGE + 1, ErrorKind::Invalid),
        (100, 104, ErrorKind::Limit),
        (100, 99, ErrorKind::Invalid),
    ] {
        if limit != limits::MESSAGE {
            server.context.set_message_limit(limit);
        }
        let (sent, received) = zip(
            client.connection.send(Tag(0), b"", vec![0u8; size]),
            server.connection.receive_into(&mut words),
        )
        .await;
        assert_eq!(received.unwrap_err().kind(), kind);
        assert_eq!(
            sent.err().map(|failure| failure.error.kind()),
            (size > SMALL).then_some(ErrorKind::Declined)
        );
        assert_eq!(words.capacity(), 0);
    }
    client.connection.send(Tag(0), b"", [5u32; 25]).await?;
    server.connection.receive_into(&mut words).await?;
    assert_eq!(words, [5; 25]);
    Ok(())
}

async fn a_sender_waits_for_a_receiver_that_does_not_read(rig: Rig) -> Result {
    const SIZE: usize = 4000;
    let (client, server) = rig.pair().await?;
    let region = server.context.allocate(8, RegionFlags::ALL_RIGHTS)?;
    // More than would have the client disconnected, if nothing stopped it.
    let count = limits::FLOOD / SIZE + 1000;
    let (sender, progress) = mpsc::channel();
    let mut flood = pin!(async {
        for index in 0..count {
            client.connection.send(Tag(0), &index.to_le_bytes(), vec![0u8; SIZE]).await?;
            sender.send(())?;
        }
        Result::Ok(())
    });
    // It goes on for as long as it has got anywhere within some round trips.
    let (mut sent, mut quiet_rounds) = (0, 0);
    while quiet_rounds < 20 {
        assert!(poll_once(&mut flood).await.is_none());
        client.connection.fetch(region.key(), 0, AtomicOp::Add, 1u64).await?;
        give_way().await;
        let more = progress.try_iter().count();
        (sent, quiet_rounds) = (sent + more, if more == 0 { quiet_rounds + 1 } else { 0 });
    }
    assert!(sent * SIZE <= limits::UNREAD + (6 << 20), "{sent} messages were sent");
    let read = async {
        for index in 0..count {
            assert_eq!(server.connection.receive().await?.header, index.to_le_bytes());
        }
        Result::Ok(())
    };
    future::try_zip(flood, read).await.map(drop)
}

async fn a_client_that_stalls_in_a_transfer_delays_no_other(rig: Rig) -> Result {
    let (server, name) = rig.server().await?;
    let (stalled, its_connection) = rig.puppet(&server, &name).await?;
    // No peer can copy this for it, since it is not in one piece.
    let pieces = corewire::Vector(vec![pattern(0, LARGE), pattern(1, LARGE)]);
    stalled.context.post(stalled.server, Tag(0), b"", pieces, |_, _, _| {}).unwrap();
    stalled.during(its_connection.peek()).await?;
    let mut stuck_receive = pin!(its_connection.receive());
    let mut stuck_send = pin!(its_connection.send(Tag(0), b"", pattern(2, LARGE)));
    assert!(poll_once(&mut stuck_receive).await.is_none() && poll_once(&mut stuck_send).await.is_none());

    let healthy = rig.open()?;
    let (to_server, to_healthy) = (healthy.connect(&name).await?, server.accept().await?);
    for size in [1, LARGE] {
        let (sent, received) = zip(to_server.send(Tag(0), b"", pattern(3, size)), to_healthy.receive()).await;
        assert!(sent? == received?.payload);
    }

    its_connection.disconnect("too slow");
    assert_eq!(stuck_receive.await.unwrap_err().kind(), ErrorKind::Disconnected);
    assert!(stuck_send.await.unwrap_err().buffer == pattern(2, LARGE));
    Ok(())
}

async fn puts_gets_and_atomics_are_complete_when_they_end(rig: Rig) -> Result {
    let (client, server) = rig.pair().await?;
    let region = server.context.allocate(8 + LARGE, RegionFlags::ALL_RIGHTS)?;
    let (key, to_server) = (*region.key(), &client.connection);
    for count in [1, LARGE / 8] {
        let numbers = to_server.put(&key, 8, Vec::from_iter((1..=count).map(|index| index as f64))).await?;
        assert_eq!(region.load::<f64>(8 * count), count as f64);
        assert!(to_server.get(&key, 8, vec![0.0; count]).await? == numbers);
    }
    assert_eq!(to_server.get(&key, 8, BytesMut::zeroed(8)).await?[..], 1f64.to_ne_bytes());
    assert_eq!(to_server.fetch(&key, 0, AtomicOp::Add, 5u64).await?, 0);
    assert_eq!(to_server.compare_swap(&key, 0, 5u64, 9).await?, 5);
    assert_eq!(region.load::<u64>(0), 9);

    let failure = to_server.put(&key, LARGE + 1, [3u64]).await.unwrap_err();
    assert_eq!((failure.error.kind(), failure.buffer), (ErrorKind::Access, [3]));
    server.context.deregister(&region).await?;
    assert_eq!(to_server.fetch(&key, 0, AtomicOp::Add, 1u64).await.unwrap_err().kind(), ErrorKind::Access);
    Ok(())
}

async fn sides_that_sleep_at_once_miss_no_wake_up(rig: Rig) -> Result {
    let open = || Result::Ok(AsyncContext::open(rig.options()?.set("spin", "0 us")?, rig.driver)?);
    let (client, server) = (open()?, open()?);
    let to_server = client.connect(&server.listen(&format!("{}/socket", rig.directory)).await?).await?;
    let to_client = server.accept().await?;
    for round in 0..500 {
        let size = if round % 50 == 0 { 100_000 } else { round };
        for (from, to) in [(&to_server, &to_client), (&to_client, &to_server)] {
            let (sent, received) = zip(from.send(Tag(0), b"", pattern(round, size)), to.receive()).await;
            assert!(sent? == received?.payload);
        }
    }
    Ok(())
}

#[test]
fn a_peer_that_sends_with_no_credit_is_disconnected() {
    run(Executor::NotTokio, "self,shm", |rig| async move {
        let (server, name) = rig.server().await?;
        // Its close sends all that its backlog holds.
        let client: Context<corewire::Shared> = rig.options()?.set("backlog", "1 GiB")?.open()?;
        let peer = client.connect_to_and_wait(&name, None)?;
        let connection = server.accept().await?;
        for _ in 0..limits::FLOOD / SMALL + 64 {
            assert_ne!(client.send(peer, Tag(0), b"", &[0; SMALL])?, Status::Retry);
        }
        _ = client.close();
        while connection.peek().await.is_ok() {
            give_way().await;
        }
        assert_eq!(connection.receive().await.unwrap_err().kind(), ErrorKind::Limit);
        Ok(())
    });
}

#[test]
fn a_task_whose_receives_never_wait_lets_others_run() {
    run(Executor::NotTokio, "self,shm", |rig| async move {
        let (client, server) = rig.pair().await?;
        for _ in 0..1000 {
            client.connection.send(Tag(0), b"", b"").await?;
        }
        client.context.close().await?;
        while server.context.with(|context| context.check_peer(server.connection.peer())).is_ok() {
            give_way().await;
        }
        let mut received = 0;
        while let Some(message) = poll_once(server.connection.receive()).await {
            received += message.map(|_| 1)?;
        }
        assert!(received < 1000);
        Ok(())
    });
}

#[test]
fn the_tokio_driver_outside_a_runtime_is_an_error() {
    let options = Options::new().unwrap().set("transports", "self").unwrap();
    let error = AsyncContext::open(options, Driver::Tokio).unwrap_err();
    assert!(error.to_string().contains("within a tokio runtime"), "{error}");
}

#[test]
fn a_plain_context_is_a_descriptor_and_takes_typed_buffers() {
    watched(|| {
        let open = || Options::new()?.set("transports", "self,shm")?.open();
        let (sender, receiver): (Context, Context) = (open()?, open()?);
        let (report, received) = mpsc::channel();
        receiver.on(Tag(0), move |_, message| _ = report.send(message.data().map(<[u8]>::to_vec)))?;
        let peer = sender.connect(receiver.address())?;
        sender.post(peer, Tag(0), b"", Typed::new(vec![0.25f64]), |_, _, _| {}).unwrap();
        loop {
            sender.progress()?;
            receiver.progress()?;
            if let Ok(bytes) = received.try_recv() {
                assert_eq!(bytes, Some(0.25f64.to_ne_bytes().to_vec()));
                break;
            }
        }
        while !receiver.arm()? {
            receiver.progress()?;
        }
        receiver.wake();
        assert_eq!(poll(&mut [PollFd::new(&receiver.as_fd(), PollFlags::IN)], None)?, 1);
        Ok(())
    });
}
