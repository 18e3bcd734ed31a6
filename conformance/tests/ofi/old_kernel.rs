//! Forks on a kernel that makes pinned pages copy-on-write. The tests of `verbs` and the strict layer share this.

use std::mem::offset_of;

use corewire::{Context, RegionFlags};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, Receipts, noise},
    one_sided::{Regions, check_bytes},
};

const LEN: usize = 300_000;

/// Has `uname` say 2.6, and refuses the socket on which libibverbs would hear that the kernel copies on fork.
fn pretend() -> Outcome {
    const UNAME26: libc::c_ulong = 0x2_0000;
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let (load, equals) =
        (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K);
    let mut steps = [
        step(load, offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(equals, libc::SYS_socket as u32, 3),
        step(load, offset_of!(libc::seccomp_data, args) as u32 + 16, 0),
        step(equals, libc::NETLINK_RDMA as u32, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPROTONOSUPPORT as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the program is valid, and the personality changes only what `uname` says.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program), 0);
        assert_ne!(libc::personality(UNAME26), -1);
    }
    Ok(())
}

/// Moves data in each way that could pin the user's memory, and returns how often it was pinned.
fn exchange(seat: &Seat<'_>, context: &Context) -> Outcome<u64> {
    let regions = Regions::share(context, context.register(vec![0; LEN], RegionFlags::ALL_RIGHTS)?)?;
    let (own, mut found) = (noise(seat.index.into(), LEN), vec![0; LEN]);
    context.put_and_wait(&own, regions.at(0))?;
    context.sync()?;
    check_bytes(&regions.own, 0, &noise(seat.partner().0.into(), LEN));
    context.get_and_wait(&mut found, regions.at(0))?;
    assert!(found == own);
    let (inbox, sent) = (Inbox::open(context, |_| (0, LEN))?, Receipts::default());
    Letter::new(context.rank(), 0, (0, LEN)).post(context, seat.partner(), &sent)?;
    inbox.wait(context, 1)?;
    sent.expect_success(context, 1)?;
    Ok(seat.counter(context, "registrations")?)
}

pub fn none_of_the_user_s_memory_is_pinned(seat: &Seat<'_>) -> Outcome {
    pretend()?;
    let context = seat.join()?;
    assert_eq!(exchange(seat, &context)?, 0);
    seat.finish(context)
}

/// It runs with `RDMAV_FORK_SAFE` set.
pub fn it_is_pinned_if_the_host_has_chosen_to_withhold_it_from_children(seat: &Seat<'_>) -> Outcome {
    pretend()?;
    let context = seat.join()?;
    assert!(exchange(seat, &context)? > 0);
    seat.finish(context)
}
