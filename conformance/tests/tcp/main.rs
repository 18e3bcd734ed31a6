//! Both suites on `tcp`, and what it promises beyond them.

use corewire_conformance::{
    LargeData, Subject,
    one_sided::{Memory, Native},
    run,
};

fn main() {
    let tcp = Subject::new("tcp").network().set("INTERFACES", "lo").large_data(LargeData::Fetch);
    let mut all = Vec::new();
    for subject in [tcp.clone(), tcp.clone().eager(0), tcp.clone().eager(-1)] {
        all.extend(subject.suite());
        all.extend(subject.memory(Memory::Registered, Native::Nothing).one_sided_suite());
    }
    run(all)
}
