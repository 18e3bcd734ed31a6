//! Both suites on `datagram` over udp, and what it promises beyond them.

use corewire_conformance::{
    Subject,
    one_sided::{Memory, Native},
    run,
};

fn main() {
    let udp = Subject::new("datagram").set("TRANSPORTS", "self,datagram").set("INTERFACES", "lo");
    let mut all = Vec::new();
    for subject in [
        udp.clone().variant("eager"),
        udp.clone().variant("zero").set("EAGER_MAX", "0"),
        udp.clone().variant("off").set("EAGER_MAX", "-1"),
    ] {
        all.extend(subject.suite());
        all.extend(subject.memory(Memory::Registered, Native::Nothing).one_sided_suite());
    }
    run(all)
}
