//! The suite for one-sided operations. In most cases each rank works on its partner's region while the
//! partner works on its own, so that the same code runs on a pair and on one rank alone.

mod arena;
mod atomics;
mod channels;
mod collectives;
mod completion;
mod counts;
mod ending;
mod forgeries;
mod layouts;
mod order;
mod refusals;
mod threads;
mod transfers;

pub use self::arena::{Arena, Memory, Native, Regions, check_bytes, start};
use crate::{Job, Subject, jobs};

pub(crate) fn all(subject: &Subject) -> Vec<Job> {
    let mut all = Vec::from(jobs![subject, if subject.alone { 1 } else { 2 };
        transfers::each_operation_takes_the_intended_path,
        transfers::each_threshold_is_put_intact_at_any_alignment,
        transfers::each_threshold_is_got_intact_at_any_alignment,
        transfers::an_empty_region_takes_only_empty_transfers,
        completion::a_callback_runs_once_if_queued_and_frees_the_buffer,
        completion::flush_sent_and_flush_region_free_the_source,
        layouts::every_pair_agrees_with_the_model,
        layouts::blocks_share_their_messages_or_need_none_and_count_once,
        layouts::a_count_implies_all_the_blocks,
        layouts::the_longest_vector_arrives_and_a_longer_one_is_refused,
        layouts::one_byte_out_of_bounds_or_a_missing_right_moves_nothing,
        order::a_signal_implies_all_the_data,
        order::a_signal_in_any_other_region_implies_all_the_data,
        order::a_count_implies_all_the_data,
        order::a_fence_orders_every_pair_of_sizes,
        order::a_fence_orders_across_kinds_of_memory,
        atomics::each_on_each_type_agrees_with_plain_arithmetic,
        atomics::one_that_a_type_lacks_is_refused,
        atomics::a_wait_sees_a_signed_and_a_narrow_word,
        counts::each_operation_counts_once_and_only_where_it_should,
        counts::regions_come_and_go_while_others_are_in_use,
        forgeries::the_bounds_and_the_rights_are_the_owner_s,
        forgeries::the_owner_checks_the_whole_of_a_layout,
        refusals::a_forbidden_access_fails_at_the_origin_and_changes_nothing,
        refusals::a_deregistration_waits_for_the_operations_that_use_the_region,
        ending::each_operation_in_flight_completes_once_when_all_close,
        threads::four_share_one_context,
    ]);
    // A helper could end the puts as fast as they start, and the limit would never be reached.
    all.extend(jobs![subject.without_helper(), if subject.alone { 1 } else { 2 };
        completion::nothing_is_lost_at_the_limit_and_room_follows_retry,
    ]);
    all.extend(jobs![subject, if subject.alone { 1 } else { 4 };
        atomics::contenders_each_draw_different_tickets,
        channels::each_of_many_producers_keeps_its_order,
        channels::a_full_one_refuses_until_an_item_is_taken,
        channels::misuse_is_refused,
        collectives::a_broadcast_signals_each_target_after_its_data,
        collectives::allgatherv_takes_empty_small_and_large_parts,
        collectives::a_window_reaches_every_member,
    ]);
    if subject.active_nic().is_none() {
        all.extend(jobs![subject, if subject.alone { 1 } else { 2 };
            forgeries::no_word_of_a_key_leads_to_other_memory,
            refusals::a_stale_key_fails_and_spares_the_region_s_successor,
            refusals::a_stale_key_fails_a_layout_and_a_signal_in_another_region,
            refusals::no_put_lands_after_a_deregistration,
        ]);
    }
    if !subject.alone {
        let unhelped = subject.without_helper();
        all.extend(match subject.network {
            true => {
                jobs![unhelped, 2; counts::puts_that_have_started_are_counted_with_no_call_from_their_origin]
            }
            false => jobs![unhelped, 2; counts::a_put_starts_at_once_and_only_waiting_makes_progress],
        });
        all.extend(jobs![subject, 2;
            completion::a_remote_one_waits_for_the_data_to_be_visible,
            refusals::a_key_is_refused_for_any_peer_but_its_owner,
            collectives::allgatherv_refuses_wrong_lengths_and_stays_in_step,
            ending::a_close_completes_the_puts_in_flight,
            ending::nothing_lands_after_the_owner_has_closed,
            layouts::only_a_callback_waits_for_an_origin_that_computes,
            threads::no_operation_waits_for_an_owner_that_computes,
            threads::operations_complete_while_both_sides_compute,
        ]);
        all.extend(jobs![unhelped, 2; threads::a_progress_thread_serves_for_an_owner_that_computes]);
        all.extend(jobs![subject, 3;
            completion::a_flush_waits_for_its_own_peers_and_no_other,
            collectives::allgatherv_keeps_overlapping_groups_apart,
            collectives::one_member_s_bad_arguments_fail_every_member,
            ending::an_abort_gives_every_peer_its_code,
        ]);
        all.extend(jobs![subject.mortal(), 2;
            ending::an_origin_s_death_in_mid_put_does_not_block_deregistration,
            ending::a_death_fails_a_gather,
        ]);
        all.extend(jobs![unhelped.mortal(), 2; ending::a_target_s_death_fails_each_pending_operation_once]);
        all.extend(jobs![subject.mortal(), 4; ending::no_flush_or_close_waits_for_a_dead_target]);
        if subject.native == Native::Nothing {
            all.extend(jobs![subject, 2; ending::a_peer_s_endless_operations_do_not_hold_up_a_close]);
        }
        if subject.native != Native::Nothing && subject.nic.is_none_or(|nic| nic.autonomous) {
            all.extend(jobs![unhelped, 2; threads::native_operations_need_nothing_of_an_owner_that_computes]);
        }
    }
    all
}
