//! Bounded channels. Rank 0 consumes.

use corewire::{ChannelShape, ErrorKind, Peer};

use crate::{
    Outcome, Seat,
    letters::{noise, persist},
};

const CONSUMER: Peer = Peer(0);

/// Every rank produces, the consumer too.
pub fn each_of_many_producers_keeps_its_order(seat: &Seat<'_>) -> Outcome {
    const ITEMS: usize = 60;
    const SHAPE: ChannelShape = ChannelShape { capacity: 7, item_size: 40_000 };
    let item = |producer: Peer, number: usize| {
        noise(
            (number as u64) << 32 | u64::from(producer.0) << 24,
            [0, 1, 56, 57, 3000, SHAPE.item_size][number % 6],
        )
    };
    let context = seat.join()?;
    let mut channel = context.channel(CONSUMER, &context.job(), SHAPE)?;
    let mut popped = vec![if context.rank() == CONSUMER { 0 } else { ITEMS }; seat.size as usize];
    let (mut pushed, mut next, mut buffer) = (0, item(context.rank(), 0), vec![0; SHAPE.item_size]);
    while pushed < ITEMS || popped.iter().any(|&count| count < ITEMS) {
        persist(&context, || {
            if pushed < ITEMS && channel.push(&context, &next)? {
                pushed += 1;
                next = item(context.rank(), pushed);
            } else if context.rank() == CONSUMER
                && let Some((producer, len)) = channel.pop(&context, &mut buffer)?
            {
                let number = &mut popped[producer.index()];
                assert!(buffer[..len] == item(producer, *number), "item {number} of {producer} is wrong");
                *number += 1;
            } else {
                return Ok(None);
            }
            Ok(Some(()))
        })?;
    }
    context.free_channel(channel)?;
    Ok(context.close()?)
}

/// The last rank is the one producer. Those between have no part in it.
pub fn a_full_one_refuses_until_an_item_is_taken(seat: &Seat<'_>) -> Outcome {
    const CAPACITY: u8 = 5;
    let (context, producer) = (seat.join()?, Peer(seat.size - 1));
    let (produces, consumes) = (context.rank() == producer, context.rank() == CONSUMER);
    let shape = ChannelShape { capacity: CAPACITY.into(), item_size: 1 };
    let mut channel =
        (produces || consumes).then(|| context.channel(CONSUMER, &[producer], shape)).transpose()?;
    let (mut pushes, mut pops, mut buffer) = (0.., 0.., [0]);
    for (pushed, popped) in [(CAPACITY, 1), (1, CAPACITY), (CAPACITY, CAPACITY)] {
        if let Some(channel) = channel.as_mut().filter(|_| produces) {
            for number in pushes.by_ref().take(pushed.into()) {
                assert!(channel.push(&context, &[number])?, "item {number} is refused");
            }
            assert!(!channel.push(&context, &[u8::MAX])?, "a full channel has taken an item");
        }
        context.sync()?;
        if let Some(channel) = channel.as_mut().filter(|_| consumes) {
            for number in pops.by_ref().take(popped.into()) {
                assert_eq!((channel.pop(&context, &mut buffer)?, buffer), (Some((producer, 1)), [number]));
            }
            if popped == CAPACITY {
                assert_eq!(channel.pop(&context, &mut buffer)?, None);
            }
        }
        // The producer has made its last push of the round, so these pops cannot let in one too many.
        context.sync()?;
    }
    channel.map_or(Ok(()), |channel| context.free_channel(channel))?;
    Ok(context.close()?)
}

pub fn misuse_is_refused(seat: &Seat<'_>) -> Outcome {
    const SHAPE: ChannelShape = ChannelShape { capacity: 2, item_size: 8 };
    let context = seat.join()?;
    let everyone = context.job();
    let mut impossible = vec![
        (vec![], SHAPE),
        (everyone.repeat(2), SHAPE),
        (everyone.clone(), ChannelShape { capacity: 0, ..SHAPE }),
        (everyone.clone(), ChannelShape { capacity: usize::MAX, ..SHAPE }),
    ];
    if seat.size > 1 {
        impossible.push((everyone.clone(), ChannelShape { capacity: 1 + seat.index as usize, ..SHAPE }));
        let mut reordered = everyone.clone();
        reordered.rotate_left(usize::from(context.rank() == CONSUMER));
        impossible.push((reordered, SHAPE));
    }
    for (producers, shape) in impossible {
        assert_eq!(context.channel(CONSUMER, &producers, shape).unwrap_err().kind(), ErrorKind::Invalid);
    }
    let mut channel = context.channel(CONSUMER, &everyone, SHAPE)?;
    assert_eq!(channel.push(&context, &[0; 9]).unwrap_err().kind(), ErrorKind::Limit);
    let room = if context.rank() == CONSUMER { 7 } else { 8 };
    assert_eq!(channel.pop(&context, &mut vec![0; room]).unwrap_err().kind(), ErrorKind::Invalid);
    context.free_channel(channel)?;
    Ok(context.close()?)
}
