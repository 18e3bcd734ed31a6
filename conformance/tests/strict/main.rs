//! The transports on libfabric under the strict layer, and device memory.
//!
//! With `FULL_MATRIX` set, every demand gets both suites whole. With `REAL_CUDA_PROVIDER` set to a provider that
//! has `FI_HMEM`, the jobs named `ofi_real_cuda` run on it and the real driver, with no layer.

mod cuda;
mod devices;
mod dma_buf;
mod effects;
#[allow(dead_code, reason = "ofi's tests use more of it")]
#[path = "../ofi/host.rs"]
mod host;
#[allow(dead_code, reason = "tcp's tests use more of it")]
#[path = "../tcp/hosts.rs"]
mod hosts;
mod layer;
mod matrix;
#[path = "../ofi/old_kernel.rs"]
mod old_kernel;
mod quirks;
mod refusals;
#[path = "../ofi/rxm.rs"]
mod rxm;
#[path = "../ofi/system.rs"]
mod system;
mod unreachable;

use std::{env, process::Command};

use corewire_conformance::{Job, Subject, jobs, run};
use corewire_fabric::sys::FI_EBADFLAGS;

use self::{
    layer::under,
    matrix::{datagram, ofi},
};

fn main() {
    layer::enter();
    let proof = Job::new("strict::the_layer_catches_each_breach_and_passes_correct_use", 1, |_| {
        assert!(Command::new(layer::file("proof")).status()?.success());
        Ok(())
    });
    let disorder = jobs![ofi(), 2; effects::reordered_and_refused_messages_arrive_in_order];
    let shortage = jobs![ofi(), 2; effects::a_working_set_above_the_pinning_limit_is_evicted_or_staged];

    let mut all = vec![under("", proof)];
    all.extend(disorder.map(|job| under("reorder,eagain=7", job)));
    all.extend(shortage.map(|job| under("local,pinned=0x800000", job)));
    all.extend(
        on_fake_device().into_iter().map(|job| job.variable(cuda::DRIVER, &layer::file("libcuda.so.1"))),
    );
    all.extend(on_real_device().into_iter().map(|job| job.variable(cuda::DRIVER, "libcuda.so.1")));
    let [copied, pinned] = jobs![ofi(), 2;
        old_kernel::none_of_the_user_s_memory_is_pinned,
        old_kernel::it_is_pinned_if_the_host_has_chosen_to_withhold_it_from_children,
    ];
    all.extend([copied, pinned.variable("RDMAV_FORK_SAFE", "1")].map(|job| under("local,allocated", job)));
    all.extend(with_quirks().into_iter().chain(with_refusals()).chain(matrix::all()));
    run(all)
}

fn with_quirks() -> Vec<Job> {
    let mut all = Vec::new();
    for subject in [ofi(), datagram()] {
        let [prefix, traps] =
            jobs![subject, 2; quirks::ranks_connect, host::no_floating_point_trap_is_sprung];
        all.extend([under("optional_prefix=40", prefix), under("float_exceptions", traps)]);
    }

    let counted = |variant, provider, is_native| {
        let subject = ofi().variant(variant).set("OFI_PROVIDER", provider).set("OFI_DEVICE", "lo");
        subject.job("quirks::each_counted_put_is_counted_once", 2, move |seat| {
            quirks::each_counted_put_is_counted_once(seat, is_native)
        })
    };
    all.extend([
        under("cxi,name=cxi", counted("cxi", "cxi", false)),
        under("refuse_write_data,name=future", counted("unknown", "future", true)),
        under("opx,ignore_write_data", counted("opx", "opx", false)).requires(system::is_1_17),
        matrix::on_version_2(under("opx", counted("opx_2", "opx", true))),
    ]);

    // 107 is ENOTCONN.
    for (variant, demands) in
        [("silently", ("empty_sends", "empty_sends=0")), ("openly", ("fail_sends=107", "fail_sends=0"))]
    {
        let subject = ofi().variant(variant).set("OFI_PROVIDER", "tcp");
        let job = subject.job("quirks::a_lost_connection_request_is_repeated", 2, move |seat| {
            quirks::a_lost_connection_request_is_repeated(seat, demands)
        });
        all.push(matrix::on_version_2(under("", job)));
    }

    let by_default = |variant| Subject::new("ofi").network().variant(variant);
    let [distant] = jobs![by_default("opx"), 2; quirks::ranks_on_two_hosts_connect];
    all.push(under("opx", distant).requires(hosts::are_allowed));
    for name in ["psm2", "psm3"] {
        let subject = by_default(name).set("INTERFACES", "lo").set("HELPER_THREAD", "off");
        let [job] = jobs![subject, 2; quirks::a_connect_does_not_wait_for_its_peer];
        all.push(under(&format!("name={name},blocking_connect=2"), job));
    }
    all
}

