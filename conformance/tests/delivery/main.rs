//! No message is lost and no wait is endless, on each kind of transport: when a context closes, when a tag has no
//! handler, and when every peer has gone.

mod closing;
mod deserted;
#[path = "../ofi/rxm.rs"]
mod rxm;
mod unclaimed;

use std::{cell::RefCell, env, rc::Rc, time::Duration};

use corewire::{Context, Error, Flags, Peer, PeerEvent, Result, Status};
use corewire_conformance::{
    Seat, Subject, jobs,
    letters::{Letter, Shape, persist},
    run,
};

const KIB: Shape = (8, 1016);

fn main() {
    let [tcp, ofi, datagram] =
        ["tcp", "ofi", "datagram"].map(|name| Subject::new(name).network().set("INTERFACES", "127.0.0.1"));
    let shm = Subject::new("shm").set("TRANSPORTS", "self,shm");
    let mut all = Vec::new();
    // The first cases take over 30 s each, asleep, so they run side by side. Most are about a rank that takes nothing
    // for that long, which only one with no helper does. Unless `FULL_MATRIX` is set there are eight, which is how many
    // tests `make test` runs at once.
    let is_full = env::var_os("FULL_MATRIX").is_some();
    for subject in [&shm, &tcp, &ofi].into_iter().chain(is_full.then_some(&datagram)) {
        let defaults = subject.without_helper().set("CLOSE_TIMEOUT", "auto");
        all.extend(jobs![defaults, 2; closing::a_rank_that_is_busy_for_longer_than_any_deadline_gets_all]);
    }
    let asking = tcp.without_helper().set("CLOSE_TIMEOUT", "auto").set("EAGER_MAX", "0");
    all.extend(jobs![asking, 2; closing::an_offer_that_no_handler_has_seen_has_no_deadline]);
    for subject in [&shm].into_iter().chain(is_full.then_some(&tcp)) {
        let defaults = subject.clone().set("CLOSE_TIMEOUT", "auto");
        all.extend(jobs![defaults, 2; closing::an_offer_that_only_the_helper_has_seen_has_no_deadline]);
    }
    let defaults = shm.clone().set("CLOSE_TIMEOUT", "auto");
    all.extend(jobs![defaults, 2; closing::an_unanswered_offer_is_a_loss_for_both_sides]);
    all.extend(jobs![defaults.without_helper(), 2;
        closing::an_accepted_offer_has_no_deadline,
        closing::two_jobs_that_are_closed_in_opposite_orders_end,
    ]);
    for subject in [&shm, &tcp, &ofi, &datagram] {
        all.extend(
            jobs![subject.without_helper(), 2; closing::a_deadline_counts_from_the_last_sign_of_progress],
        );
        all.extend(jobs![subject, 2;
            closing::at_a_deadline_both_sides_hear_of_the_loss,
            deserted::a_wait_fails_once_the_last_rank_has_closed,
            deserted::a_listener_keeps_a_wait_going,
        ]);
        all.extend(jobs![subject, 3; closing::a_get_from_a_closing_rank_ends_before_the_close_does]);
        let hasty = subject.clone().variant("hasty").set("CLOSE_TIMEOUT", "1 s");
        all.extend(jobs![hasty, 2; closing::an_unanswered_offer_is_a_loss_for_both_sides]);
        let tight = subject.clone().set("UNCLAIMED_MAX", "1 MiB");
        all.extend(jobs![tight, 2;
            unclaimed::two_ranks_flood_each_other_and_then_meet_and_close,
            unclaimed::a_sender_that_never_polls_is_stopped_too,
            unclaimed::what_departed_clients_leave_is_bounded,
        ]);
        // A helper could hear a grant of credit between two reservations that must both be refused.
        all.extend(jobs![tight.without_helper(), 2; unclaimed::reservations_are_held_back_too]);
        all.extend(jobs![tight, 3; unclaimed::only_the_sender_that_is_over_its_share_waits]);
    }
    all.extend(jobs![shm, 1; closing::a_drop_prints_the_loss]);
    run(all.into_iter().map(rxm::with_small_queues))
}

/// Sends letters to `peer`, making no progress, until one gets retry. Returns how many were accepted.
fn fill(context: &Context, peer: Peer) -> Result<usize> {
    let mut count = 0;
    while Letter::new(context.rank(), count, KIB).try_send(context, peer, Flags::empty())? != Status::Retry {
        count += 1;
        assert!(count < 64 << 10, "64 MiB got no retry");
    }
    Ok(count)
}

/// Makes progress until the note `name` exists.
fn serve_until(seat: &Seat<'_>, context: &Context, name: &str) -> Result<()> {
    while !seat.has_note(name) {
        context.wait(Some(Duration::from_millis(1)))?;
    }
    Ok(())
}

/// Makes progress until a peer has ended, and says how.
fn await_end(context: &Context) -> Result<Error> {
    let end = Rc::new(RefCell::new(None));
    let noted = end.clone();
    context.on_peer(move |_, _, event| {
        if let PeerEvent::Failed(error) = event {
            noted.borrow_mut().get_or_insert(error);
        }
    })?;
    persist(context, || Ok(end.take()))
}
