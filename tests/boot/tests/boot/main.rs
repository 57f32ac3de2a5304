//! One image under every loader, and the machines that it can only be told about.

mod loaders;
mod trees;
