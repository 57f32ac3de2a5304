//! Each driver against a fake device, which panics when the driver breaks a rule.

mod bnxt;
mod fake;
mod iproc;
mod nvme;
mod pci;
mod rng;
mod steering;
mod virtio;
