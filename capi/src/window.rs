//! The collective calls that name their members themselves: allgatherv, windows and channels.

use std::ffi::{c_char, c_void};

use corewire::{Channel, ChannelShape, Peer, Result, Status, Window, btl::error};

use crate::{
    Context, arguments, call, cw_context, cw_peer, cw_region, cw_status, describe_region, region_flags,
    structs,
};

/// A region on each member of a group, with every key known to all, and one atomicity domain.
pub struct cw_window(Window);

/// One member's end of a bounded queue from one or more producers to one consumer. One thread at a time may use it.
pub struct cw_channel(Channel);

/// # Safety
///
/// The header's contract.
pub(crate) unsafe fn members(
    context: &Context,
    group: *const cw_peer,
    count: usize,
    name: &str,
) -> Result<Vec<Peer>> {
    if group.is_null() && (count == 0 || count == context.size() as usize) {
        return Ok(context.job());
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { arguments::array(group, count, name) }?.iter().copied().map(Peer).collect())
}

/// Checks the arguments of a collective call. If they are wrong, the other members fail too.
fn checked<T>(context: &Context, group: &[Peer], check: impl FnOnce() -> Result<T>) -> Result<T> {
    check().map_err(|reason| context.withdraw(group, reason))
}

/// Gathers each member's `part` into `all`, end to end in the group's order. `lengths` has the length of each,
/// which may be 0. No memory need be registered, and `part` may lie within `all`.
///
/// This call is collective, and makes progress until it has ended. Every member of a group makes such a call
/// with the same `count` members in the same order, itself among them. A null `group`, with a `count` of 0 or
/// the job's size, is the whole job. Any two ranks make the calls that they share in the same order, one at a
/// time. A member whose group is valid takes part even if its other arguments are not, and every member then fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_allgatherv(
    context: *mut cw_context,
    group: *const cw_peer,
    count: usize,
    part: *const c_void,
    part_length: usize,
    lengths: *const usize,
    all: *mut c_void,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let group = members(context, group, count, "group")?;
            let (part, lengths, all) = checked(context, &group, || {
                let lengths = arguments::array(lengths, group.len(), "lengths")?;
                let total = lengths.iter().fold(0, |total, &len| len.saturating_add(total));
                Ok((
                    arguments::range(part, part_length, "part")?,
                    lengths,
                    arguments::range(all, total, "all")?,
                ))
            })?;
            context.allgatherv_raw(&group, part, lengths, all)
        })
    }
}

/// Collective, as `cw_allgatherv` is: makes a window, in which this member's region is as from `cw_allocate`.
/// Members may give different lengths. If one fails, they all do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_window_allocate(
    context: *mut cw_context,
    group: *const cw_peer,
    count: usize,
    length: usize,
    flags: u32,
    window: *mut *mut cw_window,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let group = members(context, group, count, "group")?;
            let (out, flags) = checked(context, &group, || {
                Ok((arguments::output(window, "window")?, region_flags(flags)?))
            })?;
            out.write(Box::into_raw(Box::new(cw_window(context.allocate_window(&group, length, flags)?))));
            Ok(())
        })
    }
}

/// As `cw_window_allocate`, but this member's region is as from `cw_register`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_window_register(
    context: *mut cw_context,
    group: *const cw_peer,
    count: usize,
    memory: *mut c_void,
    length: usize,
    flags: u32,
    window: *mut *mut cw_window,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let group = members(context, group, count, "group")?;
            let (out, memory, flags) = checked(context, &group, || {
                Ok((
                    arguments::output(window, "window")?,
                    arguments::region(memory, length)?,
                    region_flags(flags)?,
                ))
            })?;
            let window = context.register_window_raw(&group, memory, flags)?;
            out.write(Box::into_raw(Box::new(cw_window(window))));
            Ok(())
        })
    }
}

/// This member's region in a window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_window_region(
    context: *mut cw_context,
    window: *const cw_window,
    region: *mut cw_region,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |_| {
            describe_region(
                arguments::borrow(window, "window")?.0.region(),
                structs::output(region, "region")?,
            );
            Ok(())
        })
    }
}

