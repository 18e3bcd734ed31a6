//! Large messages: all offered at once, then accepted last to first, except for one that is declined.

use std::{cell::Cell, rc::Rc};

use anyhow::{Result, bail};
use corewire::{ErrorKind, Offer, Retry, limits};

use super::{
    job::{Payload, TAG},
    round::Round,
    sample::{Sample, Shape},
};

const SHAPES: [Shape; 5] = [
    Shape { header: 0, payload: limits::SMALL + 1 },
    Shape { header: 8, payload: 100_000 },
    Shape { header: limits::HEADER, payload: 256 << 10 },
    Shape { header: 7, payload: (1 << 20) - 1 },
    Shape { header: 8, payload: (4 << 20) + 5 },
];

/// The index of the one that is declined.
const DECLINED: usize = 1;

/// Where a send's callback leaves its result.
type Outcome = Rc<Cell<Option<corewire::Result<()>>>>;

pub fn check(round: &Round<'_>) -> Result<()> {
    let numbers = || 0..SHAPES.len();
    let outcomes = numbers().map(|number| post(round, number)).collect::<Result<Vec<_>>>()?;
    let offers = numbers().map(|_| receive_offer(round)).collect::<Result<Vec<_>>>()?;

    for (number, (header, offer)) in offers.into_iter().enumerate().rev() {
        if number == DECLINED {
            round.job.context.decline(offer)?;
        } else {
            let mut payload = vec![0; offer.size()];
            round.job.context.accept_and_wait(offer, &mut payload)?;
            round.incoming(number, SHAPES[number]).verify(&header, &payload)?;
        }
    }
    for (number, outcome) in outcomes.iter().enumerate() {
        match round.job.wait_for(|| outcome.take())? {
            Ok(()) if number == DECLINED => bail!("a message that was declined is reported as received"),
            Err(error) if number == DECLINED && error.kind() == ErrorKind::Declined => {}
            result => result?,
        }
    }
    Ok(round.job.context.flush_sent()?)
}

fn post(round: &Round<'_>, number: usize) -> Result<Outcome> {
    let Sample { header, payload } = round.outgoing(number, SHAPES[number]);
    let (outcome, mut unsent) = (Outcome::default(), Some(payload));
    round.job.wait_for(|| {
        let report = outcome.clone();
        let posted = round
            .job
            .context
            .post(round.to, TAG, &header, unsent.take()?, move |_, _, result| report.set(Some(result)));
        posted.map_err(|Retry(payload)| unsent = Some(payload)).ok()
    })?;
    Ok(outcome)
}

fn receive_offer(round: &Round<'_>) -> Result<(Vec<u8>, Offer)> {
    let arrival = round.job.receive(round.from)?;
    match arrival.payload {
        Payload::Offer(offer) => Ok((arrival.header, offer)),
        Payload::Data(data) => bail!("a payload of {} bytes came in place of an offer", data.len()),
    }
}
