//! The program and the virtual view against the image, each test in namespaces of its own.

mod database;
mod files;
mod rig;
mod rocksdb;
mod view;
