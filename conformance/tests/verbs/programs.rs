//! Whole programs, most as jobs of four ranks. scripts/test-verbs builds them.

use std::{env, path::PathBuf, process::Command};

use corewire_conformance::{Job, Outcome, Seat, Subject, jobs};

use crate::{programs, system};

pub fn all(subject: &Subject) -> Vec<Job> {
    let subject = subject.clone().set("STATS", "1");
    let mut all = Vec::from(jobs![subject, 1;
        programs::corewire_check_passes,
        programs::the_stencil_equals_the_serial_result,
        programs::the_lock_loses_no_update,
        programs::mpi_exchanges_messages_of_mixed_sizes,
        programs::mpi_s_hooks_keep_the_cache_fresh,
    ]);
    if env::var_os("FULL_MATRIX").is_some() {
        all.extend(jobs![subject, 1; programs::mpi_puts_gets_and_atomics_give_the_right_results]);
    }
    all
}

/// Shows that the crash which `ofi` steps around on verbs is the provider's own.
pub fn defect() -> Job {
    let job = Job::new("defects::rxm_on_verbs_crashes_if_closed_with_a_message_waiting", 1, |_| {
        let mut defects = Command::new(built("verbs-tests/defects")?);
        defects.arg("rxm_on_verbs_crashes_if_closed_with_a_message_waiting");
        assert_eq!(defects.status()?.code(), Some(0));
        Ok(())
    });
    job.requires(system::is_1_17)
}

fn built(name: &str) -> Outcome<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).ok_or("a test is in PROFILE/deps")?.join(name))
}

/// Runs `program` under `corewire` with these words, checks that every rank used the subject, and gives the output.
fn launch(launcher: &[&str], ranks: u32, program: &str, arguments: &[&str]) -> Outcome<String> {
    let mut command = Command::new(built("corewire")?);
    command.args(launcher).args(["-n", &ranks.to_string()]).arg(built(program)?).args(arguments);
    for name in ["COREWIRE_RANK", "COREWIRE_SIZE", "COREWIRE_RENDEZVOUS"] {
        command.env_remove(name);
    }
    let output = command.output()?;
    let (printed, logged) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    assert!(output.status.success(), "{}:\n{printed}{logged}", output.status);
    let transport = env::var("COREWIRE_TRANSPORTS")?.replace("self,", "");
    assert!(
        (0..ranks).all(|rank| logged.contains(&format!("corewire: rank {rank} {transport} sent="))),
        "{logged}"
    );
    Ok(printed)
}

fn corewire_check_passes(_: &Seat<'_>) -> Outcome {
    assert_eq!(launch(&["run"], 4, "corewire", &["check"])?.matches("of 4: ok").count(), 4);
    Ok(())
}

fn the_stencil_equals_the_serial_result(_: &Seat<'_>) -> Outcome {
    assert_eq!(
        launch(&["run"], 4, "verbs-tests/stencil", &[])?,
        "after 500 steps, the result equals the serial one\n"
    );
    Ok(())
}

fn the_lock_loses_no_update(_: &Seat<'_>) -> Outcome {
    assert_eq!(launch(&["run"], 4, "verbs-tests/lock", &[])?, "200 turns each, and the total is 800\n");
    Ok(())
}

/// The programs check their own data.
fn mpirun(ranks: u32, program: &str) -> Outcome {
    let words = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
        "--mca",
        "mpi_yield_when_idle",
        "1",
    ];
    launch(&words, ranks, program, &[]).map(drop)
}

fn mpi_exchanges_messages_of_mixed_sizes(_: &Seat<'_>) -> Outcome {
    mpirun(4, "verbs-tests/all_to_all")
}

fn mpi_puts_gets_and_atomics_give_the_right_results(_: &Seat<'_>) -> Outcome {
    mpirun(4, "verbs-tests/one_sided")
}

/// It sends from one address, and maps other pages there again and again.
fn mpi_s_hooks_keep_the_cache_fresh(_: &Seat<'_>) -> Outcome {
    mpirun(2, "verbs-tests/remapped")
}
