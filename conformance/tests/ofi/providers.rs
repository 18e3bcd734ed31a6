//! The providers that run without hardware, and what each does natively.

use std::{env, path::PathBuf};

use corewire_conformance::{
    Job, LargeData, Nic, Subject,
    one_sided::{Memory, Native},
};

use crate::{rxm::with_small_queues, system};

/// A provider of one version of libfabric.
#[derive(Clone, Copy, Debug)]
pub struct Provider {
    pub label: &'static str,
    pub name: &'static str,
    /// It is 2.x's, and not the system's.
    pub is_recent: bool,
    pub native: Native,
}

pub const RXM: Provider =
    Provider { label: "rxm", name: "tcp;ofi_rxm", is_recent: false, native: Native::Everything };
pub const NET: Provider = Provider { label: "net", name: "net", native: Native::Transfers, ..RXM };
pub const SOCKETS: Provider = Provider { label: "sockets", name: "sockets", ..RXM };
pub const RXD: Provider = Provider { label: "rxd", name: "udp;ofi_rxd", native: Native::Nothing, ..RXM };
pub const SHM: Provider = Provider { label: "shm", name: "shm", ..NET };
pub const TCP: Provider = Provider { label: "tcp2", name: "tcp", is_recent: true, ..NET };
pub const RXM2: Provider = Provider { label: "rxm2", is_recent: true, ..RXM };
pub const ALL: [Provider; 6] = [RXM, NET, SOCKETS, RXD, SHM, TCP];

impl Provider {
    /// The value of `COREWIRE_OFI_LIBRARY`.
    pub fn library(&self) -> String {
        if self.is_recent { recent_library().display().to_string() } else { "libfabric.so.1".to_owned() }
    }

    pub fn subject(&self) -> Subject {
        let large = if self.native == Native::Nothing { LargeData::Pipeline } else { LargeData::Fetch };
        let ofi = Subject::new("ofi").variant(self.label).network().large_data(large);
        ofi.set("INTERFACES", "lo").set("OFI_PROVIDER", self.name).set("OFI_LIBRARY", &self.library())
    }

    /// `subject`, with registered memory for the one-sided cases.
    pub fn with_regions(&self, subject: Subject) -> Subject {
        subject.nic(Nic { autonomous: false, narrow_atomics: true }).memory(Memory::Registered, self.native)
    }

    /// `jobs`, which are ignored outside CI if the library is missing, or is not the version that they describe.
    pub fn gate(self, jobs: impl IntoIterator<Item = Job>) -> impl Iterator<Item = Job> {
        let is_installed = move || !self.is_recent || recent_library().exists();
        jobs.into_iter().map(move |job| {
            let needs_1_17 = self.needs_1_17(job.name());
            with_small_queues(job).requires(|| is_installed() && (!needs_1_17 || system::is_1_17()))
        })
    }

    fn needs_1_17(self, job: &str) -> bool {
        match self.label {
            // It became `tcp` in 1.18.
            "net" => true,
            // Counted puts are emulated from 1.18.
            "rxm" => ["takes_the_intended_path", "::traffic::a_put_is_complete", "behind_a_stalled_put"]
                .iter()
                .any(|case| job.contains(case)),
            // It has atomics in 2.1, and so is a window's primary.
            "shm" => job.ends_with("a_window_reaches_every_member"),
            _ => false,
        }
    }
}

/// Where `scripts/install-tools` puts it.
fn recent_library() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../target/libfabric-2/lib/libfabric.so.1")
}