/// The key, and the address of the region, of the member at this index of the group. The window owns the key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_window_member(
    context: *mut cw_context,
    window: *const cw_window,
    member: usize,
    key: *mut *const c_void,
    base: *mut u64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |_| {
            let (window, key, base) = (
                &arguments::borrow(window, "window")?.0,
                arguments::output(key, "key")?,
                arguments::output(base, "base")?,
            );
            if member >= window.group().len() {
                return Err(error!(
                    Invalid,
                    "there is no member {member} in a window of {}",
                    window.group().len()
                ));
            }
            key.write(window.at(member, 0).key.as_bytes().as_ptr().cast());
            base.write(window.at(member, 0).address);
            Ok(())
        })
    }
}

/// For people: "primary" and the transport that carries the window's atomics, or "alternates" and those over
/// which each member serves its own; and why. The text is cut to fit `capacity`, and always terminated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_window_describe(
    context: *mut cw_context,
    window: *const cw_window,
    buffer: *mut c_char,
    capacity: usize,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |_| {
            arguments::copy_text(&arguments::borrow(window, "window")?.0.to_string(), buffer, capacity)
        })
    }
}

/// Collective: completes every member's operations to the others, and deregisters this member's region. Free
/// each window before its context. It is gone whatever the status, unless it is another context's, or the call
/// comes from a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_window_free(context: *mut cw_context, window: *mut cw_window) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            context.check_may_free(&arguments::borrow(window, "window")?.0)?;
            context.free_window(Box::from_raw(window).0)
        })
    }
}

/// Collective over the consumer and the `count` producers, which may include it: makes a channel in which each
/// producer may have `capacity` items of up to `item_size` bytes. Null `producers`, with a `count` of 0, are the whole job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_channel_create(
    context: *mut cw_context,
    consumer: cw_peer,
    producers: *const cw_peer,
    count: usize,
    capacity: usize,
    item_size: usize,
    channel: *mut *mut cw_channel,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let producers = members(context, producers, count, "producers")?;
            let group = Channel::group(Peer(consumer), &producers)?;
            let out = checked(context, &group, || arguments::output(channel, "channel"))?;
            let channel =
                context.channel(Peer(consumer), &producers, ChannelShape { capacity, item_size })?;
            out.write(Box::into_raw(Box::new(cw_channel(channel))));
            Ok(())
        })
    }
}

/// Copies an item into the channel, or answers `CW_RETRY` if this producer's share is full. It neither blocks
/// nor makes progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_channel_push(
    context: *mut cw_context,
    channel: *mut cw_channel,
    item: *const c_void,
    length: usize,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let pushed = arguments::pointer(channel, "channel")?
                .as_mut()
                .0
                .push(context, arguments::bytes(item, length, "item")?)?;
            Ok(if pushed { Status::Done } else { Status::Retry })
        })
    }
}

/// Copies the next item to `buffer`, whose `capacity` holds the longest, or answers `CW_RETRY` if there is none.
/// It takes producers in turn, and each one's items in order. It neither blocks nor makes progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_channel_pop(
    context: *mut cw_context,
    channel: *mut cw_channel,
    buffer: *mut c_void,
    capacity: usize,
    producer: *mut cw_peer,
    length: *mut usize,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (producer, length) =
                (arguments::output(producer, "producer")?, arguments::output(length, "length")?);
            let buffer = arguments::range(buffer, capacity, "buffer")?.as_mut();
            let Some((peer, len)) =
                arguments::pointer(channel, "channel")?.as_mut().0.pop(context, buffer)?
            else {
                return Ok(Status::Retry);
            };
            producer.write(peer.0);
            length.write(len);
            Ok(Status::Done)
        })
    }
}

/// Collective: frees a channel and whatever is still in it, as `cw_window_free` frees a window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_channel_free(context: *mut cw_context, channel: *mut cw_channel) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            context.check_may_free(arguments::borrow(channel, "channel")?.0.window())?;
            context.free_channel(Box::from_raw(channel).0)
        })
    }
}
