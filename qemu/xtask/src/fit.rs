//! U-Boot's Flattened Image Tree: a device tree whose properties hold a kernel and its companions.

use dtoolkit::ToPropertyValue;
use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};
use sha2::{Digest, Sha256};

/// The first 2 MiB boundary past where a Stingray's U-Boot puts Linux.
pub const LOAD_ADDRESS: u32 = 0x8020_0000;

/// An unsigned FIT of `image`. Without a `tree`, the `bootm` command must name one.
pub fn build(image: &[u8], tree: Option<&[u8]>) -> Vec<u8> {
    let mut kernel = payload("kernel", "kernel", image);
    // "linux" stands for the boot protocol.
    set(&mut kernel, "os", "linux");
    set(&mut kernel, "load", LOAD_ADDRESS);
    set(&mut kernel, "entry", LOAD_ADDRESS);
    let mut images = DeviceTreeNode::new_unchecked("images");
    images.add_child(kernel);

    let mut choice = DeviceTreeNode::new_unchecked("gimbal");
    set(&mut choice, "kernel", "kernel");
    if let Some(tree) = tree {
        images.add_child(payload("fdt", "flat_dt", tree));
        set(&mut choice, "fdt", "fdt");
    }
    let mut configurations = DeviceTreeNode::new_unchecked("configurations");
    set(&mut configurations, "default", "gimbal");
    configurations.add_child(choice);

    let mut fit = DeviceTree::new();
    set(&mut fit.root, "description", "Gimbal");
    // U-Boot insists on one. Zero keeps the file reproducible.
    set(&mut fit.root, "timestamp", 0_u32);
    set(&mut fit.root, "#address-cells", 1_u32);
    fit.root.add_child(images);
    fit.root.add_child(configurations);
    fit.to_dtb()
}

fn payload(name: &str, kind: &str, data: &[u8]) -> DeviceTreeNode {
    let mut hash = DeviceTreeNode::new_unchecked("hash-1");
    set(&mut hash, "algo", "sha256");
    set(&mut hash, "value", &Sha256::digest(data)[..]);
    let mut node = DeviceTreeNode::new_unchecked(name);
    set(&mut node, "description", "Gimbal");
    set(&mut node, "type", kind);
    set(&mut node, "arch", "arm64");
    set(&mut node, "compression", "none");
    set(&mut node, "data", data);
    node.add_child(hash);
    node
}

fn set(node: &mut DeviceTreeNode, name: &str, value: impl ToPropertyValue) {
    node.add_property(DeviceTreeProperty::new_unchecked(name, value));
}
