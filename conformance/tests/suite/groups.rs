//! Collectives on groups of every small size, however their members are spread over hosts, and while members die.

use std::{fs::File, os::fd::AsFd, thread, time::Duration};

use corewire::{Collective, Context, ErrorKind, Group, Parts, Peer, ReduceOp, bf16};
use corewire_conformance::{Job, Outcome, Seat, Subject, dice::Dice, groups::Trial, jobs, letters::scatter};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::groups;

pub fn all(with_sockets: &Subject) -> Vec<Job> {
    let (shm, tcp) = (Subject::new("shm"), Subject::new("tcp").network());
    let (mixed, hosts) =
        (Subject::new("mixed"), with_sockets.clone().variant("hosts").set("TRANSPORTS", "self,shm"));
    let mut all = Vec::new();
    for ranks in 1..=9 {
        let name = format!("groups::{ranks}_ranks_agree_with_the_model");
        all.extend([&shm, &tcp].map(|subject| subject.job(&name, ranks, |seat| agree(seat, seat.join()?))));
        all.push(mixed.job(&name, ranks, |seat| agree(seat, join_mixed(seat)?)));
        all.extend((ranks > 2).then(|| hosts.job(&name, ranks, agree_across_hosts).requires(may_make_hosts)));
    }
    for seed in 0..12 {
        let (name, ranks) = (
            format!("groups::survivors_of_chaos_{seed}_get_the_right_result_or_an_error"),
            2 + seed as u32 % 6,
        );
        all.extend(
            [&shm, &tcp]
                .map(|subject| subject.job(&name, ranks, move |seat| survive(seat, seat.join()?, seed))),
        );
        all.push(mixed.job(&name, ranks, move |seat| survive(seat, join_mixed(seat)?, seed)));
    }
    all.extend(jobs![mixed, 7; groups::every_member_and_every_run_gets_the_same_bits]);
    all.extend(jobs![shm, 2; groups::many_made_and_freed_leave_memory_flat]);
    all
}

/// Every third rank has no shm.
fn join_mixed(seat: &Seat<'_>) -> Outcome<Context> {
    Ok(seat
        .options()?
        .set("TRANSPORTS", if seat.index % 3 == 1 { "self,tcp" } else { "self,shm,tcp" })?
        .join()?)
}

fn agree(seat: &Seat<'_>, context: Context) -> Outcome {
    (0..3).try_for_each(|seed| {
        Trial::new(&context, &context.job(), seed)?.pass(40 / (seat.size as usize + 2))
    })?;
    context.barrier()?;
    Ok(context.close()?)
}

fn enter_new_host() -> rustix::io::Result<()> {
    // SAFETY: this flag leaves the table of descriptors as it is.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }
}

fn may_make_hosts() -> bool {
    thread::spawn(enter_new_host).join().is_ok_and(|entered| entered.is_ok())
}

/// The ranks take turns at up to three hosts, which are network namespaces, and are no job.
fn agree_across_hosts(seat: &Seat<'_>) -> Outcome {
    let hosts = (seat.size / 2).clamp(2, 3);
    if seat.index < hosts {
        enter_new_host()?;
        seat.publish_count(&format!("host-{}", seat.index), std::process::id() as usize)?;
    } else {
        let host = File::open(format!(
            "/proc/{}/ns/net",
            seat.fetch_count(&format!("host-{}", seat.index % hosts))?
        ))?;
        move_into_link_name_space(host.as_fd(), Some(LinkNameSpaceType::Network))?;
    }
    let context: Context = seat.options()?.open()?;
    seat.publish(&format!("address-{}", seat.index), context.address())?;
    let connect = |rank| -> Outcome<Peer> {
        let peer = context.connect(&seat.fetch(&format!("address-{rank}"))?)?;
        assert_eq!(context.describe(peer)?.starts_with("sockets"), rank % hosts != seat.index % hosts);
        Ok(peer)
    };
    let ranks = (0..seat.size).map(connect).collect::<Outcome<Vec<_>>>()?;
    (3..6).try_for_each(|seed| Trial::new(&context, &ranks, seed)?.pass(40 / (seat.size as usize + 2)))?;
    context.collect_and_wait::<u8>(context.group(&ranks, 0)?, Collective::Barrier, None, &mut [])?;
    Ok(context.close()?)
}

