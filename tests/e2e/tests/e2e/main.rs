//! The real image under QEMU. One test program, so that it is linked once.

mod boot;
mod drives;
mod flash;
mod kills;
mod linux;
mod linux_host;
mod loss;
mod management;
mod restarts;
mod soak;
mod tenants;
mod user_space_host;
