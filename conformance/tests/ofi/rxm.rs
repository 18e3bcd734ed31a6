//! libfabric's rxm layer, whose defaults suit a cluster.

use corewire_conformance::Job;

/// By default rxm clears 64 MiB for each endpoint, and adds 16 more when a packet first has to wait.
/// It also rotates through a completion queue of tens of MiB, unless it is told that the job is small.
pub fn with_small_queues(job: Job) -> Job {
    job.variable("FI_OFI_RXM_MSG_RX_SIZE", "128").variable("FI_UNIVERSE_SIZE", "8")
}