/// One rank is killed at any moment from the making of the groups on, or closes between two rounds.
fn survive(seat: &Seat<'_>, context: Context, seed: u64) -> Outcome {
    let mut dice = Dice::new(&[seed]);
    let (victim, delay, closes) =
        (dice.below(seat.size as usize), dice.time(Duration::from_millis(100)), seed % 4 == 3);
    context.on_peer(|_, _, _| {})?;
    seat.meet("joined")?;
    if seat.index as usize == victim && !closes {
        let rank = corewire_conformance::Rank::clone(seat);
        thread::spawn(move || {
            thread::sleep(delay);
            rank.kill(rank.index).expect("a process may kill itself");
        });
    }
    let mut trial = Trial::new(&context, &context.job(), seed)?;
    // A group that the victim is not in needs each of its members for as many rounds.
    for round in 0..12 {
        if seat.index as usize == victim && closes && round == seed / 4 {
            return Ok(context.close()?);
        }
        for (ranks, kind) in trial.round()? {
            assert!(
                ranks.contains(&victim) && matches!(kind, ErrorKind::PeerDied | ErrorKind::PeerClosed),
                "{kind:?}"
            );
        }
    }
    if seat.index as usize == victim {
        loop {
            context.wait(None)?;
        }
    }
    context.wait_until(|| context.check_peer(Peer(victim as u32)).is_err())?;
    assert!(closes || trial.round()?.iter().any(|(ranks, _)| ranks.len() == seat.size as usize));
    assert!(context.barrier().is_err());
    Ok(context.close()?)
}

/// The sums round, and there are zeroes of both signs and NaNs of many kinds.
fn every_member_and_every_run_gets_the_same_bits(seat: &Seat<'_>) -> Outcome {
    let context = join_mixed(seat)?;
    for count in [1, 37, 1000, 100_003] {
        let float = |at: usize| match scatter((at as u64) << 8 | u64::from(seat.index)) {
            noise if at % 5 == 1 && noise % 3 == 0 => f32::from_bits(0x7fc0_0000 | noise as u32),
            noise if at % 5 == 2 => f32::from_bits(noise as u32 & 1 << 31),
            noise => (noise as i32 as f32) / 1e5,
        };
        let input = Vec::from_iter((0..count).map(float));
        let narrow = Vec::from_iter(input.iter().map(|&float| bf16::from_f32(float)));
        for operation in [ReduceOp::Sum, ReduceOp::Min, ReduceOp::Max] {
            let run = |late: u32| -> Outcome<Vec<u32>> {
                thread::sleep(Duration::from_millis((seat.index == late).into()));
                let (mut wide, mut narrow) = (input.clone(), narrow.clone());
                context.collect_and_wait(
                    Group::JOB,
                    Collective::Allreduce(operation.into()),
                    None,
                    &mut wide,
                )?;
                context.collect_and_wait(
                    Group::JOB,
                    Collective::Allreduce(operation.into()),
                    None,
                    &mut narrow,
                )?;
                Ok(wide
                    .iter()
                    .map(|float| float.to_bits())
                    .chain(narrow.iter().map(|float| float.to_bits().into()))
                    .collect())
            };
            let (bits, mut all) = (run(0)?, vec![0; 2 * count * seat.size as usize]);
            context.collect_and_wait(
                Group::JOB,
                Collective::Allgather(Parts::Equal),
                Some(&run(5)?),
                &mut all,
            )?;
            assert!(all.chunks(bits.len()).all(|other| other == bits), "{operation:?} of {count} differs");
        }
    }
    Ok(context.close()?)
}

fn many_made_and_freed_leave_memory_flat(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let churn = |ids: std::ops::Range<u64>| -> Outcome<u64> {
        for id in ids {
            let group = context.group(&context.job(), id / 3)?;
            if id % 4 == 3 {
                context.collect_and_wait(
                    group,
                    Collective::Allreduce(ReduceOp::Sum.into()),
                    None,
                    &mut [id],
                )?;
            }
            context.free_group(group)?;
        }
        context.barrier()?;
        Ok(seat.status("RssAnon")? + seat.status("RssShmem")?)
    };
    let (warm, last) = (churn(0..10_000)?, churn(10_000..110_000)?);
    assert!(last < warm + 256, "memory has grown from {warm} to {last} KiB");
    assert_eq!(context.counter("collective.groups")?, 1);
    Ok(context.close()?)
}
