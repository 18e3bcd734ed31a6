//! The few declarations of `pmix.h` that start-up needs. A test compiles them against the installed header.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::Library;

pub type Status = c_int;

pub const SUCCESS: Status = 0;
/// A call that would have called back has finished already, and will not.
pub const OPERATION_SUCCEEDED: Status = -157;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const GLOBAL: u8 = 3;
pub const BOOL: u16 = 1;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;
pub const JOB_SIZE: &CStr = c"pmix.job.size";
pub const COLLECT_DATA: &CStr = c"pmix.collect";

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Proc {
    pub nspace: [u8; 256],
    pub rank: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ByteObject {
    pub bytes: *mut u8,
    pub size: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub uint32: u32,
    pub bo: ByteObject,
    _largest: [usize; 3],
}

#[repr(C)]
pub struct Value {
    pub r#type: u16,
    pub data: Data,
}

#[repr(C)]
pub struct Info {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: Value,
}

impl Info {
    /// The directive `key`, set to true.
    pub fn switch(key: &CStr) -> Self {
        let mut info =
            Self { key: [0; _], flags: 0, value: Value { r#type: BOOL, data: Data { flag: true } } };
        info.key[..key.count_bytes()].copy_from_slice(key.to_bytes());
        info
    }
}

pub type Callback = unsafe extern "C" fn(Status, *mut c_void);

#[derive(Clone, Copy)]
pub struct Api {
    pub init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> Status,
    pub initialized: unsafe extern "C" fn() -> c_int,
    pub finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    pub put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    pub commit: unsafe extern "C" fn() -> Status,
    pub fence_nb:
        unsafe extern "C" fn(*const Proc, usize, *const Info, usize, Callback, *mut c_void) -> Status,
    pub get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status,
    pub error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Api {
    /// Loads the library for good: it leaves thread-local destructors behind.
    pub fn load(name: &str) -> Result<Self, libloading::Error> {
        // SAFETY: the user has named a PMIx library, and each field has the type of its symbol.
        unsafe {
            let library = Library::new(name)?;
            let api = Self {
                init: *library.get(b"PMIx_Init")?,
                initialized: *library.get(b"PMIx_Initialized")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence_nb: *library.get(b"PMIx_Fence_nb")?,
                get: *library.get(b"PMIx_Get")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            };
            std::mem::forget(library);
            Ok(api)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        mem::offset_of,
        process::{Command, Stdio},
    };

    use super::*;

    const PROTOTYPES: &str = "
        int (*init)(pmix_proc_t *, pmix_info_t *, size_t) = PMIx_Init;
        int (*initialized)(void) = PMIx_Initialized;
        int (*finalize)(const pmix_info_t *, size_t) = PMIx_Finalize;
        int (*put)(uint8_t, const char *, pmix_value_t *) = PMIx_Put;
        int (*commit)(void) = PMIx_Commit;
        int (*fence_nb)(const pmix_proc_t *, size_t, const pmix_info_t *, size_t, void (*)(int, void *), void *) =
            PMIx_Fence_nb;
        int (*get)(const pmix_proc_t *, const char *, const pmix_info_t *, size_t, pmix_value_t **) = PMIx_Get;
        const char *(*error_string)(int) = PMIx_Error_string;";

    #[test]
    fn the_declarations_match_the_installed_header() {
        let layout = [
            ("sizeof(pmix_proc_t)", size_of::<Proc>()),
            ("sizeof(pmix_value_t)", size_of::<Value>()),
            ("sizeof(pmix_info_t)", size_of::<Info>()),
            ("offsetof(pmix_proc_t, rank)", offset_of!(Proc, rank)),
            ("offsetof(pmix_value_t, data)", offset_of!(Value, data)),
            ("offsetof(pmix_byte_object_t, size)", offset_of!(ByteObject, size)),
            ("offsetof(pmix_info_t, flags)", offset_of!(Info, flags)),
            ("offsetof(pmix_info_t, value)", offset_of!(Info, value)),
            ("sizeof(pmix_data_type_t)", size_of_val(&BOOL)),
        ];
        let mut facts = layout.map(|(expression, bytes)| format!("{expression} == {bytes}")).to_vec();
        macro_rules! constants {
            ($form:literal: $($name:ident),*) => { facts.extend([$(format!($form, stringify!($name), $name)),*]) };
        }
        constants!("(PMIX_{}) == {}": SUCCESS, OPERATION_SUCCEEDED, RANK_WILDCARD, GLOBAL, BOOL, UINT32, BYTE_OBJECT);
        constants!("!__builtin_strcmp(PMIX_{}, {:?})": JOB_SIZE, COLLECT_DATA);
        let assertions: String =
            facts.iter().map(|fact| format!("_Static_assert({fact}, {fact:?});\n")).collect();

        let compile =
            "cc -fsyntax-only -Werror $(pkg-config --cflags pmix) -include stddef.h -include pmix.h -x c -";
        let mut compiler = Command::new("sh").args(["-c", compile]).stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all((assertions + PROTOTYPES).as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success(), "see the compiler's output (is libpmix-dev installed?)");
    }
}
