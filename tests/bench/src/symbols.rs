//! From an address in the image to the functions that it belongs to.

use std::fs;

use addr2line::Context;
use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use anyhow::{Context as _, Result};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

/// One function in the chain of those that were inlined into each other.
#[derive(Clone, Debug)]
pub struct Frame {
    pub function: String,
    pub file: String,
    pub line: u32,
}

/// An instruction that ran.
#[derive(Clone, Debug)]
pub struct Site {
    pub runs: u64,
    /// Whether it is the first of its symbol, so that its runs are calls.
    pub is_entry: bool,
    /// The outermost comes first. There is at least one.
    pub frames: Vec<Frame>,
}

/// Looks up each address in the ELF that lies beside the image.
pub fn locate(runs: impl IntoIterator<Item = (u64, u64)>) -> Result<Vec<Site>> {
    let path = gimbal_e2e::image().with_file_name("gimbal.elf");
    let bytes = fs::read(&path).with_context(|| format!("cannot read {path:?}"))?;
    let elf = object::File::parse(&*bytes)?;
    let section = |id: SectionId| {
        let data = elf.section_by_name(id.name()).map_or(Ok(&[][..]), |section| section.data());
        data.map(|data| EndianSlice::new(data, LittleEndian))
    };
    let dwarf = Context::from_dwarf(Dwarf::load(section)?)?;
    // Labels in assembly have no kind. `$x` and `$d` only mark code and data.
    let mut symbols: Vec<_> = (elf.symbols())
        .filter(|symbol| matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Unknown))
        .filter(|symbol| {
            let section = symbol.section_index().and_then(|at| elf.section_by_index(at).ok());
            section.is_some_and(|section| section.kind() == object::SectionKind::Text)
        })
        .filter_map(|symbol| Some((symbol.address(), symbol.name().ok()?)))
        .filter(|(_, name)| !name.starts_with('$'))
        .collect();
    symbols.sort();

    let site = |(address, runs)| {
        let below = &symbols[..symbols.partition_point(|&(start, _)| start <= address)];
        let &(start, name) = below.last().context("an instruction ran outside the image")?;
        let mut frames = Vec::new();
        let mut found = dwarf.find_frames(address).skip_all_loads()?;
        while let Some(addr2line::Frame { function, location, .. }) = found.next()? {
            let Some(function) = function else { continue };
            let (file, line) = location.map(|at| (at.file, at.line)).unwrap_or_default();
            let (file, line) = (file.unwrap_or_default().into(), line.unwrap_or(0));
            frames.push(Frame { function: shorten(&function.demangle()?), file, line });
        }
        if frames.is_empty() {
            let function = shorten(&addr2line::demangle_auto(name.into(), None));
            frames.push(Frame { function, file: String::new(), line: 0 });
        }
        frames.reverse();
        Ok(Site { runs, is_entry: address == start, frames })
    };
    runs.into_iter().map(site).collect()
}

/// Drops generic arguments and traits: `<a::B<C> as d::E>::f::<G>` becomes `a::B::f`.
fn shorten(name: &str) -> String {
    let mut short = String::new();
    // For each open bracket, whether its text is kept.
    let mut open: Vec<bool> = Vec::new();
    let name = name.replace("->", "");
    for (at, letter) in name.char_indices() {
        match letter {
            '<' => open.push(short.is_empty()),
            '>' => _ = open.pop(),
            ' ' if name[at..].starts_with(" as ") => open.iter_mut().for_each(|kept| *kept = false),
            _ if open.iter().all(|&kept| kept) => short.push(letter),
            _ => {}
        }
    }
    short.replace("::::", "::").trim_end_matches(':').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_generics_and_traits() {
        for (name, short) in [
            ("<a::B<C<D>> as d::E<F>>::f::<fn() -> G>", "a::B::f"),
            ("a::B<T,U>::f::{{closure}}", "a::B::f::{{closure}}"),
            ("a::<impl a::B>::f", "a::f"),
            ("memcpy", "memcpy"),
        ] {
            assert_eq!(shorten(name), short);
        }
    }
}
