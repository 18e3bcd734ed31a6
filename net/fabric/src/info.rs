//! Asks libfabric what its providers offer.

use std::{
    env,
    ffi::{CStr, CString, c_char},
    iter,
    net::{IpAddr, SocketAddr},
    ptr::{self, NonNull},
    sync::Arc,
};

use corewire_btl::{Result, StdioGuard, error};

use crate::{Code, library, sys::*};

/// The provider that is built on this library. A transport on it would open another such transport, without end.
const OWN_PROVIDER: &str = "corewire";
/// Has `fi_getinfo` ask the providers that `FI_PROVIDER` hides. libfabric's own layers use it to find what lies below them.
const OFI_GETINFO_HIDDEN: u64 = 1 << 60;

/// What a transport needs, and the modes that it implements. Calls on one endpoint are never concurrent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    /// The provider, or with an empty name any.
    pub provider: &'a str,
    /// The type of endpoint.
    pub kind: fi_ep_type,
    /// The capabilities that are needed.
    pub caps: u64,
    /// The mode bits that are implemented.
    pub mode: u64,
    /// The registration modes that are implemented.
    pub mr_mode: i32,
    /// The level of completion that transmits must be able to have.
    pub completion: u64,
    /// Whether the provider must hold a message back until a receive is posted for it.
    pub managed: bool,
}

/// A list that libfabric allocated.
#[derive(Debug)]
struct List {
    library: &'static Library,
    head: NonNull<fi_info>,
}

// SAFETY: the list belongs to no thread, and is only read once it is shared.
unsafe impl Send for List {}
// SAFETY: as above.
unsafe impl Sync for List {}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { (self.library.fi_freeinfo)(self.head.as_ptr()) }
    }
}

impl Query<'_> {
    /// Only messages, and the modes that a [`Port`](crate::Port) implements.
    pub const fn messages(kind: fi_ep_type) -> Self {
        let mode = FI_CONTEXT | FI_CONTEXT2 | FI_MSG_PREFIX;
        let mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
        Self { provider: "", kind, caps: FI_MSG, mode, mr_mode, completion: 0, managed: false }
    }

    /// Every match, best first. There may be none.
    ///
    /// A match has `FI_MSG_PREFIX` only if its provider demands that. efa takes a prefix whenever it is offered
    /// one, and then leaves it out of a receive's length, where the manual has it count.
    pub fn run(&self, library: &'static Library) -> Result<Vec<Info>> {
        let mut offers = Self { mode: self.mode & !FI_MSG_PREFIX, ..*self }.ask(library)?;
        if self.mode & FI_MSG_PREFIX != 0 {
            let mut prefixed = self.ask(library)?;
            prefixed.retain(|offer| !offers.iter().any(|plain| plain.is_same_device(offer)));
            offers.append(&mut prefixed);
        }
        Ok(offers)
    }

    fn ask(&self, library: &'static Library) -> Result<Vec<Info>> {
        let _guard = StdioGuard::new();
        let hints = self.hints(library)?;
        // To choose this library's provider for an application hides nothing from the transports under it.
        let is_chosen = env::var("FI_PROVIDER").is_ok_and(|names| names.eq_ignore_ascii_case(OWN_PROVIDER));
        let (flags, mut head) = (if is_chosen { OFI_GETINFO_HIDDEN } else { 0 }, ptr::null_mut());
        // SAFETY: the hints are whole, and no node or service is named.
        let returned = as_guest(|| unsafe {
            let api = library::api(library).0;
            (library.fi_getinfo)(api, ptr::null(), ptr::null(), flags, hints.head.as_ptr(), &mut head)
        });
        let head = match (Code::check(returned as isize), NonNull::new(head)) {
            (Ok(_), Some(head)) => head,
            (Ok(_) | Err(Code(libc::ENODATA)), _) => return Ok(Vec::new()),
            (Err(code), _) => return Err(code.during("list its providers")),
        };
        let list = Arc::new(List { library, head });
        // SAFETY: each entry lives as long as the list.
        let entries = iter::successors(Some(head), |entry| NonNull::new(unsafe { entry.as_ref() }.next));
        let adopt = |entry: NonNull<fi_info>| {
            // The level was a question. Left here, it would be the default of every send.
            // SAFETY: the list is not yet shared.
            unsafe { (*entry.as_ref().tx_attr).op_flags &= !self.completion };
            Info { list: list.clone(), entry }
        };
        Ok(entries
            .map(adopt)
            .filter(|info| info.provider().split(';').all(|layer| layer != OWN_PROVIDER))
            .collect())
    }

    fn hints(&self, library: &'static Library) -> Result<List> {
        let provider = CString::new(self.provider)
            .map_err(|_| error!(Parameter, "the name of a provider cannot hold a null byte"))?;
        // SAFETY: with no original, it allocates an entry with every attribute zeroed.
        let head = NonNull::new(unsafe { (library.fi_dupinfo)(ptr::null()) })
            .ok_or_else(|| Code(libc::ENOMEM).during("allocate hints"))?;
        // SAFETY: the entry is ours alone. libfabric frees the name with it.
        unsafe {
            let hints = &mut *head.as_ptr();
            (hints.caps, hints.mode) = (self.caps, self.mode);
            (*hints.ep_attr).type_ = self.kind;
            (*hints.tx_attr).op_flags = self.completion;
            let domain = &mut *hints.domain_attr;
            (domain.mr_mode, domain.threading) = (self.mr_mode, FI_THREAD_DOMAIN);
            // A provider that is asked for automatic progress may start a thread, which spins.
            domain.data_progress = FI_PROGRESS_MANUAL;
            domain.resource_mgmt = if self.managed { FI_RM_ENABLED } else { FI_RM_UNSPEC };
            if !provider.is_empty() {
                (*hints.fabric_attr).prov_name = libc::strdup(provider.as_ptr());
            }
        }
        Ok(List { library, head })
    }
}