fn with_refusals() -> Vec<Job> {
    let mut all = Vec::from(jobs![ofi(), 2;
        refusals::a_refused_put_or_get_goes_in_messages,
        refusals::a_get_that_fails_locally_fails_alone,
        refusals::a_send_outlasts_a_shortage_of_memory,
    ]);
    for (subject, fault) in [
        (ofi().variant("bad_flags"), format!("refuse_sends={FI_EBADFLAGS}")),
        (ofi().variant("no_memory"), format!("refuse_sends={}", libc::ENOMEM)),
        (ofi().variant("late"), format!("fail_sends={}", libc::EMSGSIZE)),
        (datagram(), format!("refuse_sends={FI_EBADFLAGS}")),
    ] {
        all.push(subject.job("refusals::sends_that_cannot_go_are_no_death", 2, move |seat| {
            refusals::sends_that_cannot_go_are_no_death(seat, &fault)
        }));
    }
    let kept = [("opx", "opx,ignore_write_data"), ("tcp", "")].map(|(provider, demands)| {
        let subject = Subject::new("ofi").network().variant(provider).set("OFI_PROVIDER", provider);
        let [job] = jobs![subject, 2; refusals::a_get_that_the_provider_keeps_ends_after_its_target_s_death];
        under(demands, job).requires(|| hosts::are_allowed() && system::is_1_17())
    });
    all.into_iter().map(|job| under("", job)).chain(kept).collect()
}

fn on_fake_device() -> Vec<Job> {
    let mut all = Vec::new();
    for (demands, registers) in [("hmem", true), ("device", false), ("efa", true), ("cxi", false)] {
        let subject = ofi().variant(demands);
        let local = subject.job("devices::a_local_buffer_is_registered_only_on_demand", 2, move |seat| {
            devices::a_local_buffer_is_registered_only_on_demand(seat, registers)
        });
        let dma_buf =
            jobs![subject, 2; dma_buf::each_is_a_target_and_a_local_buffer].map(matrix::on_version_2);
        let jobs = devices::on_any_driver(&subject).into_iter().chain([local]).chain(dma_buf);
        all.extend(jobs.map(|job| under(demands, job)));
    }
    // Ranks that share memory still go through the NIC for this.
    let beside_shm = ofi().variant("beside_shm").set("TRANSPORTS", "self,shm,ofi").set("NETWORK", "on");
    all.extend(devices::on_any_driver(&beside_shm).map(|job| under("efa", job)));

    let refusal = |subject: Subject, ranks| {
        let [job] = jobs![subject, ranks; unreachable::each_operation_is_refused_and_the_context_goes_on];
        job.requires(layer::is_built)
    };
    all.extend([
        refusal(Subject::new("self").set("TRANSPORTS", "self"), 1),
        refusal(Subject::new("shm"), 2),
        refusal(Subject::new("tcp").network().set("INTERFACES", "lo"), 2),
        refusal(ofi().variant("without_the_layer"), 2),
        under("local", refusal(ofi().variant("without_hmem"), 2)),
        under("hmem", refusal(ofi().variant("emulated").set("EMULATE", "on"), 2)),
    ]);
    all
}

fn on_real_device() -> Vec<Job> {
    let Ok(provider) = env::var("REAL_CUDA_PROVIDER") else { return Vec::new() };
    let library = env::var("STRICT_LIBRARY").unwrap_or_else(|_| "libfabric.so.1".to_owned());
    let subject = Subject::new("ofi").network().variant("real_cuda");
    devices::on_any_driver(&subject.set("OFI_PROVIDER", &provider).set("OFI_LIBRARY", &library)).into()
}
