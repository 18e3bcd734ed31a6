//! The committed bindings against the libibverbs that is installed.

use std::{fmt::Write, fs, mem::offset_of, process::Command};

use corewire_ibverbs_sys::*;

#[test]
fn the_structs_are_laid_out_as_the_header_says() {
    let mut source = String::from("#include <stddef.h>\n#include <infiniband/verbs.h>\n");
    macro_rules! check {
        ($($name:ident.$field:ident),+) => {$(
            let (name, field) = (stringify!($name), stringify!($field));
            let (size, offset) = (size_of::<$name>(), offset_of!($name, $field));
            // A struct that has grown at its end still has the fields where they were.
            let claim = format!("sizeof(struct {name}) >= {size} && offsetof(struct {name}, {field}) == {offset}");
            writeln!(source, "_Static_assert({claim}, \"{name}\");").unwrap();
        )+};
    }
    check!(
        ibv_context.abi_compat,
        ibv_context_ops.post_recv,
        ibv_device.ibdev_path,
        ibv_cq.async_events_completed
    );
    check!(
        ibv_qp.events_completed,
        ibv_mr.rkey,
        ibv_wc.dlid_path_bits,
        ibv_send_wr.qp_type,
        ibv_qp_attr.rate_limit
    );
    check!(ibv_device_attr.phys_port_cnt, ibv_port_attr.port_cap_flags2, ibv_gid_entry.ndev_ifindex);

    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("layout.c");
    fs::write(&file, source).unwrap();
    assert!(Command::new("cc").arg("-fsyntax-only").arg(file).status().unwrap().success());
}

#[test]
fn a_function_with_two_versions_is_bound_at_the_one_that_c_programs_link() {
    let library = Library::get().unwrap();
    // SAFETY: the strings are terminated, and the library is loaded already.
    let linked = unsafe {
        let handle = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        [c"ibv_create_qp", c"ibv_reg_mr"].map(|name| libc::dlsym(handle, name.as_ptr()).cast_const().cast())
    };
    assert_eq!([library.ibv_create_qp as *const (), library.ibv_reg_mr as *const ()], linked);
}
