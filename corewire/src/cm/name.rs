//! The text that a server listens at, and its clients connect to.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    str::FromStr,
};

use corewire_btl::{Error, Result, error};
use rustix::net::{SocketAddrAny, SocketAddrUnix};

/// What fits `sun_path`, with its terminator.
const LONGEST_PATH: usize = 107;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    Path(PathBuf),
    Ip(SocketAddr),
    /// It has to be looked up.
    Host(String, u16),
}

pub type Addresses = io::Result<Vec<SocketAddrAny>>;

impl Name {
    /// The socket addresses that it stands for, best first. For a host's name, this blocks.
    pub fn resolve(&self) -> Addresses {
        Ok(match self {
            Self::Path(path) => vec![SocketAddrUnix::new(path)?.into()],
            Self::Ip(address) => vec![(*address).into()],
            Self::Host(host, port) => (host.as_str(), *port).to_socket_addrs()?.map(Into::into).collect(),
        })
    }

    pub fn port(&self) -> Option<u16> {
        match self {
            Self::Path(_) => None,
            Self::Ip(address) => Some(address.port()),
            Self::Host(_, port) => Some(*port),
        }
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORMS: &str = "write HOST:PORT, [IPV6]:PORT, or a path with a slash, such as ./server.sock";
        let text = text.trim();
        let refuse = |why: &str| Err(error!(Invalid, "the name {text:?} {why}"));
        if text.contains("://") || text.contains(char::is_control) {
            return refuse(&format!("has a scheme or a control character: {FORMS}"));
        } else if text.contains('/') {
            return match text.len() {
                ..=LONGEST_PATH => Ok(Self::Path(text.into())),
                len => refuse(&format!("has {len} bytes, and a socket's path has at most {LONGEST_PATH}")),
            };
        } else if let Ok(address) = text.parse() {
            return Ok(Self::Ip(address));
        }
        let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
            return refuse(&format!("has no port: {FORMS}"));
        };
        let (host, Ok(port)) = (host.trim(), port.trim().parse()) else {
            return refuse("has a port that is not a number from 0 to 65535");
        };
        match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            None if host.is_empty() => refuse("has no host: for every interface, write 0.0.0.0 or [::]"),
            None if host.contains(':') => refuse("is ambiguous: put an IPv6 address in brackets"),
            inner => match inner.unwrap_or(host).parse::<IpAddr>() {
                Ok(ip) => Ok(Self::Ip((ip, port).into())),
                Err(_) => Ok(Self::Host(inner.unwrap_or(host).to_owned(), port)),
            },
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Ip(address) => address.fmt(f),
            Self::Host(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Host(host, port) => write!(f, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_people_type_them() {
        for (typed, clean) in [
            (" 10.0.0.1 : 80\n", "10.0.0.1:80"),
            ("[::1]:0", "[::1]:0"),
            ("[FD00::A] :9", "[fd00::a]:9"),
            ("[fe80::1%eth0]:9", "[fe80::1%eth0]:9"),
            ("node7:4000", "node7:4000"),
            ("run/a:b", "run/a:b"),
        ] {
            assert_eq!(typed.parse::<Name>().unwrap().to_string(), clean);
        }
    }

    #[test]
    fn a_bad_name_is_refused_with_its_cause() {
        let long = "/".repeat(LONGEST_PATH + 1);
        for (text, cause) in [
            ("", "no port"),
            ("server.sock", "a slash"),
            ("[::1]", "no port"),
            (":80", "no host"),
            ("::1:80", "brackets"),
            ("host:65536", "0 to 65535"),
            ("host:", "0 to 65535"),
            ("tcp://host:80", "scheme"),
            (&long, "at most 107"),
        ] {
            let refusal = text.parse::<Name>().unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
