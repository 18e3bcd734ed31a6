//! A busy stream moves to a large ring, and gives it back when it is idle.

use corewire::{Context, Peer, Result};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Shape, persist},
};

/// Short enough to need no fragment, so that only rings come and go.
const SHAPE: Shape = (8, 200);
const BURST: usize = 64;
const TICK: &str = "5 ms";

/// Makes progress until there have been `count` demotions, and the last ring is back in the pool.
fn await_demotion(context: &Context, count: u64, idle: u64) -> Result<()> {
    persist(context, || {
        Ok((context.counter("shm.demotions")? == count && context.counter("shm.used")? == idle).then_some(()))
    })
}

pub fn peers_that_are_busy_in_turn_share_rings_in_flat_memory(seat: &Seat<'_>) -> Outcome {
    if seat.index > 0 {
        let context: Context = seat.options()?.open()?;
        let (inbox, events) = (Inbox::open(&context, |_| SHAPE)?, Events::listen(&context)?);
        events.await_failure(&context, context.connect(&seat.fetch("hub")?)?)?;
        assert_eq!(inbox.count(), BURST);
        return Ok(());
    }
    let hub: Context = seat.options()?.set("SHM_TICK", TICK)?.set("SHM_RINGS", "2")?.open()?;
    let events = Events::listen(&hub)?;
    seat.publish("hub", hub.address())?;
    hub.wait_until(|| events.connected().len() == seat.size as usize - 1)?;

    let (idle, mut committed) = (hub.counter("shm.used")?, None);
    for (turn, peer) in (1..).zip(events.connected()) {
        // A spoke knows the hub as peer 1.
        (0..BURST).try_for_each(|number| Letter::new(Peer(1), number, SHAPE).send(&hub, peer))?;
        assert_eq!(hub.counter("shm.promotions")?, turn);
        assert!(hub.counter("shm.used")? > idle);
        await_demotion(&hub, turn, idle)?;
        let now = hub.counter("shm.committed")?;
        assert_eq!(now, *committed.get_or_insert(now), "memory has grown in turn {turn}");
    }
    seat.check_carrier(&hub)?;
    Ok(hub.close()?)
}

pub fn order_holds_through_each_promotion_and_demotion(seat: &Seat<'_>) -> Outcome {
    const CYCLES: u64 = 20;
    let context: Context = seat.options()?.set("SHM_TICK", TICK)?.join()?;
    let plan = |number| [(0, 8), SHAPE, (8, 16), (0, 25)][number % 4];
    let (inbox, idle, mut sent) = (Inbox::open(&context, plan)?, context.counter("shm.used")?, 0);
    for cycle in 1..=CYCLES {
        // The lone messages find the stream in its small ring, and some of them take the mailbox.
        for burst in [1, 1, 1, 1, 1, BURST + 1] {
            for number in sent..sent + burst {
                Letter::new(context.rank(), number, plan(number)).send(&context, seat.partner())?;
            }
            sent += burst;
            inbox.wait(&context, sent)?;
        }
        let promotions = context.counter("shm.promotions")?;
        assert!(promotions >= cycle, "cycle {cycle} had no promotion");
        await_demotion(&context, promotions, idle)?;
    }
    seat.finish(context)
}
