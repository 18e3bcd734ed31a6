//! Both conformance suites under each demand.

use std::{env, path::Path};

use corewire_conformance::{
    Job, LargeData, Nic, Subject,
    one_sided::{Memory, Native},
};

use crate::{layer::under, system};

/// These always get both suites whole.
const PROFILES: [&str; 2] = ["efa", "cxi"];

const DEMANDS: [&str; 22] = [
    "local",
    "virt_addr",
    "allocated",
    "prov_key",
    "key=4",
    "endpoint",
    "hmem",
    "context",
    "context2",
    "prefix=40",
    "rx_cq_data",
    "reorder",
    "overtake",
    "eagain=5",
    "no_empty_receive",
    "no_wait",
    "data=4",
    "data=0",
    "max_message=4096",
    "local,pinned=0x4000000",
    "local,endpoint",
    "efa,endpoint,prefix=8,rx_cq_data,eagain=11,max_message=8192",
];

/// Without `reorder`: under that, a rank that stops polling can leave its peers waiting for it.
const DATAGRAM_DEMANDS: [&str; 2] = ["local,context,prefix=40,no_wait", "local,endpoint,context2,eagain=5"];

/// On the one software provider that has atomics in both versions of libfabric.
pub fn ofi() -> Subject {
    Subject::new("ofi").network().set("OFI_PROVIDER", "tcp;ofi_rxm").set("INTERFACES", "lo")
}

pub fn datagram() -> Subject {
    Subject::new("datagram").network().dies_silently().set("INTERFACES", "lo")
}

/// Has the layer run on libfabric 2.
pub fn on_version_2(job: Job) -> Job {
    // `scripts/install-tools` puts it there.
    let library = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/libfabric-2/lib/libfabric.so.1");
    job.variable("STRICT_LIBRARY", library).requires(|| Path::new(library).exists())
}

fn named(subject: Subject, demands: &str) -> Subject {
    subject.variant(&demands.replace([',', '='], "_"))
}

fn suites(subject: Subject, demands: &str, native: Native) -> Vec<Job> {
    let subject = named(subject, demands);
    let jobs =
        subject.suite().into_iter().chain(subject.memory(Memory::Registered, native).one_sided_suite());
    jobs.map(|job| under(demands, job)).collect()
}

fn on_ofi(subject: Subject, demands: &str) -> Vec<Job> {
    let nic = Nic { autonomous: false, narrow_atomics: true };
    let jobs = suites(subject.large_data(LargeData::Fetch).nic(nic), demands, Native::Everything).into_iter();
    jobs.filter(|job| !["data=0", "cxi"].contains(&demands) || !needs_immediate_data(job))
        .map(|job| if needs_immediate_data(&job) { job.requires(system::is_1_17) } else { job })
        .collect()
}

/// The suite's regions are counted, so with no immediate data its puts are emulated and its gets are not. ofi
/// uses none on the `tcp;ofi_rxm` of later versions than 1.17.
fn needs_immediate_data(job: &Job) -> bool {
    job.name().ends_with("each_operation_takes_the_intended_path")
}

pub fn all() -> Vec<Job> {
    let mut rest = Vec::from(DEMANDS.map(|demands| on_ofi(ofi(), demands)));
    rest.extend([0, -1].map(|limit| on_ofi(ofi().eager(limit), "efa")));
    rest.extend(PROFILES.map(|demands| {
        let jobs = on_ofi(ofi().variant("2"), demands).into_iter();
        jobs.filter(|job| !needs_immediate_data(job)).map(on_version_2).collect()
    }));
    rest.extend(DATAGRAM_DEMANDS.map(|demands| suites(datagram(), demands, Native::Nothing)));

    // Each of the rest starts at another case, so that between them they still run every one.
    let step = if env::var_os("FULL_MATRIX").is_some() { 1 } else { rest.len() };
    let slices =
        rest.into_iter().enumerate().flat_map(|(row, jobs)| jobs.into_iter().skip(row % step).step_by(step));
    let counts = on_ofi(ofi(), "bare_data").into_iter().filter(|job| job.name().contains("::counts::"));
    PROFILES.into_iter().flat_map(|demands| on_ofi(ofi(), demands)).chain(slices).chain(counts).collect()
}
