//! The transports on libfabric under the strict layer, and device memory.
//!
//! With `FULL_MATRIX` set, every demand gets both suites whole. With `REAL_CUDA_PROVIDER` set to a provider that
//! has `FI_HMEM`, the jobs named `ofi_real_cuda` run on it and the real driver, with no layer.

mod cuda;
mod devices;
mod dma_buf;
mod effects;
mod layer;
mod matrix;
#[path = "../ofi/rxm.rs"]
mod rxm;
#[path = "../ofi/system.rs"]
mod system;
mod unreachable;

use std::{env, process::Command};

use corewire_conformance::{Job, Subject, jobs, run};

use self::{layer::under, matrix::ofi};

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
    all.extend(matrix::all());
    run(all)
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
