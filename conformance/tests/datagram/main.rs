//! Both suites on `datagram` over udp, and what it promises beyond them.

mod guest;
#[path = "../ofi/helper.rs"]
mod helper;
mod peers;
mod strangers;

use std::env;

use corewire_conformance::{
    Subject, jobs,
    one_sided::{Memory, Native},
    run,
};

fn main() {
    let udp = Subject::new("datagram").network().dies_silently().set("INTERFACES", "lo");
    let subjects = [udp.clone(), udp.clone().eager(-1), udp.clone().eager(0)];
    let mut all: Vec<_> = subjects.iter().flat_map(Subject::suite).collect();
    // Every rank takes 0.2 s to load libfabric.
    for subject in subjects.into_iter().take(if env::var_os("FULL_MATRIX").is_some() { 3 } else { 1 }) {
        all.extend(subject.memory(Memory::Registered, Native::Nothing).one_sided_suite());
    }
    all.extend(udp.clone().variant("own").set("TRANSPORTS", "datagram").alone().suite());
    all.extend(jobs![udp, 1;
        guest::opening_and_closing_leaks_nothing,
        guest::a_provider_that_is_missing_is_named,
    ]);
    all.extend(jobs![udp, 2;
        guest::an_idle_rank_sleeps,
        guest::a_program_that_it_starts_inherits_no_socket,
        helper::it_sleeps_while_there_is_no_traffic,
        peers::a_stopped_one_is_not_dead_and_is_sent_nothing_twice,
        peers::they_may_disagree_on_the_eager_limit,
        strangers::their_packets_are_counted_and_harm_nothing,
    ]);
    all.extend(jobs![udp.clone().set("HELPER_THREAD", "off"), 2; peers::one_that_is_not_polling_does_not_hold_up_a_close]);
    all.extend(jobs![udp, 3; peers::a_killed_one_is_found_by_its_silence_and_the_rest_go_on]);
    run(all)
}
