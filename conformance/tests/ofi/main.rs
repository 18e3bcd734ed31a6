//! Both suites on `ofi` with each provider, and what it promises beyond them.
//!
//! With `FULL_MATRIX` set, every provider gets both suites at each eager limit. Otherwise the cases are dealt out,
//! so that each runs on two providers, and each provider runs at each limit.

mod defects;
mod distant;
mod forgeries;
mod guest;
mod helper;
mod host;
#[allow(dead_code, reason = "tcp's tests use more of it")]
#[path = "../tcp/hosts.rs"]
mod hosts;
mod pinned;
mod providers;
mod revocation;
mod rxm;
mod strangers;
mod system;
mod traffic;

use std::env;

use corewire_conformance::{Job, Subject, jobs, one_sided::Native, run};

use self::providers::{ALL, NET, Provider, RXD, RXM, RXM2, SHM, SOCKETS, TCP};

fn main() {
    let mut all = vec![defects::job()];
    for (place, provider) in ALL.into_iter().enumerate() {
        all.extend(provider.gate(suites(provider, place).into_iter().chain(promises(provider))));
    }
    all.extend(jobs![RXM.subject(), 1;
        traffic::only_with_eager_off_are_there_no_eager_buffers,
        guest::what_is_missing_is_named,
        guest::libfabric_keeps_its_own_monitor_if_there_is_no_other,
        guest::a_peer_that_differs_or_has_gone_is_refused_with_the_reason,
    ]);
    // A pass by the helper thread would cut their bursts short.
    let unhelped = RXM.subject().set("HELPER_THREAD", "off");
    all.extend(jobs![unhelped, 1; traffic::a_burst_is_one_packet_unless_packing_is_off]);
    all.extend(
        jobs![unhelped, 2; traffic::transfers_from_one_buffer_share_a_registration_that_ends_with_the_last],
    );
    all.extend(jobs![RXM.with_regions(RXM.subject()), 2; forgeries::one_region_s_grant_opens_no_other]);
    all.push(RXM.subject().job("strangers::a_close_that_overtakes_the_reply_is_acknowledged", 1, |seat| {
        strangers::a_close_that_overtakes_the_reply_is_acknowledged(seat, RXM)
    }));
    let forced = jobs![RXM.subject(), 1; guest::a_thread_that_is_forced_on_rxm_is_refused];
    all.extend(forced.map(|job| job.variable("FI_OFI_RXM_DATA_AUTO_PROGRESS", "Yes")));
    all.extend(jobs![Subject::new("datagram").network().set("INTERFACES", "lo"), 2;
        host::no_floating_point_trap_is_sprung,
        host::nothing_takes_the_place_of_a_closed_stream,
    ]);
    for provider in [RXM, RXM2] {
        let subject = provider.subject().set("OFI_PROVIDER", "");
        all.extend(provider.gate(jobs![subject, 2; guest::rxm_is_not_chosen_by_default]));
    }
    let hasty = RXM2.with_regions(RXM2.subject()).set("HELPER_THREAD", "off").set("CLOSE_TIMEOUT", "200ms");
    all.extend(RXM2.gate(jobs![hasty, 2; traffic::a_close_survives_half_of_its_own_get]));
    let endings = RXM2.with_regions(RXM2.subject()).one_sided_suite().into_iter();
    all.extend(RXM2.gate(endings.filter(|job| job.name().contains("::ending::"))));
    all.extend(TCP.gate(TCP.subject().variant("own").set("TRANSPORTS", "ofi").alone().suite()));
    run(all)
}

fn suites(provider: Provider, place: usize) -> Vec<Job> {
    let (subject, is_full) = (provider.subject(), env::var_os("FULL_MATRIX").is_some());
    let mut all = Vec::new();
    for (limit, subject) in
        [subject.clone(), subject.clone().eager(0), subject.eager(-1)].into_iter().enumerate()
    {
        let cases = subject.suite().into_iter().chain(provider.with_regions(subject).one_sided_suite());
        // See `shm_holds_completions_behind_a_peer_that_does_not_poll` in defects.c.
        let is_beyond_it =
            |job: &Job| provider.label == SHM.label && job.name().ends_with("its_own_peers_and_no_other");
        let cases = cases.filter(|job| !is_beyond_it(job));
        let is_dealt = |case: usize| is_full || (case + 3 * place + limit).is_multiple_of(9);
        all.extend(cases.enumerate().filter(|&(case, _)| is_dealt(case)).map(|(_, job)| job));
    }
    all
}

