//! A device tree whose nodes know their parents, which address translation needs.

use crate::Error;
use alloc::vec::Vec;
use core::{ffi::CStr, fmt, ops::Range};
use dtoolkit::error::FdtParseError;
use dtoolkit::fdt::{Fdt, FdtNode, FdtProperty};
use dtoolkit::{Node as _, Property as _};

const MAX_DEPTH: usize = 32;

/// The kernel maps 48 bits of address, one to one.
pub(crate) const ADDRESS_LIMIT: u64 = 1 << 48;

/// A device tree that is well formed, whatever it describes.
#[derive(Debug)]
pub struct Tree<'a> {
    pub(crate) fdt: Fdt<'a>,
    /// The enabled nodes in the order of the source, so the root is first.
    entries: Vec<Entry<'a>>,
}

#[derive(Debug)]
struct Entry<'a> {
    node: FdtNode<'a>,
    parent: Option<usize>,
    properties: Vec<FdtProperty<'a>>,
}

/// The tree as source text, disabled nodes included.
impl fmt::Display for Tree<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fdt.fmt(f)
    }
}

impl<'a> Tree<'a> {
    /// Checks the structure of `blob`, which must be exactly as long as its header says.
    pub fn parse(blob: &'a [u8]) -> Result<Self, Error> {
        validate(blob)?;
        let fdt = Fdt::new_unchecked(blob);
        let mut tree = Self { fdt, entries: Vec::new() };
        tree.add(fdt.root(), None, 0)?;
        Ok(tree)
    }

    fn add(&mut self, node: FdtNode<'a>, parent: Option<usize>, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        let index = self.entries.len();
        self.entries.push(Entry { node, parent, properties: node.properties().collect() });
        let status = Node { tree: self, index }.text("status");
        if parent.is_some() && !matches!(status, None | Some("okay" | "ok")) {
            self.entries.pop();
            return Ok(());
        }
        node.children().try_for_each(|child| self.add(child, Some(index), depth + 1))
    }

