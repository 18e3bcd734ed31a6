//! Both suites on `verbs` and on libfabric's verbs provider, and what `verbs` promises beyond them.
//!
//! They need the devices of scripts/softroce-vm, where scripts/test-verbs runs them. Elsewhere there is one test,
//! of a host that has none.

mod connections;
mod counts;
mod failures;
mod fork;
#[path = "../ofi/helper.rs"]
mod helper;
#[path = "../ofi/old_kernel.rs"]
mod old_kernel;
#[path = "../ofi/pinned.rs"]
mod pinned;
mod pinning;
mod ports;
mod programs;
#[path = "../rcache/remap.rs"]
mod remap;
#[allow(dead_code, reason = "the rest is for providers in software")]
#[path = "../ofi/revocation.rs"]
mod revocation;
mod stale;
#[path = "../ofi/system.rs"]
mod system;
mod transfers;
mod windows;

use std::env;

use corewire_conformance::{
    Job, LargeData, Nic, Subject, jobs,
    one_sided::{Memory, Native},
    run,
};

/// Emulation is slow, and libfabric starts slowly, so without `FULL_MATRIX` only these run on `ofi`.
const OFI_SLICE: &[&str] = &[
    "sizes::each_threshold_arrives_intact_in_a_burst",
    "transfers::twenty_mib",
    "counts::each_operation_counts_once",
    "stale::the_data_is_right_after_munmap",
    "revocation::a_put_with_a_stale_key",
    "old_kernel::none",
    "fork::a_child_s_close",
    "programs::corewire_check",
];

fn main() {
    if env::var_os("SOFTROCE").is_none() {
        run([ports::without_devices()]);
    }
    let is_full = env::var_os("FULL_MATRIX").is_some();
    let network = |name| Subject::new(name).network().large_data(LargeData::Fetch);
    let verbs = network("verbs").dies_silently().nic(Nic { autonomous: true, narrow_atomics: false });
    let ofi = network("ofi").variant("rxm").nic(Nic { autonomous: false, narrow_atomics: true });
    let ofi = ofi.set("OFI_PROVIDER", "verbs;ofi_rxm").set("OFI_DEVICE", "rxe0");

    // Soft-RoCE resends scores of packets each time that a receiver has no buffer. On a loaded host a long incast
    // leaves the guest no time for anything else, so that the test beside it times out.
    let mut all = on_either(&if is_full { verbs.clone() } else { verbs.clone().incast(100) });
    for cases in [
        connections::all,
        counts::all,
        failures::all,
        pinning::all,
        ports::all,
        transfers::native,
        windows::all,
    ] {
        all.extend(cases(&verbs));
    }
    all.extend(jobs![verbs, 1; pinned::a_message_outlasts_a_flood_and_the_end_of_its_peer]);
    all.extend(jobs![verbs, 2; helper::it_sleeps_while_there_is_no_traffic]);
    if is_full {
        // The CPU runs the atomics of these regions. A window chooses its own domain, which is the NIC's.
        let subjects = [0, -1].map(|limit| verbs.clone().eager(limit).with_primary());
        all.extend(subjects.iter().flat_map(|subject| suites(subject, Native::Transfers)));
    }
    let is_wanted = |job: &Job| is_full || OFI_SLICE.iter().any(|part| job.name().contains(part));
    all.extend(on_either(&ofi).into_iter().filter(is_wanted));
    all.push(programs::defect());
    run(all)
}

/// What both transports must pass.
fn on_either(subject: &Subject) -> Vec<Job> {
    let cases =
        [fork::all, programs::all, stale::all, transfers::all].into_iter().flat_map(|cases| cases(subject));
    let shared = jobs![subject, 2;
        revocation::a_put_with_a_stale_key_fails_and_lands_nowhere,
        old_kernel::none_of_the_user_s_memory_is_pinned,
    ];
    let [chosen] =
        jobs![subject, 2; old_kernel::it_is_pinned_if_the_host_has_chosen_to_withhold_it_from_children];
    let [loan] = jobs![subject, 1; revocation::a_loan_s_key_ends_with_it];
    cases
        .chain(shared)
        .chain([loan, chosen.variable("RDMAV_FORK_SAFE", "1")])
        .chain(suites(subject, Native::Everything))
        .collect()
}

fn suites(subject: &Subject, native: Native) -> Vec<Job> {
    subject
        .suite()
        .into_iter()
        .chain(subject.clone().memory(Memory::Registered, native).one_sided_suite())
        .collect()
}