/// One provider's offer, on one device or interface.
#[derive(Clone, Debug)]
pub struct Info {
    list: Arc<List>,
    pub(crate) entry: NonNull<fi_info>,
}

// SAFETY: as for its list.
unsafe impl Send for Info {}
// SAFETY: as for its list.
unsafe impl Sync for Info {}

macro_rules! attributes {
    ($($name:ident: $field:ident, $type:ty;)*) => {$(
        #[doc = concat!("Its `", stringify!($field), "`.")]
        pub fn $name(&self) -> &$type {
            // SAFETY: every entry has all of its attributes.
            unsafe { &*self.raw().$field }
        }
    )*};
}

impl Info {
    attributes! {
        tx: tx_attr, fi_tx_attr;
        rx: rx_attr, fi_rx_attr;
        endpoint: ep_attr, fi_ep_attr;
        domain: domain_attr, fi_domain_attr;
        fabric: fabric_attr, fi_fabric_attr;
    }

    /// The entry itself.
    pub fn raw(&self) -> &fi_info {
        // SAFETY: it lives as long as the list.
        unsafe { self.entry.as_ref() }
    }

    /// The library that made it.
    pub fn library(&self) -> &'static Library {
        self.list.library
    }

    /// Whether it has all of these capabilities.
    pub fn can(&self, caps: u64) -> bool {
        self.raw().caps & caps == caps
    }

    /// Whether it demands this `FI_MR_*` mode.
    pub fn demands(&self, mr_mode: i32) -> bool {
        self.domain().mr_mode & mr_mode != 0
    }

    /// The bytes that the provider needs in front of every message.
    pub fn prefix(&self) -> usize {
        if self.raw().mode & FI_MSG_PREFIX == 0 { 0 } else { self.endpoint().msg_prefix_size }
    }

    /// The provider's name, such as `tcp;ofi_rxm`.
    pub fn provider(&self) -> &str {
        self.text(self.fabric().prov_name)
    }

    /// The name of the device or interface.
    pub fn device(&self) -> &str {
        self.text(self.domain().name)
    }

    /// Both names, for people.
    pub fn name(&self) -> String {
        format!("{} on {}", self.provider(), self.device())
    }

    /// The local address, if it is an IP address.
    pub fn ip(&self) -> Option<IpAddr> {
        let raw = self.raw();
        // SAFETY: the address has that length.
        let address = (!raw.src_addr.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(raw.src_addr.cast::<u8>(), raw.src_addrlen) })?;
        self.socket_address(address).map(|address| address.ip())
    }

    /// Whether `other` is the same provider's offer on the same device and address.
    pub fn is_same_device(&self, other: &Self) -> bool {
        (self.provider(), self.device(), self.ip()) == (other.provider(), other.device(), other.ip())
    }

    /// Fails if the endpoint called `name`, on another host, has this entry's IP address: packets would stay here.
    pub fn check_apart(&self, name: &[u8]) -> Result<()> {
        match self.ip().filter(|&own| self.socket_address(name).is_some_and(|theirs| theirs.ip() == own)) {
            None => Ok(()),
            Some(ip) => Err(error!(
                Unreachable,
                "the peer has ended, or is on another host that has this one's address {ip} on {} too: \
                 choose another interface with COREWIRE_INTERFACES",
                self.device()
            )),
        }
    }

    /// The IP address and port in an endpoint's `name`, if this provider's names are such.
    pub fn socket_address(&self, name: &[u8]) -> Option<SocketAddr> {
        let is_ip = matches!(self.raw().addr_format, FI_SOCKADDR | FI_SOCKADDR_IN | FI_SOCKADDR_IN6);
        let ip = match i32::from(u16::from_ne_bytes(*name.first_chunk().filter(|_| is_ip)?)) {
            libc::AF_INET => IpAddr::from(*name.get(4..)?.first_chunk::<4>()?),
            libc::AF_INET6 => IpAddr::from(*name.get(8..)?.first_chunk::<16>()?),
            _ => return None,
        };
        Some(SocketAddr::new(ip, u16::from_be_bytes([name[2], name[3]])))
    }

    fn text(&self, text: *const c_char) -> &str {
        // SAFETY: it is one of this entry's names.
        let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
        text.and_then(|text| text.to_str().ok()).unwrap_or_default()
    }
}