    pub(crate) fn root(&self) -> Node<'_> {
        Node { tree: self, index: 0 }
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        (0..self.entries.len()).map(|index| Node { tree: self, index })
    }

    pub(crate) fn compatible(&self, name: &str) -> Option<Node<'_>> {
        self.nodes().find(|node| node.is(name))
    }

    /// The node at `path`, whose components may leave out their unit addresses.
    pub(crate) fn find(&self, path: &str) -> Option<Node<'_>> {
        path.split('/').filter(|part| !part.is_empty()).try_fold(self.root(), |node, part| {
            node.children()
                .find(|child| child.name() == part || child.name().split('@').next() == Some(part))
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Node<'t> {
    tree: &'t Tree<'t>,
    index: usize,
}

impl<'t> Node<'t> {
    fn entry(self) -> &'t Entry<'t> {
        &self.tree.entries[self.index]
    }

    fn name(self) -> &'t str {
        self.entry().node.name()
    }

    pub fn parent(self) -> Option<Self> {
        self.entry().parent.map(|index| Self { index, ..self })
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.tree.nodes().filter(move |node| node.entry().parent == Some(self.index))
    }

    pub fn invalid(self, property: &'static str) -> Error {
        Error::Property { node: self.name().into(), property }
    }

    pub fn bytes(self, name: &str) -> Option<&'t [u8]> {
        self.entry().properties.iter().find(|it| it.name() == name).map(|it| it.value())
    }

    /// The first string of a property.
    pub fn text(self, name: &str) -> Option<&'t str> {
        str::from_utf8(self.bytes(name)?.split(|&byte| byte == 0).next()?).ok()
    }

    pub fn is(self, compatible: &str) -> bool {
        self.bytes("compatible")
            .is_some_and(|list| list.split(|&byte| byte == 0).any(|it| it == compatible.as_bytes()))
    }

    /// A property of one or two cells.
    pub fn number(self, name: &'static str) -> Result<Option<u64>, Error> {
        match self.bytes(name) {
            None => Ok(None),
            Some(bytes) if matches!(bytes.len(), 4 | 8) => Ok(Some(big_endian(bytes))),
            Some(_) => Err(self.invalid(name)),
        }
    }

    /// A property as rows of `N` numbers, each of up to two cells. An absent one has no rows.
    pub fn rows<const N: usize>(
        self,
        name: &'static str,
        cells: [u64; N],
    ) -> Result<Vec<[u64; N]>, Error> {
        let bytes = self.bytes(name).unwrap_or_default();
        if cells.iter().any(|&count| count > 2) {
            return Err(self.invalid(name));
        }
        let widths = cells.map(|count| count as usize * 4);
        let row = widths.iter().sum();
        if row == 0 || !bytes.len().is_multiple_of(row) {
            return Err(self.invalid(name));
        }
        let split = |mut rest: &[u8]| {
            widths.map(|width| big_endian(rest.split_off(..width).unwrap_or_default()))
        };
        Ok(bytes.chunks_exact(row).map(split).collect())
    }

    /// How many cells an address and a size take among this node's children.
    pub fn cells(self) -> Result<[u64; 2], Error> {
        Ok([self.number("#address-cells")?.unwrap_or(2), self.number("#size-cells")?.unwrap_or(1)])
    }

    /// Every entry of `reg`.
    pub fn regions(self) -> Result<Vec<Range<u64>>, Error> {
        let bus = self.parent().ok_or_else(|| self.invalid("reg"))?;
        let rows = self.rows("reg", bus.cells()?)?;
        rows.into_iter().map(|[address, size]| self.translate("reg", address, size)).collect()
    }

    /// The first entry of `reg`, which must hold at least `size` bytes.
    pub fn registers(self, size: u64) -> Result<Range<u64>, Error> {
        let first = self.regions()?.into_iter().next();
        first.filter(|range| range.end - range.start >= size).ok_or_else(|| self.invalid("reg"))
    }

    /// The CPU's view of a range that `property` gives on the bus of this node's parent.
    pub fn translate(
        self,
        property: &'static str,
        mut address: u64,
        size: u64,
    ) -> Result<Range<u64>, Error> {
        let mut bus = self.parent().ok_or_else(|| self.invalid(property))?;
        while let Some(above) = bus.parent() {
            // Empty `ranges` means one to one; none means that the CPU cannot reach the bus.
            if !bus.bytes("ranges").ok_or_else(|| bus.invalid("ranges"))?.is_empty() {
                let [address_cells, size_cells] = bus.cells()?;
                address = bus
                    .rows("ranges", [address_cells, above.cells()?[0], size_cells])?
                    .into_iter()
                    .find_map(|[inner, outer, length]| {
                        outer.checked_add(address.checked_sub(inner).filter(|&at| at < length)?)
                    })
                    .ok_or_else(|| self.invalid(property))?;
            }
            bus = above;
        }
        let end = address.checked_add(size).filter(|&end| end <= ADDRESS_LIMIT);
        Ok(address..end.ok_or_else(|| self.invalid(property))?)
    }
}

/// The library's check, less its limit of 31 characters to a name, which real trees exceed: the
/// Stingray's has `#pinctrl-single,gpio-range-cells`. Such names are shortened in a copy.
fn validate(blob: &[u8]) -> Result<(), FdtParseError> {
    let mut copy = blob.to_vec();
    shorten_names(&mut copy);
    Fdt::new(&copy).map(drop)
}

/// Walks the structure block up to its end, or to damage, which it leaves for the check to report.
fn shorten_names(blob: &mut [u8]) -> Option<()> {
    const LIMIT: usize = 31;
    const BEGIN_NODE: usize = 1;
    const END_NODE: usize = 2;
    const PROPERTY: usize = 3;
    const NOP: usize = 4;
    let word = |blob: &[u8], at: usize| Some(big_endian(blob.get(at..at + 4)?) as usize);
    let length = |blob: &[u8], at: usize| {
        Some(CStr::from_bytes_until_nul(blob.get(at..)?).ok()?.to_str().ok()?.len())
    };
    let (mut at, strings) = (word(blob, 8)?, word(blob, 12)?);
    loop {
        at += 4;
        match word(blob, at - 4)? {
            BEGIN_NODE => {
                let len = length(blob, at)?;
                if len > LIMIT {
                    // A unit address may have any length.
                    blob[at..at + len].fill(b'a');
                    blob[at + 1] = b'@';
                }
                at += len + 1;
            }
            PROPERTY => {
                let name = word(blob, at + 4)?;
                let tail = name + length(blob, strings + name)?.saturating_sub(LIMIT);
                blob[at + 4..at + 8].copy_from_slice(&u32::try_from(tail).ok()?.to_be_bytes());
                at += 8 + word(blob, at)?;
            }
            END_NODE | NOP => {}
            _ => return None,
        }
        at = at.next_multiple_of(4);
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
