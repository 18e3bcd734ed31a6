//! The parameters of `verbs`, and the codes that InfiniBand has for its times.

use std::time::Duration;

use corewire_btl::params::{Config, Kind, Param};
use corewire_ibverbs_sys::ibv_qp_attr;
use corewire_wire::params::SILENCE;

pub const DEVICE: Param = Param {
    name: "COREWIRE_VERBS_DEVICE",
    kind: Kind::Text,
    default: "",
    help: "The device to use, as `mlx5_0`, or its port, as `mlx5_0:1`. By default, the fastest active port.",
};

pub const GID: Param = Param {
    name: "COREWIRE_VERBS_GID",
    kind: Kind::SignedCount { max: 255 },
    default: "-1",
    help: "The index of the port's GID to use. At -1, RoCE v2 with IPv4 is preferred.",
};

pub const SERVICE_LEVEL: Param = Param {
    name: "COREWIRE_VERBS_SERVICE_LEVEL",
    kind: Kind::Count { min: 0, max: 15 },
    default: "0",
    help: "The service level of every packet.",
};

pub const TRAFFIC_CLASS: Param = Param {
    name: "COREWIRE_VERBS_TRAFFIC_CLASS",
    kind: Kind::Count { min: 0, max: 255 },
    default: "0",
    help: "The traffic class of every RoCE packet, which picks the switches' lossless queue.",
};

pub const RECEIVES: Param = Param {
    name: "COREWIRE_VERBS_RECEIVES",
    kind: Kind::Count { min: 8, max: 8192 },
    default: "128",
    help: "The receive buffers that all peers share. There are fewer under a small locked-memory limit.",
};

pub const TIMEOUT: Param = Param {
    name: "COREWIRE_VERBS_TIMEOUT",
    kind: Kind::Time { min: Duration::ZERO, max: Duration::from_secs(3600) },
    default: "0 s",
    help: "How long the NIC waits for an acknowledgement before it sends again, rounded down to 4.096 us times a \
           power of two. At 0, the longest that lets it give up within COREWIRE_SILENCE.",
};

/// Soft-RoCE takes 7, which the standard allows, to mean for ever. It would never find a dead peer.
pub const RETRIES: Param = Param {
    name: "COREWIRE_VERBS_RETRIES",
    kind: Kind::Count { min: 0, max: 6 },
    default: "6",
    help: "How often the NIC sends again, unacknowledged, before the peer counts as dead.",
};

pub const RNR_DELAY: Param = Param {
    name: "COREWIRE_VERBS_RNR_DELAY",
    kind: Kind::Time { min: Duration::from_micros(10), max: Duration::from_millis(500) },
    default: "640 us",
    help: "How long a peer's NIC waits to send again when this side has no receive buffer free.",
};

pub const RNR_RETRIES: Param = Param {
    name: "COREWIRE_VERBS_RNR_RETRIES",
    kind: Kind::Count { min: 0, max: 7 },
    default: "7",
    help: "How often the NIC sends again to a peer with no receive buffer free, before it fails. 7 is for ever.",
};

/// The parameters of `verbs`.
pub const PARAMS: &[Param] =
    &[DEVICE, GID, SERVICE_LEVEL, TRAFFIC_CLASS, RECEIVES, TIMEOUT, RETRIES, RNR_DELAY, RNR_RETRIES];

/// The attributes that say how long a queue pair keeps trying.
pub fn retrying(config: &Config) -> ibv_qp_attr {
    let retry_cnt = config.number(&RETRIES) as u8;
    // The other quarter is the two sweeps that it may take until an idle peer is probed.
    let share = config.time(&SILENCE) * 3 / 4 / (u32::from(retry_cnt) + 1);
    let timeout = Some(config.time(&TIMEOUT)).filter(|time| !time.is_zero()).unwrap_or(share);
    ibv_qp_attr {
        // The code has five bits, and 0 would mean for ever.
        timeout: (timeout.as_nanos() / 4096).max(2).ilog2().min(31) as u8,
        retry_cnt,
        min_rnr_timer: rnr_code(config.time(&RNR_DELAY)),
        rnr_retry: config.number(&RNR_RETRIES) as u8,
        ..Default::default()
    }
}

/// The code of the longest delay within `delay`. From 2 on, they stand for 20, 30, 40, 60, 80, 120... us.
fn rnr_code(delay: Duration) -> u8 {
    let micros = |code: u8| (20 + 10 * u128::from(code % 2)) << (code / 2 - 1);
    (2..32).rev().find(|&code| micros(code) <= delay.as_micros()).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time_to_give_up(settings: &[(&str, &str)]) -> Duration {
        let mut config = Config::new(PARAMS.iter().copied().chain([SILENCE])).unwrap();
        settings.iter().for_each(|(name, text)| config.set(name, text).unwrap());
        let ibv_qp_attr { timeout, retry_cnt, .. } = retrying(&config);
        Duration::from_nanos(4096 << timeout) * (u32::from(retry_cnt) + 1)
    }

    #[test]
    fn by_default_the_nic_tries_for_over_a_minute_and_gives_up_within_the_silence() {
        assert!((60..90).contains(&time_to_give_up(&[]).as_secs()));
        assert!((375..=750).contains(&time_to_give_up(&[("SILENCE", "1 s")]).as_millis()));
    }

    #[test]
    fn a_time_out_that_is_set_is_rounded_down_but_never_to_for_ever() {
        assert_eq!(time_to_give_up(&[("VERBS_TIMEOUT", "100 ms"), ("VERBS_RETRIES", "0")]).as_millis(), 67);
        assert_eq!(time_to_give_up(&[("VERBS_TIMEOUT", "1 ns"), ("VERBS_RETRIES", "0")]).as_nanos(), 8192);
        assert_eq!(time_to_give_up(&[("SILENCE", "24 h"), ("VERBS_RETRIES", "0")]).as_nanos(), 4096 << 31);
    }

    #[test]
    fn a_delay_gets_the_code_that_the_standard_gives_it() {
        let code = |micros| rnr_code(Duration::from_micros(micros));
        assert_eq!([10, 20, 39, 640, 1280, 491_520].map(code), [1, 2, 3, 12, 14, 31]);
    }
}
