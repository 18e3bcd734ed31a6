//! An exchange through the PMIx server of a launcher such as mpirun or srun.
//!
//! PMIx counts its users, so it can be shared with an MPI library in the same process. But it does not reliably
//! open again once its last user has closed it. So if a join is its first user, it stays open until the exit.

mod sys;

use std::{
    env,
    ffi::{CStr, CString, c_void},
    ptr, slice,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc},
    time::Duration,
};

use corewire_btl::{Result, StdioGuard, error, fork::Origin, params::Config};

use self::sys::{Api, ByteObject, Data, Info, Proc, Status, Value};
use super::Exchange;
use crate::params;

/// How many gathers this process has made. A fence has no name, so joins take turns, and the nth meets the nth.
static GATHERS: Mutex<u64> = Mutex::new(0);

pub struct Pmix {
    api: Api,
    own: Proc,
    pub size: u32,
    timeout: Duration,
    gathers: MutexGuard<'static, u64>,
    /// PMIx opens sockets and files from its own thread, whenever it is asked for something.
    _stdio: StdioGuard,
}

/// What a fence needs until it ends, which may be after its caller has stopped waiting.
struct Fence {
    collect: Info,
    report: mpsc::Sender<Status>,
}

impl Pmix {
    /// Whether a PMIx server has started this process.
    pub fn is_offered() -> bool {
        ["PMIX_NAMESPACE", "PMIX_RANK"].into_iter().all(|name| env::var_os(name).is_some())
    }

    pub fn connect(config: &Config) -> Result<Self> {
        let gathers = GATHERS.lock().unwrap_or_else(PoisonError::into_inner);
        let _stdio = StdioGuard::new();
        let api = Api::load(config.text(&params::PMIX_LIBRARY)).map_err(|cause| {
            let name = params::PMIX_LIBRARY.name;
            error!(
                System,
                "cannot load PMIx, which the launcher uses: {cause} (install libpmix2, or set {name})"
            )
        })?;
        let mut own = Proc { nspace: [0; _], rank: 0 };
        // SAFETY: it may be called at any time.
        let is_first_user = unsafe { (api.initialized)() } == 0;
        // SAFETY: it fills in `own`.
        check(&api, "reach the launcher", unsafe { (api.init)(&raw mut own, ptr::null_mut(), 0) })?;
        let mut pmix =
            Self { api, own, size: 0, timeout: config.time(&params::JOIN_TIMEOUT), gathers, _stdio };
        if is_first_user {
            keep_open(api);
        }
        // SAFETY: `get` has checked the type.
        pmix.size =
            pmix.get(sys::RANK_WILDCARD, sys::JOB_SIZE, sys::UINT32, |data| unsafe { data.uint32 })?;
        if own.rank >= pmix.size {
            return Err(error!(Protocol, "PMIx calls this rank {} of {}", own.rank, pmix.size));
        }
        Ok(pmix)
    }

    pub fn rank(&self) -> u32 {
        self.own.rank
    }

