//! What the shared-memory transport promises beyond the conformance suite.

mod death;
mod files;
mod fork;
mod huge;
mod namespaces;
mod pieces;
mod promotion;
mod regions;
mod runs;
mod takeover;
mod threads;
mod two_way;
mod waking;

use corewire_conformance::{
    Subject, jobs,
    one_sided::{Memory, Native},
    run,
};

fn main() {
    let shm = Subject::new("shm");
    // These count rings. A helper's tick could take one back early, and a message that it pins costs a spare one for good.
    let unhelped = shm.without_helper();
    let mut all =
        Vec::from(jobs![unhelped, 65; promotion::peers_that_are_busy_in_turn_share_rings_in_flat_memory]);
    all.extend(jobs![unhelped, 2; promotion::order_holds_through_each_promotion_and_demotion]);
    all.extend(jobs![shm, 2;
        pieces::a_tiny_segment_carries_one_message_in_many,
        two_way::fragments_change_hands_and_all_come_home,
        two_way::eager_bytes_are_used_or_dropped_whatever_the_answer_to_their_offer,
    ]);

    // With no tick to end a sleep, a lost wake-up hangs the job.
    let tickless = shm.clone().set("SHM_TICK", "3600 s");
    all.extend(jobs![tickless, 1;
        runs::a_handler_that_replaces_itself_gets_no_more,
        runs::a_handler_that_panics_loses_and_repeats_nothing,
        runs::a_handler_that_replies_keeps_both_streams_in_order,
        runs::order_holds_through_a_seeded_mix_of_sizes_and_deeds,
        runs::a_flush_takes_in_a_queue_of_answers,
        waking::a_flush_takes_in_what_a_stranger_has_sent,
    ]);
    // A helper's pass leaves the owner one to make, and until then the context cannot be armed.
    all.extend(jobs![tickless.without_helper(), 1; waking::a_wake_just_before_arming_is_not_lost]);
    // These say what one pass finds in the streams, so no helper may have read them.
    all.extend(jobs![tickless.without_helper(), 1;
        runs::a_flood_leaves_another_stream_its_share_of_a_pass,
        runs::an_asker_that_polls_once_for_many_questions_keeps_up_with_the_answers,
    ]);
    all.extend(jobs![tickless, 2; threads::a_put_from_one_thread_wakes_another_that_awaits_its_count]);
    let drowsy = tickless.clone().variant("drowsy").set("SPIN", "0 s");
    for subject in [&tickless, &drowsy] {
        all.extend(jobs![subject, 2;
            waking::a_wait_misses_no_message,
            waking::a_wait_misses_no_room,
            threads::four_share_one_context,
        ]);
        // The receiver's helper could keep up until the credit ends, and no letter would be queued.
        all.extend(jobs![subject.without_helper(), 2;
            threads::a_send_from_one_thread_leaves_while_another_sleeps,
        ]);
    }
    all.extend(
        jobs![drowsy, 2; waking::an_epoll_loop_misses_no_message, waking::an_epoll_loop_misses_no_room],
    );

    for (memory, native) in [(Memory::Allocated, Native::Everything), (Memory::Registered, Native::Nothing)] {
        all.extend(
            jobs![drowsy.clone().memory(memory, native), 2; regions::a_sleeping_owner_misses_no_change],
        );
        all.extend(
            jobs![shm.clone().memory(memory, native), 2; regions::a_hundred_thousand_keep_separate_counts],
        );
    }
    all.extend(jobs![drowsy.clone().memory(Memory::Allocated, Native::Everything), 2;
        regions::a_sleeping_owner_misses_no_change_through_an_import,
        regions::imported_memory_is_used_again_once_it_is_released,
        regions::an_import_outlives_its_owner_and_then_fails,
    ]);
    all.extend(jobs![shm.clone().set("SHM_SINGLE_COPY", "off"), 2;
        huge::five_gibibytes_move_in_one_put_and_one_get_in_flat_memory,
    ]);

    for backing in ["memfd", "named"] {
        let backed = shm.clone().variant(backing).set("SHM_BACKING", backing);
        all.extend(jobs![backed, 3; death::is_reported_within_a_second_to_a_sleeper]);
        all.extend(jobs![backed, 2;
            death::is_not_declared_of_a_stopped_peer,
            fork::a_child_does_not_keep_a_dead_rank_alive,
            fork::a_child_does_not_close_a_live_rank,
        ]);
        for single_copy in ["cma", "off"] {
            let subject = backed.clone().variant(single_copy).set("SHM_SINGLE_COPY", single_copy);
            // The victim's helper thread could finish the transfers before the kill.
            all.extend(jobs![subject.without_helper(), 3;
                death::in_mid_transfer_fails_only_that_peer_s_operations,
            ]);
        }
    }
    all.extend(jobs![shm, 1; fork::a_child_closes_a_context_that_has_a_progress_thread]);
    for transports in ["shm", "shm,tcp"] {
        let subject = shm.clone().variant(&transports.replace(',', "_")).set("TRANSPORTS", transports);
        // The helper thread could learn of the death before the connect.
        all.extend(jobs![subject.without_helper().set("INTERFACES", "127.0.0.1"), 2;
            death::before_a_connect_loses_nothing_that_the_dead_peer_sent,
        ]);
    }
    let named = shm.clone().set("SHM_BACKING", "named");
    all.extend(jobs![named, 2; files::the_next_start_removes_a_killed_rank_s_and_no_other]);
    let direct = shm.set("SHM_SINGLE_COPY", "cma");
    all.extend(jobs![direct.without_helper(), 2;
        takeover::a_receiver_copies_for_a_sender_that_computes,
        takeover::a_sender_copies_for_a_receiver_that_computes,
        takeover::data_is_right_whenever_the_other_side_returns,
    ]);
    let apart = jobs![direct, 3; namespaces::cma_is_skipped_only_for_the_peer_in_another_user_namespace];
    all.extend(apart.map(|job| job.requires(namespaces::are_allowed)));
    run(all)
}
