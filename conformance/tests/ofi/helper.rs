//! What a network costs a rank that computes. The tests of every network run this.

use std::{fs, thread, time::Duration};

use corewire_conformance::{Outcome, Seat};

/// The CPU time that this process's helper thread has had.
fn helper_time() -> Outcome<Duration> {
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        if fs::read_to_string(task.join("comm")).is_ok_and(|name| name == "corewire-helper\n") {
            let statistics = fs::read_to_string(task.join("schedstat"))?;
            return Ok(Duration::from_nanos(statistics.split(' ').next().unwrap_or_default().parse()?));
        }
    }
    Err("there is no helper thread".into())
}

/// A descriptor that stayed readable would keep it running for the whole time.
pub fn it_sleeps_while_there_is_no_traffic(seat: &Seat<'_>) -> Outcome {
    const ABSENCE: Duration = Duration::from_secs(1);
    let context = seat.join()?;
    context.barrier()?;
    thread::sleep(ABSENCE);
    let used = helper_time()?;
    assert!(used < ABSENCE / 4, "the helper has run for {used:?}");
    seat.finish(context)
}
