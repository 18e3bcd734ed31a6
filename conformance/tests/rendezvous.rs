//! Starting a job from a rendezvous directory, and the ways in which that goes wrong.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use corewire::{Context, Error, ErrorKind, Options};
use corewire_conformance::{Job, Outcome, Rank, run};

macro_rules! job {
    ($case:ident, $ranks:expr) => {
        Job::new(stringify!($case), $ranks, $case)
    };
}

fn main() {
    run([
        job!(a_missing_rank_is_named_when_the_time_is_up, 1),
        job!(a_second_process_with_the_same_rank_is_refused, 3),
        job!(a_killed_job_s_file_is_replaced_by_the_next_job, 3),
        job!(a_stale_file_that_nobody_replaces_is_named, 2),
        job!(a_killed_job_s_network_address_is_not_believed, 3),
        job!(ranks_that_disagree_on_the_size_say_so, 2),
        job!(a_corrupt_file_is_named, 1),
        job!(only_the_user_can_read_the_files_and_none_outlasts_the_join, 2),
    ])
}

/// Options for `rank` in a job of two, whatever this process's place in the test.
fn one_of_two(rank: u32) -> corewire::Result<Options> {
    Options::new()?.set("SIZE", "2")?.set("RANK", &rank.to_string())
}

fn join_and_leave(rank: u32) -> Outcome {
    let context: Context = one_of_two(rank)?.join()?;
    context.barrier()?;
    Ok(context.close()?)
}

fn refusal(options: Options) -> Outcome<Error> {
    let joined: Result<Context, _> = options.set("JOIN_TIMEOUT", "100 ms")?.join();
    Ok(joined.expect_err("the join has succeeded"))
}

fn check(error: &Error, kind: ErrorKind, words: &[&str]) {
    assert!(error.kind() == kind && words.iter().all(|word| error.to_string().contains(word)), "{error:?}");
}

fn file_of(rank: &Rank, other: u32) -> PathBuf {
    rank.rendezvous().join(format!("join-1.rank-{other}"))
}

fn await_file(file: &Path) {
    while !file.exists() {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Kills process 1 in the middle of its join as rank 1.
fn leave_stale_file(rank: &Rank) -> Outcome {
    await_file(&file_of(rank, 1));
    rank.kill(1)?;
    rank.await_state(1, 'Z')
}

fn a_missing_rank_is_named_when_the_time_is_up(rank: &Rank) -> Outcome {
    check(&refusal(one_of_two(0)?)?, ErrorKind::TimedOut, &["rank 1", "COREWIRE_JOIN_TIMEOUT"]);
    assert_eq!(fs::read_dir(rank.rendezvous())?.count(), 0);
    Ok(())
}

fn a_second_process_with_the_same_rank_is_refused(rank: &Rank) -> Outcome {
    match rank.index {
        0 => join_and_leave(0),
        1 => rank.fetch("refused").and_then(|_| join_and_leave(1)),
        _ => {
            await_file(&file_of(rank, 0));
            check(&refusal(one_of_two(0)?)?, ErrorKind::Parameter, &["another live process is rank 0"]);
            rank.publish("refused", [])
        }
    }
}

fn a_killed_job_s_file_is_replaced_by_the_next_job(rank: &Rank) -> Outcome {
    match rank.index {
        0 => leave_stale_file(rank).and_then(|()| join_and_leave(0)),
        1 => join_and_leave(1),
        _ => {
            // Rank 0 has then begun to read the stale file.
            await_file(&file_of(rank, 0));
            thread::sleep(Duration::from_millis(20));
            join_and_leave(1)
        }
    }
}

fn a_stale_file_that_nobody_replaces_is_named(rank: &Rank) -> Outcome {
    if rank.index == 1 {
        return join_and_leave(1);
    }
    leave_stale_file(rank)?;
    check(&refusal(one_of_two(0)?)?, ErrorKind::Unreachable, &[&file_of(rank, 1).to_string_lossy()]);
    Ok(())
}

/// Process 1 dies as rank 1 with its network open. Rank 0 must neither take that address nor open its own network.
fn a_killed_job_s_network_address_is_not_believed(rank: &Rank) -> Outcome {
    match rank.index {
        0 => leave_stale_file(rank)?,
        1 => return Ok(one_of_two(1)?.set("NETWORK", "on")?.join().map(|_: Context| ())?),
        _ => {
            await_file(&file_of(rank, 0));
            thread::sleep(Duration::from_millis(20));
        }
    }
    let context: Context = one_of_two(rank.index.min(1))?.join()?;
    assert!(!has_network(&context));
    Ok(context.barrier()?)
}

fn has_network(context: &Context) -> bool {
    context.address().windows(4).any(|name| name == b"\x03tcp")
}

fn ranks_that_disagree_on_the_size_say_so(rank: &Rank) -> Outcome {
    if rank.index == 1 {
        // It waits for a third rank until it is killed.
        return Ok(one_of_two(1)?.set("SIZE", "3")?.join().map(|_: Context| ())?);
    }
    await_file(&file_of(rank, 1));
    check(&refusal(one_of_two(0)?)?, ErrorKind::Unreachable, &["a job of 3 ranks, and this one has 2"]);
    rank.kill(1)
}

fn a_corrupt_file_is_named(rank: &Rank) -> Outcome {
    fs::create_dir(rank.rendezvous())?;
    fs::write(file_of(rank, 1), "no address at all")?;
    check(&refusal(one_of_two(0)?)?, ErrorKind::Address, &[&file_of(rank, 1).to_string_lossy()]);
    Ok(())
}

fn only_the_user_can_read_the_files_and_none_outlasts_the_join(rank: &Rank) -> Outcome {
    rustix::process::umask(rustix::fs::Mode::empty());
    if rank.index == 1 {
        let mode = |path| fs::metadata(path).map(|metadata| metadata.permissions().mode() & 0o777);
        await_file(&file_of(rank, 0));
        assert_eq!((mode(rank.rendezvous())?, mode(file_of(rank, 0))?), (0o700, 0o600));
    }
    join_and_leave(rank.index)?;
    assert_eq!(fs::read_dir(rank.rendezvous())?.count(), 0);
    Ok(())
}
