//! Reads the first blocks of a drive, which say whose it is and how far it has come.

use crate::frame::{FORMAT, Frame, Framed};
use crate::layout::{
    BEAT, BLOCK, Beat, CLAIM, Claim, FRONT_BLOCKS, HEADERS, Header, Id, ROOTS, Root,
};
use crate::link::{Link, Pending};
use crate::{Error, Priority, Result};

/// A drive, and its front when it was last read.
pub type Found = (Link, Front);

/// The front of a member of some store.
#[derive(Clone, Debug)]
pub struct Front {
    pub store: Id,
    pub header: Header,
    /// The places of header copies that are damaged.
    pub bad_headers: Vec<u64>,
    pub claim: Option<Claim>,
    pub beat: Option<Beat>,
    /// The later of the two roots, and which one it is.
    pub root: Option<(Root, usize)>,
}

impl Front {
    /// The front, or none if the drive is in no store.
    pub fn read(link: &Link) -> Result<Option<Self>> {
        Self::finish(link, Self::start(link))
    }

    /// Reads several fronts at once.
    pub fn read_all<'a>(links: impl IntoIterator<Item = &'a Link>) -> Vec<Result<Option<Self>>> {
        let started: Vec<_> = links.into_iter().map(|link| (link, Self::start(link))).collect();
        started.into_iter().map(|(link, read)| Self::finish(link, read)).collect()
    }

    fn start(link: &Link) -> Pending {
        link.read(0, FRONT_BLOCKS, Priority::High)
    }

    fn finish(link: &Link, read: Pending) -> Result<Option<Self>> {
        let front = link.salvage(read.wait(), 0, FRONT_BLOCKS, Priority::High);
        let bytes = front.map_err(|error| link.blame(error))?.bytes;
        let block = |at: u64| &bytes[at as usize * BLOCK..][..BLOCK];
        let Some(frame) = HEADERS.iter().find_map(|&at| Frame::parse(Header::MAGIC, block(at)))
        else {
            return Ok(None);
        };
        if frame.format > FORMAT {
            return Err(Error::NewerFormat { name: link.info.name.clone(), format: frame.format });
        }
        let store = frame.store;
        let headers = HEADERS.map(|at| parse::<Header>(store, block(at)));
        let Some(header) = headers.iter().flatten().next().cloned().filter(|header| {
            header.geometry.is_sound() && usize::from(header.index) < header.geometry.seats.len()
        }) else {
            return Ok(None);
        };
        let root = (0..2)
            .filter_map(|copy| Some((parse::<Root>(store, block(ROOTS[copy]))?, copy)))
            .filter(|(root, _)| root.reached.len() == header.geometry.seats.len())
            .max_by_key(|(root, _)| root.epoch);
        // A second header and little else is what remains when a namespace is put to another use.
        if headers[0].is_none() && root.is_none() {
            return Ok(None);
        }
        let bad_headers = (0..2).filter(|&copy| headers[copy].is_none()).map(|copy| HEADERS[copy]);
        Ok(Some(Self {
            store,
            bad_headers: bad_headers.collect(),
            header,
            claim: parse(store, block(CLAIM)),
            beat: parse(store, block(BEAT)),
            root,
        }))
    }

    pub fn index(&self) -> usize {
        self.header.index.into()
    }

    /// Whether its drive is smaller than when it became a member.
    pub fn has_shrunk(&self, link: &Link) -> bool {
        link.blocks() < self.header.geometry.seats[self.index()].blocks
    }

    pub fn root(&self) -> Option<&Root> {
        self.root.as_ref().map(|(root, _)| root)
    }

    /// The highest term that the drive has heard of.
    pub fn term(&self) -> u64 {
        let claimed = self.claim.map_or(0, |claim| claim.term);
        claimed.max(self.root().map_or(0, |root| root.epoch.term))
    }

    /// Whether the last mount to claim the drive has left.
    pub fn is_released(&self) -> bool {
        self.claim.zip(self.beat).is_some_and(|(c, beat)| beat.released && beat.holder == c.holder)
    }
}

pub fn parse<T: Framed>(store: Id, block: &[u8]) -> Option<T> {
    T::unseal(store, block).map(|(value, _)| value)
}
