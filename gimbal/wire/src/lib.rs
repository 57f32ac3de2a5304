//! NVMe, NVMe over Fabrics and NVMe/TCP formats, shared by the driver, the target and hosts.
//!
//! Field names are the specifications' own. Structures hold native integers at their natural
//! alignment, because the image is built for strict alignment, where an unaligned field costs a
//! load per byte. Copy a structure out of a byte stream with `zerocopy` before reading it.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("the wire structures are little-endian");

/// Declares plain structures and checks each one's size and the offsets marked with `@`.
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident: $size:literal {
            $($(#[$field_meta:meta])* $vis:vis $field:ident: $type:ty $([@ $offset:literal])?,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_meta])* $vis $field: $type,)*
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        const _: () = {
            assert!(size_of::<$name>() == $size);
            $($(assert!(core::mem::offset_of!($name, $field) == $offset);)?)*
        };
    )*};
}

mod command;
mod digest;
pub mod fabrics;
pub mod identify;
pub mod log;
mod nqn;
pub mod register;
mod status;
pub mod tcp;
pub mod text;
pub mod vendor;

pub use command::{
    ALL_NAMESPACES, Command, Completion, DsmRange, LatencyHint, QueueKind, Sgl, admin, feature, io,
};
pub use digest::{Crc32c, PortableCrc};
pub use nqn::{Nqn, NqnError};
pub use status::Status;
