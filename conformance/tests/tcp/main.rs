//! Both suites on `tcp`, and what it promises beyond them.

mod addresses;
mod connecting;
mod descriptors;
mod ending;
#[path = "../ofi/helper.rs"]
mod helper;
mod hosts;
mod strangers;
mod traffic;

use corewire_conformance::{
    LargeData, Subject, jobs,
    one_sided::{Memory, Native},
    run,
};

fn main() {
    let anywhere = Subject::new("tcp").network().large_data(LargeData::Fetch);
    let tcp = anywhere.clone().set("INTERFACES", "127.0.0.1");
    let own = tcp.clone().variant("own").set("TRANSPORTS", "tcp").alone();
    let mut all = own.suite();
    for subject in [tcp.clone(), tcp.clone().eager(0), tcp.clone().eager(-1)] {
        all.extend(subject.suite());
        all.extend(subject.memory(Memory::Registered, Native::Nothing).one_sided_suite());
    }
    all.extend(tcp.clone().variant("unpacked").set("PACKING", "off").set("EAGER_BUFFER", "1k").suite());

    // These decide exactly when each context reads and writes.
    let unhelped = tcp.clone().set("HELPER_THREAD", "off");
    all.extend(jobs![unhelped, 1;
        connecting::no_socket_is_made_before_the_first_send,
        connecting::crossed_calls_leave_one_connection_and_keep_the_order_in_any_interleaving,
        connecting::rounds_of_open_connect_and_close_leave_nothing_behind,
        connecting::a_peer_that_has_gone_before_the_first_send_is_an_error,
        connecting::contexts_with_different_buffers_refuse_each_other,
        connecting::a_lack_of_descriptors_at_either_end_is_an_error,
        strangers::that_send_garbage_or_lack_the_secret_are_dropped,
        strangers::that_send_nothing_hold_few_descriptors_and_not_for_long,
        strangers::garbage_from_a_peer_fails_only_that_peer,
        traffic::a_burst_is_one_write_unless_packing_is_off,
        traffic::puts_and_atomics_that_say_more_share_their_writes_and_so_do_the_answers,
        traffic::a_message_passes_a_large_transfer_which_is_not_copied,
        traffic::a_lone_busy_peer_does_not_hide_another,
    ]);
    all.extend(jobs![unhelped, 2;
        ending::a_kill_is_a_death_after_all_that_was_done_has_arrived,
        ending::a_close_loses_nothing_while_the_peer_sends_and_does_not_read,
    ]);
    all.extend(jobs![tcp, 2;
        helper::it_sleeps_while_there_is_no_traffic,
        traffic::an_idle_rank_sleeps_and_a_message_wakes_it,
        ending::a_forked_child_does_not_keep_a_dead_rank_alive,
        ending::a_peer_that_is_stopped_with_its_window_full_outlives_the_silence,
    ]);
    let on_two_hosts = jobs![anywhere, 2;
        addresses::an_interface_is_chosen_by_name_or_by_subnet_of_either_family,
        addresses::one_that_leads_nowhere_is_passed_over,
        addresses::one_that_leads_to_another_listener_is_named_in_the_error,
        addresses::loopback_serves_only_its_own_namespace,
        ending::a_cut_link_is_a_death_when_idle,
        ending::a_cut_link_is_a_death_with_data_unacknowledged,
    ];
    all.extend(on_two_hosts.map(|job| job.requires(hosts::are_allowed)));
    run(all)
}
