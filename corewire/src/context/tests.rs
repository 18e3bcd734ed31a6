//! What the public interface can bring about only by a race.

use std::{
    sync::{
        Arc, Barrier,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use corewire_btl::{Result, error};

use crate::{Context, ErrorKind, Options, Shared, Tag};

#[test]
fn a_wait_that_is_cut_short_lets_no_peer_reuse_a_message_that_a_handler_is_reading() -> Result<()> {
    let options = || Options::new()?.set("transports", "shm");
    let (context, sender): (Context<Shared>, Context) = (options()?.open()?, options()?.open()?);
    let (gate, has_returned) = (Arc::new(Barrier::new(2)), Arc::new(AtomicBool::new(false)));
    let (its_gate, it_has_returned) = (gate.clone(), has_returned.clone());
    context.on(Tag(0), move |_, _| {
        its_gate.wait();
        thread::sleep(Duration::from_millis(100));
        it_has_returned.store(true, SeqCst);
    })?;
    let peer = sender.connect(context.address())?;
    sender.send_and_wait(peer, Tag(0), &[], b"lent")?;
    thread::scope(|scope| {
        scope.spawn(|| context.wait_for(Duration::from_secs(60), || false));
        gate.wait();
        scope.spawn(|| context.core().lending(|| Err::<(), _>(error!(System, "the sleep has failed"))));
        sender.wait_for(Duration::from_secs(60), || sender.check_peer(peer).is_err())?;
        assert!(has_returned.load(SeqCst), "the sender has its memory back, while the handler runs");
        assert_eq!(context.progress().unwrap_err().kind(), ErrorKind::Poisoned);
        Ok(())
    })
}

#[test]
fn a_handler_that_is_set_just_before_a_pass_ends_gets_its_messages() -> Result<()> {
    let context: Context = Options::new()?.set("transports", "self")?.open()?;
    context.send_and_wait(context.rank(), Tag(0), &[], b"early")?;
    context.flush_received()?;
    context.on(Tag(0), |_, _| {})?;
    context.core().quietly(|worker| worker.pump())?;
    assert_eq!(context.progress()?, 1);
    Ok(())
}
