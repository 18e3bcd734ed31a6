//! What a connection owes its peer until it stands. No I/O.
//!
//! A caller repeats its call until the connection stands. Each call is answered, once the queue pairs are paired.
//! An answer shows that the other end is ready, so the caller stands, and says so in an empty reliable message.
//! That makes the other stand too. Calls that cross are each answered, so there is no tie to break.

use std::time::{Duration, Instant};

use corewire_wire::Secret;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Meeting {
    /// The peer's, if this side calls.
    pub secret: Option<Secret>,
    pub is_paired: bool,
    pub owes_call: bool,
    pub owes_answer: bool,
    due: Instant,
    pause: Duration,
    /// The pauses that have passed. Time in which this side did not poll is not the peer's silence.
    waited: Duration,
}

impl Meeting {
    pub fn new(secret: Option<Secret>, now: Instant) -> Self {
        Self {
            secret,
            is_paired: false,
            owes_call: secret.is_some(),
            owes_answer: false,
            due: now + FIRST_PAUSE,
            pause: FIRST_PAUSE,
            waited: Duration::ZERO,
        }
    }

    /// When it next needs [`advance`](Self::advance).
    pub fn due(&self) -> Instant {
        self.due
    }

    /// Notes a call as owed if it is time for another. Returns how long the peer has been waited for.
    pub fn advance(&mut self, now: Instant) -> Duration {
        if now >= self.due {
            self.waited += self.pause;
            self.pause = (2 * self.pause).min(LONGEST_PAUSE);
            (self.due, self.owes_call) = (now + self.pause, self.secret.is_some());
        }
        self.waited
    }
}

#[cfg(test)]
mod tests {
    use std::mem::take;

    use super::*;

    fn calls_in_two_seconds(secret: Option<Secret>) -> Vec<u64> {
        let start = Instant::now();
        let mut meeting = Meeting::new(secret, start);
        let calls = |&millis: &u64| {
            meeting.advance(start + Duration::from_millis(millis));
            take(&mut meeting.owes_call)
        };
        (0..2000).filter(calls).collect()
    }

    #[test]
    fn only_a_caller_calls_and_it_backs_off() {
        assert_eq!(calls_in_two_seconds(Secret::draw().ok()), [0, 10, 30, 70, 150, 310, 630, 1130, 1630]);
        assert_eq!(calls_in_two_seconds(None), []);
    }

    #[test]
    fn an_hour_without_a_poll_does_not_count_against_the_peer() {
        let start = Instant::now();
        assert_eq!(Meeting::new(None, start).advance(start + Duration::from_secs(3600)), FIRST_PAUSE);
    }
}