fn promises(provider: Provider) -> Vec<Job> {
    let subject = provider.subject();
    // For the cases in which the ranks poll in turns, or one must do nothing at all.
    let unhelped = subject.clone().set("HELPER_THREAD", "off");
    let is_one_of = |providers: &[Provider]| providers.iter().any(|one| one.label == provider.label);
    // The others wait for an acknowledgement, which takes the peer's progress.
    let sends_alone = !is_one_of(&[SOCKETS, RXD]);
    let mut all =
        vec![unhelped.job("traffic::two_sends_that_are_done_arrive_with_no_further_call", 2, move |seat| {
            traffic::two_sends_that_are_done_arrive_with_no_further_call(seat, sends_alone)
        })];
    if provider.native != Native::Nothing {
        all.extend(jobs![provider.with_regions(unhelped.clone()), 2;
            traffic::a_put_is_complete_only_when_its_data_is_at_the_target,
            revocation::a_deregistration_waits_for_no_idle_peer,
        ]);
        all.extend(jobs![provider.with_regions(subject.clone()), 2;
            revocation::a_put_with_a_stale_key_fails_and_lands_nowhere,
        ]);
        all.extend(jobs![subject, 1; revocation::a_loan_s_key_ends_with_it]);
    }
    all.extend(jobs![subject, 2;
        guest::signal_dispositions_are_as_they_were,
        helper::it_sleeps_while_there_is_no_traffic,
        host::no_floating_point_trap_is_sprung,
        host::nothing_takes_the_place_of_a_closed_stream,
    ]);
    all.extend(jobs![subject, 3; guest::a_context_goes_on_after_it_has_forgotten_a_peer]);
    all.extend(jobs![subject, 1;
        guest::rounds_of_open_connect_and_close_leave_nothing_behind,
        guest::libfabric_has_taken_the_memory_monitor,
        pinned::a_message_outlasts_a_flood_and_the_end_of_its_peer,
        strangers::one_without_the_secret_is_ignored,
        strangers::the_acknowledgement_of_a_close_is_not_taken_for_a_reset,
    ]);
    let has_descriptor = is_one_of(&[RXM, TCP]);
    all.push(
        subject.job("guest::an_idle_rank_sleeps", 2, move |seat| {
            guest::an_idle_rank_sleeps(seat, has_descriptor)
        }),
    );
    if is_one_of(&[SHM]) {
        return all;
    }
    all.push(subject.job("strangers::garbage_is_counted_and_harms_nothing", 1, move |seat| {
        strangers::garbage_is_counted_and_harms_nothing(seat, provider)
    }));
    let mut distant = Vec::from(jobs![subject, 2;
        distant::a_kill_is_a_death_after_what_was_sent,
        distant::a_close_is_no_death,
        distant::one_that_computes_serves_all_and_outlives_the_silence,
    ]);
    // On rxm a send completes even behind a get, so an idle peer is never given up.
    if is_one_of(&[NET, TCP, SOCKETS]) {
        distant.extend(jobs![unhelped, 2; distant::a_get_from_a_peer_that_is_given_up_ends]);
    }
    if is_one_of(&[RXM, NET, TCP]) {
        all.extend(jobs![provider.with_regions(unhelped.clone()), 2; traffic::a_send_behind_a_stalled_put_is_not_done]);
        all.extend(jobs![unhelped, 2;
            revocation::a_deregistration_waits_for_a_put_that_is_half_done,
            revocation::a_deregistration_waits_for_a_get_that_is_half_done,
        ]);
        all.extend(jobs![subject, 1;
            revocation::a_peer_that_is_given_up_in_mid_put_writes_no_more,
            revocation::a_peer_that_is_given_up_in_mid_fetch_reads_no_more,
        ]);
        let hasty = provider.with_regions(unhelped.clone()).set("CLOSE_TIMEOUT", "200ms");
        all.extend(jobs![hasty, 2;
            traffic::a_close_survives_half_of_its_own_get,
            traffic::a_close_survives_half_of_a_peer_s_put,
        ]);
        distant.extend(jobs![unhelped, 2; distant::one_whose_kernel_alone_answers_outlives_the_silence]);
    }
    all.extend(distant.into_iter().map(|job| job.requires(hosts::are_allowed)));
    all
}
