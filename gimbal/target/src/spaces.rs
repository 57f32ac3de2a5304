//! The namespaces that hosts see, and where their blocks lie on the drive.
//!
//! A whole namespace of the drive and a volume differ only in who may see them and in their runs.

use crate::{Export, Namespace};
use alloc::{vec, vec::Vec};
use gimbal_roster::{MAX_NSID, Use, Volume, label_guard::GUARDED_BYTES};
use uuid::Uuid;

/// The id under which the target itself reaches the drive's first namespace. No host can use it.
pub(crate) const RAW_NSID: u32 = u32::MAX - 1;

/// Who asks for a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Viewer {
    /// A host that is in no tenant's list.
    Stranger,
    Tenant(Uuid),
    /// The target itself.
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Audience {
    /// Every host that is admitted to the drive.
    Hosts,
    Only(Viewer),
}

/// Blocks `from..to` of a namespace, which are consecutive on the drive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Run {
    pub from: u64,
    pub to: u64,
    /// Added to a block's number, wrapping, it gives the drive's.
    pub shift: u64,
}

/// All that a plain read or write needs to know. A queue keeps the one that it used last.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Route {
    pub run: Run,
    pub nsid: u32,
    pub drive_nsid: u32,
    pub max_blocks: u32,
    pub block_shift: u8,
}

impl Route {
    #[inline]
    pub fn takes(&self, nsid: u32, lba: u64, blocks: u32) -> bool {
        let Run { from, to, .. } = self.run;
        nsid == self.nsid
            && from <= lba
            && lba < to
            && u64::from(blocks) <= to - lba
            && blocks <= self.max_blocks
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Space {
    pub nsid: u32,
    pub id: Uuid,
    pub blocks: u64,
    /// The drive's namespace that holds it.
    pub base: Namespace,
    /// In order, and without gaps.
    pub runs: Vec<Run>,
    /// Data in the blocks below this passes the label guard.
    pub guarded: u64,
    audience: Audience,
}

impl Space {
    fn whole(base: &Namespace, nsid: u32, audience: Audience, guarded_bytes: u64) -> Self {
        let runs = vec![Run { from: 0, to: base.blocks, shift: 0 }];
        let guarded = guarded_bytes >> base.block_shift;
        Self { nsid, id: base.id, blocks: base.blocks, base: base.clone(), runs, guarded, audience }
    }

    fn volume(base: &Namespace, volume: &Volume) -> Self {
        let mut end = 0;
        let runs = volume.extents.iter().map(|extent| {
            let from = end;
            end += extent.len >> base.block_shift;
            Run { from, to: end, shift: (extent.start >> base.block_shift).wrapping_sub(from) }
        });
        let mut runs: Vec<Run> = runs.collect();
        let blocks = end.min(volume.bytes >> base.block_shift);
        runs.iter_mut().for_each(|run| run.to = run.to.min(blocks));
        let audience = Audience::Only(Viewer::Tenant(volume.tenant));
        Self {
            nsid: volume.nsid,
            id: volume.id,
            blocks,
            base: base.clone(),
            runs,
            guarded: 0,
            audience,
        }
    }

    pub fn is_for(&self, viewer: Viewer) -> bool {
        match self.audience {
            Audience::Hosts => viewer != Viewer::System,
            Audience::Only(owner) => viewer == owner,
        }
    }

    pub fn holds(&self, lba: u64, blocks: u32) -> bool {
        lba.checked_add(blocks.into()).is_some_and(|end| end <= self.blocks)
    }

    /// The run with this block, which the namespace must hold.
    pub fn run(&self, lba: u64) -> Run {
        self.runs[self.runs.partition_point(|run| run.to <= lba)]
    }
}

/// In rising order of id.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spaces {
    all: Vec<Space>,
    /// What Identify gives as the highest id. It is fixed while a host is connected.
    pub highest: u32,
}

impl Spaces {
    pub fn new(export: &Export, used: &Use) -> Self {
        let Some(first) = export.namespaces().first() else { return Self::default() };
        let mut all: Vec<Space> = match used {
            Use::Withheld => Vec::new(),
            Use::Volumes(volumes) => {
                volumes.iter().map(|volume| Space::volume(first, volume)).collect()
            }
            Use::Whole => {
                // Every one is guarded, since any may one day be the first.
                let whole = |base: &Namespace| {
                    Space::whole(base, base.nsid, Audience::Hosts, GUARDED_BYTES)
                };
                export.namespaces().iter().map(whole).collect()
            }
        };
        all.sort_unstable_by_key(|space| space.nsid);
        let highest = if matches!(used, Use::Whole) {
            all.last().map_or(0, |space| space.nsid)
        } else {
            MAX_NSID
        };
        all.push(Space::whole(first, RAW_NSID, Audience::Only(Viewer::System), 0));
        Self { all, highest }
    }

    /// A namespace, whoever it is for.
    pub fn get(&self, nsid: u32) -> Option<&Space> {
        self.all.binary_search_by_key(&nsid, |space| space.nsid).ok().map(|at| &self.all[at])
    }

    /// Someone else's namespace is the same as none.
    pub fn find(&self, viewer: Viewer, nsid: u32) -> Option<&Space> {
        self.get(nsid).filter(|space| space.is_for(viewer))
    }

    pub fn seen_by(&self, viewer: Viewer) -> impl Iterator<Item = &Space> {
        self.all.iter().filter(move |space| space.is_for(viewer))
    }

    /// The namespaces that `other` lacks, or has with another identity, size or owner.
    pub fn unlike<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Space> {
        let same = |space: &Space| {
            other.get(space.nsid).is_some_and(|it| {
                (it.id, it.blocks, it.audience) == (space.id, space.blocks, space.audience)
            })
        };
        self.all.iter().filter(move |space| !same(space))
    }
}
