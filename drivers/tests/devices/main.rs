//! Each driver against a fake device, which panics when the driver breaks a rule.

mod fake;
mod nvme;
mod pci;
mod rng;
mod steering;
mod virtio;
