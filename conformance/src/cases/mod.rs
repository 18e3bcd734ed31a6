//! The cases. In most, each rank sends to its partner and receives from it, so that the same code runs
//! on a pair and on one rank alone.

mod barrier;
mod closing;
mod computing;
mod connecting;
mod hand_over;
mod keeping;
mod large;
mod layouts;
mod lending;
pub mod matching;
mod network;
mod order;
mod pressure;
mod reservations;
mod service;
mod sizes;

use corewire::{AtomicOp, Context, Flags, Peer, RegionFlags, Result, Status};

use crate::{
    Job, Outcome, Seat, Subject, jobs,
    letters::{Letter, Shape, noise},
    one_sided::Regions,
};

const LONGEST_ACCESS: usize = 70_000;

pub fn all(subject: &Subject) -> Vec<Job> {
    let (pair, unhelped) = (if subject.alone { 1 } else { 2 }, subject.without_helper());
    let mut all = Vec::from(jobs![subject, pair;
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
        layouts::every_pair_and_every_part_agrees_with_the_model,
        layouts::a_part_beyond_the_offer_is_refused,
        reservations::several_are_open_at_once_and_arrive_in_commit_order,
        reservations::a_commit_may_be_shorter,
        reservations::an_abort_sends_nothing_and_frees_its_room,
        pressure::a_mutual_flood_with_replies_reaches_retry_in_flat_memory,
        closing::every_pending_post_completes_once_when_all_close,
    ]);
    // These look at a full backlog, which a helper would drain between two calls.
    all.extend(jobs![unhelped, pair;
        pressure::room_follows_each_retry,
        reservations::a_commit_succeeds_when_sends_get_retry,
    ]);
    let barrier_sizes: &[u32] = if subject.alone { &[1] } else { &[1, 2, 3, 7] };
    all.extend(barrier_sizes.iter().map(|&ranks| {
        subject.job(&format!("barrier::holds_each_of_{ranks}_until_all_enter"), ranks, barrier::holds)
    }));
    if !subject.alone {
        all.extend(jobs![subject, 2;
            connecting::one_side_connects_and_the_other_hears_from_a_stranger,
            connecting::both_sides_may_connect_at_once,
            closing::what_was_sent_arrives_and_later_sends_fail,
            closing::sends_to_a_closing_peer_each_complete_once,
            closing::a_close_gives_up_on_a_peer_that_takes_nothing,
            computing::large_sends_need_nothing_more_of_their_sender,
            computing::a_burst_needs_nothing_more_of_its_sender,
            computing::a_connection_s_first_messages_need_nothing_more_of_their_sender,
            computing::a_stranger_comes_and_goes_while_its_receiver_computes,
            computing::a_stranger_that_the_helper_has_met_is_announced_before_its_letter,
            computing::accepted_offers_need_nothing_more_of_their_receiver,
            computing::data_moves_while_both_sides_compute,
            computing::a_close_waits_for_an_offer_that_its_receiver_has_yet_to_see,
            hand_over::nothing_is_lost_or_damaged_at_any_moment,
            keeping::callbacks_run_only_on_the_owner_s_thread_inside_its_calls,
            keeping::a_flood_reaches_retry_keeps_its_order_and_holds_up_no_access,
            keeping::a_flood_keeps_its_order_for_handlers_that_are_set_afterwards,
            keeping::a_huge_backlog_stays_at_the_sender_and_holds_up_no_access,
            keeping::large_sends_to_a_rank_that_computes_stop_at_their_limit,
            keeping::a_wait_does_not_sleep_through_it,
            keeping::an_event_loop_that_arms_afterwards_does_not_sleep_through_it,
            keeping::an_event_loop_that_has_armed_before_does_not_sleep_through_it,
            layouts::only_a_callback_waits_for_a_sender_that_computes,
            layouts::only_a_callback_waits_for_a_receiver_that_computes,
            lending::a_payload_outlasts_the_letters_behind_it,
        ]);
        all.extend(jobs![unhelped, 2; connecting::a_message_outlives_a_sender_that_was_never_answered]);
        all.extend(jobs![unhelped, 1;
            service::a_cancel_at_any_step_ends_both_sides_alike,
            service::a_disconnect_in_order_at_any_step_loses_nothing,
            service::a_disconnect_at_once_at_any_step_ends_each_operation_once,
        ]);
        all.extend(jobs![subject, 2;
            service::sends_to_a_stopped_client_are_taken_back_and_the_rest_keep_their_order,
            service::a_stopped_client_gives_every_buffer_back_and_is_told_why,
        ]);
        // Only so large a backlog takes messages past the credit, and so is sure to be used.
        let roomy = subject.clone().set("BACKLOG", "5 MiB");
        all.extend(jobs![roomy, 2; computing::queued_messages_need_nothing_more_of_their_sender]);
        all.extend(jobs![subject.mortal(), 2;
            computing::a_death_is_reported_after_the_failure_of_each_offer_that_was_kept,
        ]);
        all.extend(jobs![subject, 3;
            pressure::a_receiver_that_stops_holds_up_no_other,
            keeping::what_is_kept_of_one_sender_holds_up_no_other_s_credit,
        ]);
        all.extend(jobs![subject.mortal(), 7; barrier::fails_everywhere_when_a_rank_dies]);
        all.extend(jobs![subject, 7;
            order::holds_for_each_of_many_senders_to_one_receiver,
            barrier::fails_everywhere_when_a_rank_closes,
            barrier::goes_on_after_a_panic_has_cut_its_wait_short,
        ]);
    }
    all.extend(matching::all(subject));
    if subject.pins && !subject.alone {
        let ranks = lending::ranks(subject);
        all.extend(
            jobs![subject, ranks; lending::a_payload_outlasts_a_flood_accesses_and_its_sender_s_close],
        );
        all.extend(
            jobs![subject.mortal(), ranks; lending::a_payload_outlasts_a_flood_accesses_and_its_sender_s_death],
        );
    }
    if subject.network {
        all.extend(jobs![subject, pair; network::the_counters_show_what_the_eager_limit_allows]);
        all.extend(jobs![unhelped, pair; network::a_burst_that_ends_with_more_leaves_by_progress]);
    }
    if subject.network && !subject.alone {
        all.extend(jobs![unhelped, 2; network::two_sends_that_are_done_need_no_further_call]);
        all.extend(jobs![subject, 4; computing::a_rank_outlives_the_silence]);
    }
    all
}

