//! The real image under QEMU. One test program, so that it is linked once.

mod boot;
mod flash;
mod linux;
mod linux_host;
mod management;
mod operator;
mod tenants;
mod user_space_host;
