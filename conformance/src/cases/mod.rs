//! The cases. In most, each rank sends to its partner and receives from it, so that the same code runs
//! on a pair and on one rank alone.

mod barrier;
mod closing;
mod connecting;
mod large;
mod network;
mod order;
mod pressure;
mod reservations;
mod sizes;

use corewire::{Context, Flags, Peer, Result, Status};

use crate::{
    Job, Outcome, Seat, Subject, jobs,
    letters::{Letter, Shape},
};

pub fn all(subject: &Subject) -> Vec<Job> {
    let mut all = Vec::from(jobs![subject, if subject.alone { 1 } else { 2 };
        sizes::each_threshold_arrives_intact_one_at_a_time,
        sizes::each_threshold_arrives_intact_in_a_burst,
        sizes::each_threshold_arrives_intact_from_a_reservation,
        sizes::a_message_beyond_the_limits_is_refused_and_nothing_is_sent,
        order::holds_across_every_size_and_way_of_sending,
        order::holds_across_all_tags,
        order::messages_wait_in_order_for_their_handler,
        large::data_moves_by_the_intended_method,
        large::offers_accepted_late_and_in_reverse_hold_nothing_back,
        large::declined_and_dropped_offers_fail_only_their_own_sends,
        reservations::several_are_open_at_once_and_arrive_in_commit_order,
        reservations::a_commit_may_be_shorter,
        reservations::an_abort_sends_nothing_and_frees_its_room,
        reservations::a_commit_succeeds_when_sends_get_retry,
        pressure::room_follows_each_retry,
        pressure::a_mutual_flood_with_replies_reaches_retry_in_flat_memory,
        closing::every_pending_post_completes_once_when_all_close,
    ]);
    let barrier_sizes: &[u32] = if subject.alone { &[1] } else { &[1, 2, 3, 7] };
    all.extend(barrier_sizes.iter().map(|&ranks| {
        subject.job(&format!("barrier::holds_each_of_{ranks}_until_all_enter"), ranks, barrier::holds)
    }));
    if !subject.alone {
        all.extend(jobs![subject, 2;
            connecting::one_side_connects_and_the_other_hears_from_a_stranger,
            connecting::both_sides_may_connect_at_once,
            connecting::a_message_outlives_a_sender_that_was_never_answered,
            closing::what_was_sent_arrives_and_later_sends_fail,
            closing::sends_to_a_closing_peer_each_complete_once,
            closing::a_close_gives_up_on_a_peer_that_takes_nothing,
        ]);
        all.extend(jobs![subject, 3; pressure::a_receiver_that_stops_holds_up_no_other]);
        all.extend(jobs![subject.mortal(), 7; barrier::fails_everywhere_when_a_rank_dies]);
        all.extend(jobs![subject, 7;
            order::holds_for_each_of_many_senders_to_one_receiver,
            barrier::fails_everywhere_when_a_rank_closes,
            barrier::fails_everywhere_after_a_panic_has_cut_one_short,
        ]);
    }
    if subject.network {
        all.extend(jobs![subject, if subject.alone { 1 } else { 2 };
            network::the_counters_show_what_the_eager_limit_allows,
            network::a_burst_that_ends_with_more_leaves_by_progress,
        ]);
    }
    if subject.network && !subject.alone {
        all.extend(jobs![subject, 2; network::two_sends_that_are_done_need_no_further_call]);
    }
    all
}

/// Sends letters numbered from `first`, making no progress, until one gets retry. Returns its number.
fn fill(context: &Context, peer: Peer, first: usize, shape: Shape, flags: Flags) -> Result<usize> {
    let mut number = first;
    while Letter::new(context.rank(), number, shape).try_send(context, peer, flags)? != Status::Retry {
        number += 1;
        assert!((number - first) * shape.1 < 256 << 20, "256 MiB to a peer that takes nothing got no retry");
    }
    Ok(number)
}

/// Trades a number with the partner, making no progress. Each `topic` serves once.
fn swap(seat: &Seat<'_>, topic: &str, own: usize) -> Outcome<usize> {
    seat.publish(&format!("{topic}-{}", seat.index), own.to_string())?;
    Ok(String::from_utf8(seat.fetch(&format!("{topic}-{}", seat.partner().0))?)?.parse()?)
}
