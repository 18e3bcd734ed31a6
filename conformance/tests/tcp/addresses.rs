//! Which of a peer's addresses is used, between two hosts.

use std::{io::Write, net::TcpListener, thread};

use corewire::{Context, ErrorKind};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, noise},
};

use crate::{
    connecting::{OTHER, SHAPE, failure_to_send, introduce},
    descriptors, hosts,
};

/// Opens a context on `interfaces`, and returns the partner's address with it.
fn open_on(seat: &Seat<'_>, interfaces: &str) -> Outcome<(Context, Vec<u8>)> {
    let context: Context = seat.options()?.set("INTERFACES", interfaces)?.open()?;
    let note = |rank| format!("address-{}-{rank}", interfaces.replace('/', "_"));
    seat.publish(&note(seat.index), context.address())?;
    Ok((context, seat.fetch(&note(seat.partner().0))?))
}

/// Trades letters on `interfaces`, and checks that the connection's far end starts with `expected`.
fn check_path(seat: &Seat<'_>, interfaces: &str, expected: &str) -> Outcome {
    let (context, address) = open_on(seat, interfaces)?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    Letter::new(OTHER, 0, SHAPE).send(&context, context.connect(&address)?)?;
    inbox.wait(&context, 1)?;
    context.flush_sent()?;
    let path = context.describe(OTHER)?;
    assert!(path.contains(&format!("connected to {expected}")), "on {interfaces:?}: {path}");
    seat.meet(&format!("described-{}", interfaces.replace('/', "_")))?;
    Ok(context.close()?)
}

pub fn an_interface_is_chosen_by_name_or_by_subnet_of_either_family(seat: &Seat<'_>) -> Outcome {
    hosts::enter(seat)?;
    for (interfaces, expected) in [
        ("", "10."),
        ("eth1", "10.1."),
        ("eth2,eth1", "10.2."),
        ("10.2.0.0/16", "10.2."),
        ("fd00:1::/32", "[fd00:1::"),
        ("lo,fd00:2::/64,eth1", "[fd00:2::"),
    ] {
        check_path(seat, interfaces, expected)?;
    }
    let error = seat.options()?.set("INTERFACES", "eth3")?.open::<corewire::Single>().and_then(|context| {
        context.connect(&seat.fetch(&format!("address-eth1-{}", seat.partner().0)).expect("it was published"))
    });
    let error = error.unwrap_err().to_string();
    assert!(error.contains("eth1 10.1.0.") && error.contains("COREWIRE_INTERFACES leaves it out"), "{error}");
    Ok(())
}

/// The two bridges seem to be on one subnet, and are the first choice.
pub fn one_that_leads_nowhere_is_passed_over(seat: &Seat<'_>) -> Outcome {
    hosts::enter(seat)?;
    hosts::add_bridge(&format!("172.17.0.{}/16", seat.index + 1))?;
    check_path(seat, "bridge0,eth2", "10.2.")
}

/// Both hosts have the same address on a bridge, and on rank 0's some other service has rank 1's port.
pub fn one_that_leads_to_another_listener_is_named_in_the_error(seat: &Seat<'_>) -> Outcome {
    hosts::enter(seat)?;
    hosts::add_bridge("172.17.0.1/16")?;
    check_path(seat, "bridge0,eth2", "10.2.")?;
    if seat.index == 1 {
        let context: Context = seat.options()?.set("INTERFACES", "bridge0")?.open()?;
        seat.publish("port", descriptors::listener()?.to_string())?;
        seat.publish("address", context.address())?;
        return seat.meet("tried");
    }
    let endpoint = String::from_utf8(seat.fetch("port")?)?;
    let (service, context): (_, Context) = (TcpListener::bind(&endpoint)?, seat.options()?.open()?);
    let serving = thread::spawn(move || {
        let (mut caller, _) = service.accept()?;
        caller.write_all(&noise(0, 100)).map(|()| caller)
    });
    let error = failure_to_send(&context, context.connect(&seat.fetch("address")?)?, &[])?;
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains(&format!("{endpoint}: something else is there")), "{error}");
    serving.join().expect("the service does not panic")?;
    seat.meet("tried")
}

pub fn loopback_serves_only_its_own_namespace(seat: &Seat<'_>) -> Outcome {
    hosts::enter(seat)?;
    let (context, address) = open_on(seat, "lo")?;
    let error = context.connect(&address).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unreachable && error.to_string().contains("only at loopback"),
        "{error}"
    );
    let neighbour: Context = seat.options()?.set("INTERFACES", "::1")?.open()?;
    introduce(&context, &neighbour)?;
    assert!(context.describe(OTHER)?.contains("connected to [::1]:"));
    Ok(())
}
