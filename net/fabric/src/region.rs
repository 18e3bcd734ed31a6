//! Registers memory, in whichever modes the provider demands.

use std::{
    ffi::c_void,
    ptr::{self, NonNull},
    sync::Arc,
};

use corewire_btl::{Device, Gpu};

use crate::{Code, endpoint::Domain, handle::Handle, sys::*};

/// Makes the verbs provider pass its own cache by. That would give overlapping regions one key, with every right,
/// and rxm keeps the bounds for atomics by key: the later region would take the earlier one's place. The bit is one
/// that each provider defines for itself.
const VERBS_NO_CACHE: u64 = 1 << 60;

/// What a provider needs to know of a local buffer's region.
#[derive(Clone, Copy, Debug)]
pub struct Descriptor(pub(crate) *mut c_void);

// SAFETY: it is only handed back to the provider.
unsafe impl Send for Descriptor {}

impl Descriptor {
    /// For a buffer that need not be registered.
    pub const NONE: Self = Self(ptr::null_mut());
}

/// Registered memory. Dropping it ends the registration.
#[derive(Debug)]
pub struct Region {
    region: Handle<fid_mr>,
    /// What a peer calls the address `a` is `a - origin`.
    origin: u64,
    _domain: Arc<Domain>,
}

impl Region {
    /// For local buffers within it.
    #[inline]
    pub fn descriptor(&self) -> Descriptor {
        // SAFETY: it is open.
        Descriptor(unsafe { (*self.region.get()).mem_desc })
    }

    /// What a peer needs to reach it.
    pub fn key(&self) -> u64 {
        // SAFETY: it is open.
        unsafe { (*self.region.get()).key }
    }

    /// What a peer calls the byte at `address`.
    pub fn remote_address(&self, address: usize) -> u64 {
        address as u64 - self.origin
    }
}

/// Makes the regions of one endpoint.
#[derive(Clone, Debug)]
pub struct Registrar {
    pub(crate) domain: Arc<Domain>,
    pub(crate) endpoint: *mut fid,
}

// SAFETY: libfabric ties no object to a thread.
unsafe impl Send for Registrar {}

impl Registrar {
    /// Whether the provider could register memory that is on `device`.
    pub fn reaches(&self, device: Device) -> bool {
        let info = &self.domain.info;
        info.can(FI_HMEM)
            && match device {
                Device::Gpu(Gpu::Cuda(_) | Gpu::Rocm(_) | Gpu::LevelZero(_)) => true,
                Device::DmaBuf { .. } => info.library().version >= Version::new(1, 20),
                _ => false,
            }
    }

    /// Registers `bytes` with the rights in `access`.
    ///
    /// # Safety
    ///
    /// The endpoint is open. This call and the region's drop take turns with calls on it. Peers that learn the
    /// key may use those rights at any time until that drop.
    pub unsafe fn register(
        &self,
        bytes: NonNull<[u8]>,
        device: Option<Device>,
        access: u64,
    ) -> Result<Region, Code> {
        if device.is_some_and(|device| !self.reaches(device)) {
            return Err(Code::UNSUPPORTED);
        }
        let mut tries = 0;
        let region = loop {
            tries += 1;
            // SAFETY: the caller's promise.
            match unsafe { self.open(bytes, device, access) } {
                // A short random key may be in use already.
                Err(Code(code)) if code == FI_ENOKEY as i32 && tries < 16 => {}
                region => break region?,
            }
        };
        let info = &self.domain.info;
        if info.demands(FI_MR_ENDPOINT) {
            region.bind(self.endpoint, 0)?;
            // SAFETY: the command takes no argument.
            unsafe { region.control(FI_ENABLE, ptr::null_mut::<()>()) }?;
        }
        let origin = if info.demands(FI_MR_VIRT_ADDR) { 0 } else { bytes.addr().get() as u64 };
        Ok(Region { region, origin, _domain: self.domain.clone() })
    }

    unsafe fn open(
        &self,
        bytes: NonNull<[u8]>,
        device: Option<Device>,
        access: u64,
    ) -> Result<Handle<fid_mr>, Code> {
        let vector = iovec { iov_base: bytes.as_ptr().cast(), iov_len: bytes.len() };
        let mut padded = Padded::new(fi_mr_attr {
            mr_iov: &vector,
            iov_count: 1,
            access,
            requested_key: self.draw_key()?,
            ..Default::default()
        });
        let (attributes, mut flags, range) = (&mut padded.known, 0, &mut None);
        let (iface, ordinal) = match device.and_then(Device::gpu) {
            Some(Gpu::Cuda(ordinal)) => (FI_HMEM_CUDA, ordinal),
            Some(Gpu::Rocm(ordinal)) => (FI_HMEM_ROCR, ordinal),
            Some(Gpu::LevelZero(ordinal)) => (FI_HMEM_ZE, ordinal),
            _ => (FI_HMEM_SYSTEM, 0),
        };
        // Every kind of ordinal lies where CUDA's does.
        (attributes.iface, attributes.device.cuda) = (iface, ordinal as i32);
        if let Some(Device::DmaBuf { descriptor, base, .. }) = device {
            let offset = (bytes.addr().get() as u64).checked_sub(base).ok_or(Code(libc::EINVAL))?;
            let base_addr = ptr::without_provenance_mut(base as usize);
            let range = range.insert(fi_mr_dmabuf { fd: descriptor, offset, len: bytes.len(), base_addr });
            (attributes.mr_iov, flags) = (ptr::from_ref(range).cast(), FI_MR_DMABUF);
        }
        if self.domain.info.provider().split(';').next() == Some("verbs") {
            flags |= VERBS_NO_CACHE;
        }
        let domain = self.domain.domain.get();
        // SAFETY: the caller's promise. A region keeps its domain open.
        unsafe {
            Handle::open(|out| call!((*domain).mr, regattr(domain.cast(), padded.as_mut_ptr(), flags, out)))
        }
    }

    /// Only its key guards a region, so one that we choose is as hard to guess as its size allows.
    fn draw_key(&self) -> Result<u64, Code> {
        let info = &self.domain.info;
        if info.demands(FI_MR_PROV_KEY) {
            return Ok(0);
        }
        let mut key: [u8; 8] = corewire_wire::random().map_err(|_| Code(libc::EIO))?;
        key[info.domain().mr_key_size.min(8)..].fill(0);
        Ok(u64::from_le_bytes(key).min(FI_KEY_NOTAVAIL - 1))
    }
}