/// What a sender with this `backlog` may have at a receiver that has yet to see it: two quanta.
fn credit(backlog: usize) -> usize {
    2 * (backlog.min(4 << 20) + (2 << 20))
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
    seat.publish_count(&format!("{topic}-{}", seat.index), own)?;
    seat.fetch_count(&format!("{topic}-{}", seat.partner().0))
}

/// Collective: each rank shares a region for [`access`].
fn share_region(context: &Context) -> Result<Regions> {
    Regions::share(context, context.register(vec![0; 8 + LONGEST_ACCESS], RegionFlags::ALL_RIGHTS)?)
}

/// Completes a small and a large put and get, and then an atomic. That is emulated, so it shows that the target has
/// read all that came before it.
fn access(context: &Context, regions: &Regions, peer: Peer) -> Result<()> {
    for size in [8, LONGEST_ACCESS] {
        let (data, mut echo) = (noise(size as u64, size), vec![0; size]);
        context.put_and_wait(&data, regions.on(peer, 8))?;
        context.flush(Some(peer))?;
        context.get_and_wait(&mut echo, regions.on(peer, 8))?;
        assert!(echo == data, "{size} bytes have come back changed");
    }
    context.fetch_and_wait(regions.on(peer, 0), AtomicOp::Add, 1u64).map(drop)
}