    fn put(&self, key: &CStr, bytes: &[u8]) -> Result<()> {
        let bo = ByteObject { bytes: bytes.as_ptr().cast_mut(), size: bytes.len() };
        let mut value = Value { r#type: sys::BYTE_OBJECT, data: Data { bo } };
        // SAFETY: it copies the key and the value, and changes neither.
        check(&self.api, "store an address", unsafe {
            (self.api.put)(sys::GLOBAL, key.as_ptr(), &raw mut value)
        })?;
        // SAFETY: PMIx is open.
        check(&self.api, "publish an address", unsafe { (self.api.commit)() })
    }

    /// Not the call that blocks, since a server may ignore the time limit that it is given.
    fn fence(&self) -> Result<()> {
        unsafe extern "C" fn end(status: Status, fence: *mut c_void) {
            // SAFETY: it is the box below, and a fence ends once.
            let _ = unsafe { Box::from_raw(fence.cast::<Fence>()) }.report.send(status);
        }
        let (report, outcome) = mpsc::channel();
        let fence = Box::into_raw(Box::new(Fence { collect: Info::switch(sys::COLLECT_DATA), report }));
        // SAFETY: `fence` lasts until `end`, which PMIx calls if and only if it answers with success.
        unsafe {
            match (self.api.fence_nb)(ptr::null(), 0, &raw const (*fence).collect, 1, end, fence.cast()) {
                sys::SUCCESS => {}
                sys::OPERATION_SUCCEEDED => end(sys::SUCCESS, fence.cast()),
                failure => end(failure, fence.cast()),
            }
        }
        let (timeout, name) = (self.timeout, params::JOIN_TIMEOUT.name);
        let late = |_| error!(TimedOut, "not all {} ranks joined within {timeout:?} ({name})", self.size);
        check(&self.api, "wait for the other ranks", outcome.recv_timeout(timeout).map_err(late)?)
    }

    /// Lends `read` the value of `key` at `rank`, if it has the type `expected`.
    fn get<T>(&self, rank: u32, key: &CStr, expected: u16, read: impl FnOnce(&Data) -> T) -> Result<T> {
        let (owner, mut value) = (Proc { rank, ..self.own }, ptr::null_mut());
        // SAFETY: it only stores a pointer in `value`.
        let status =
            unsafe { (self.api.get)(&raw const owner, key.as_ptr(), ptr::null(), 0, &raw mut value) };
        check(&self.api, &format!("read {key:?}"), status)?;
        // SAFETY: the value, and the bytes of a byte object, are from malloc and now ours.
        unsafe {
            let found = value.as_ref().filter(|value| value.r#type == expected);
            let result = found.map(|value| read(&value.data));
            if let Some(value) = found.filter(|_| expected == sys::BYTE_OBJECT) {
                libc::free(value.data.bo.bytes.cast());
            }
            libc::free(value.cast());
            result.ok_or_else(|| error!(Protocol, "PMIx has a value of the wrong type for {key:?}"))
        }
    }
}

impl Exchange for Pmix {
    fn gather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        *self.gathers += 1;
        let key = CString::new(format!("corewire.{}", *self.gathers)).expect("it has no NUL");
        self.put(&key, own)?;
        self.fence()?;
        // SAFETY: `get` has checked the type, and a byte object with a size has that many bytes.
        let copy = |data: &Data| unsafe {
            match data.bo {
                ByteObject { size: 0, .. } => Vec::new(),
                ByteObject { bytes, size } => slice::from_raw_parts(bytes, size).to_vec(),
            }
        };
        (0..self.size).map(|rank| self.get(rank, &key, sys::BYTE_OBJECT, copy)).collect()
    }
}

impl Drop for Pmix {
    fn drop(&mut self) {
        // SAFETY: it undoes this value's own init.
        unsafe { (self.api.finalize)(ptr::null(), 0) };
    }
}

/// A launcher takes it for a failure if a process exits with PMIx open.
fn keep_open(api: Api) {
    static KEPT: OnceLock<(Api, Origin)> = OnceLock::new();
    extern "C" fn close() {
        if let Some((api, _)) = KEPT.get().filter(|(_, origin)| origin.is_here()) {
            let _stdio = StdioGuard::new();
            // SAFETY: it undoes the init below.
            unsafe { (api.finalize)(ptr::null(), 0) };
        }
    }
    KEPT.get_or_init(|| {
        // SAFETY: PMIx is open, so this only counts one more user. `close` may run at any time.
        unsafe {
            (api.init)(ptr::null_mut(), ptr::null_mut(), 0);
            libc::atexit(close);
        }
        (api, Origin::here())
    });
}

fn check(api: &Api, action: &str, status: Status) -> Result<()> {
    if status == sys::SUCCESS {
        return Ok(());
    }
    // SAFETY: every status has a static name.
    let name = unsafe { CStr::from_ptr((api.error_string)(status)) }.to_string_lossy();
    Err(error!(System, "cannot {action} through PMIx: {name}"))
}
