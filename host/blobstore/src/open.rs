//! Opens a store: finds its drives, decides whether they are enough, takes the lease and recovers.

use std::cmp::{Ordering, Reverse};
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::{Condvar, Mutex};

use crate::engine::{Engine, State};
use crate::front::{Found, Front};
use crate::journal::{Journal, Survey};
use crate::layout::{Claim, DriveSet, Id, Root, new_id};
use crate::lease::await_silence;
use crate::link::Link;
use crate::members::{Member, Members};
use crate::recover::recover;
use crate::witness::{Testimony, Witness};
use crate::{Drives, Error, Options, Permit, ROOT, Result, Store};

/// What the drives at hand amount to.
struct Verdict {
    root: Root,
    /// Whether the root names this machine's witness.
    witnessed: bool,
    /// The drives to go on with although they are no quorum.
    accepted: DriveSet,
}

fn judge(fronts: &[Front], testimony: Testimony, accept_stale: bool) -> Result<Verdict> {
    let geometry = &fronts.first().ok_or(Error::Unwritable)?.header.geometry;
    let root = fronts.iter().filter_map(Front::root).max_by_key(|root| root.epoch);
    let root = root.ok_or_else(|| Error::Damaged("no drive here has an intact root".into()))?;
    let voters: DriveSet = fronts.iter().filter(|f| f.root.is_some()).map(Front::index).collect();
    let witnessed = root.witness.is_some() && root.witness == testimony.id;
    let doubt = match geometry.vote(voters) {
        _ if voters == geometry.all() => None,
        _ if root.epoch < testimony.floor => Some("they are stale: the others have later changes"),
        Ordering::Less => Some("they are too few to show that they are not stale"),
        Ordering::Equal if !witnessed => {
            Some("without the witness file of the last mount they may be stale")
        }
        _ => None,
    };
    let accepted = match doubt {
        None => DriveSet::default(),
        Some(_) if accept_stale => voters,
        Some(reason) => {
            let (present, total) = (voters.len(), geometry.seats.len());
            return Err(Error::NoQuorum { present, total, reason });
        }
    };
    Ok(Verdict { root: root.clone(), witnessed, accepted })
}

/// The members of the one store that is on these drives, and the names of the other drives.
fn find(drives: Drives, say: &dyn Fn(&str)) -> Result<(Vec<Found>, Vec<String>)> {
    let links: Vec<_> = drives.into_iter().map(Link::new).collect();
    let (mut found, mut strangers) = (Vec::<Found>::new(), Vec::new());
    for (link, front) in links.iter().zip(Front::read_all(&links)) {
        let name = &link.info.name;
        match front {
            Ok(Some(front)) if front.has_shrunk(link) => {
                say(&format!("{name} has shrunk since it was formatted, and is left out"));
            }
            Ok(Some(front)) => {
                for (other, known) in &found {
                    let fault = match known.store == front.store {
                        true if known.index() == front.index() => {
                            "are the same member of the store"
                        }
                        true if known.header.geometry == front.header.geometry => continue,
                        _ => "belong to different stores",
                    };
                    let other = &other.info.name;
                    return Err(Error::Unsuitable(format!(
                        "{other} and {name} {fault}; offer one"
                    )));
                }
                found.push((link.clone(), front));
            }
            Ok(None) => strangers.push(name.clone()),
            Err(error @ Error::Drive { .. }) => say(&error.to_string()),
            Err(error) => return Err(error),
        }
    }
    found.sort_by_key(|(_, front)| front.index());
    if found.is_empty() { Err(Error::NotFormatted) } else { Ok((found, strangers)) }
}

fn summon(options: &Options, store: Id, say: &dyn Fn(&str)) -> Result<Option<Witness>> {
    match options
        .witness_dir
        .as_ref()
        .map(|dir| (dir, Witness::open(dir, store, options.timing.beat)))
    {
        None => {
            say("there is no place for a witness: the store needs most of its drives");
            Ok(None)
        }
        Some((_, Ok(witness))) => Ok(Some(witness)),
        Some((_, Err(error))) if error.kind() == ErrorKind::WouldBlock => Err(Error::InUse),
        Some((dir, Err(error))) => {
            say(&format!("no witness in {dir:?} ({error}): the store needs most of its drives"));
            Ok(None)
        }
    }
}

impl Store {
    /// Opens the store that is on these drives. If its last mount did not close it, this takes up to
    /// [`Timing::takeover`](crate::Timing::takeover) longer.
    pub fn open(drives: Drives, options: Options) -> Result<Self> {
        let say = |line: &str| options.log.iter().for_each(|log| log(line));
        let (mut found, strangers) = find(drives, &say)?;
        let (store, geometry) = (found[0].1.store, found[0].1.header.geometry.clone());
        let mut witness = summon(&options, store, &say)?;
        let testimony = witness.as_ref().map(|witness| witness.testimony).unwrap_or_default();
        let mut timing = options.timing;
        // A mount from here that has let go of the witness is dead, not paused or cut off.
        if testimony.id.is_some()
            && found.iter().map(|(_, f)| f.term()).max() == Some(testimony.term)
        {
            timing.takeover = timing.takeover.min(timing.lease + 2 * timing.beat);
        }
        await_silence(&mut found, &timing, say)?;
        let fronts: Vec<_> = found.iter().map(|(_, front)| front.clone()).collect();
        let Verdict { root, witnessed, accepted } =
            judge(&fronts, testimony, options.accept_stale)?;

        // A quorum has heard of every earlier term. The clock orders mounts that had none.
        let heard = fronts.iter().map(Front::term).fold(testimony.term, u64::max);
        let clock = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let term = heard.saturating_add(1).max(clock.as_micros() as u64);
        if let Some(Err(error)) = witness.as_mut().map(|w| w.save(Testimony { term, ..testimony }))
        {
            say(&format!("cannot write the witness ({error}): the store needs most of its drives"));
            witness = None;
        }
        let testimony = witness.as_ref().map(|witness| witness.testimony).unwrap_or_default();

        let each: Vec<_> = geometry.seats.iter().map(|_| Member::default()).collect();
        for (link, front) in &found {
            each[front.index()].link.get_or_init(|| link.clone());
        }
        let members = Members {
            store,
            claim: Claim { holder: new_id()?, term },
            timing: options.timing,
            permit: Permit::default(),
            witnessed: (witnessed && witness.is_some()).into(),
            accepted,
            each,
            log: options.log,
            ended: Mutex::default(),
            ending: Condvar::new(),
            geometry,
        };
        members.acquire(&found)?;
        let engine = Engine {
            state: Mutex::new(State::new(&members.geometry, strangers)),
            journal: Mutex::new(Journal::new(term, root.reached, None)),
            members,
            balance: options.balance,
            progress: Condvar::new(),
            work: Condvar::new(),
            mending: Mutex::default(),
            tables: Mutex::default(),
            ahead: Mutex::default(),
        };
        Self::start(Arc::new(engine), |engine| {
            engine.load(witness, testimony, options.accept_stale)
        })
    }
}

impl Engine {
    /// Recovers under the lease, and begins an epoch of this mount before any blob is written.
    fn load(
        &self,
        witness: Option<Witness>,
        testimony: Testimony,
        accept_stale: bool,
    ) -> Result<()> {
        let members = &self.members;
        // The last holder may have written since the first look.
        let leased = members.writable();
        let fronts = Survey::take(members, leased).into_fronts();
        let verdict = judge(&fronts, testimony, accept_stale)?;
        members.witnessed.store(verdict.witnessed, SeqCst);

        let mut roots: Vec<_> = fronts.iter().filter_map(Front::root).collect();
        roots.sort_by_key(|root| Reverse(root.epoch));
        roots.dedup_by_key(|root| root.epoch);
        let mut recovered = recover(members, &fronts, &verdict.root, accept_stale);
        for older in roots.iter().skip(1).filter(|_| accept_stale) {
            if let Err(Error::Damaged(what)) = &recovered {
                members.say(format!("{what}: trying an earlier one"));
                recovered = recover(members, &fronts, older, true);
            }
        }
        let (tree, space) = recovered?;

        let absent = members.geometry.all().without(leased);
        for drive in absent.iter() {
            members.say(format!("going on without {}", members.name(drive)));
        }
        let mut state = self.state.lock();
        (state.tree, state.space) = (tree, space);
        if !verdict.accepted.is_empty() {
            // They have a history of their own, which may have reused any block.
            state.tree.extents.doubt(absent);
        }
        let nameless = state.tree.nodes.iter().filter(|&(&n, node)| node.names == 0 && n != ROOT);
        for inode in nameless.map(|(&inode, _)| inode).collect::<Vec<_>>() {
            state.collect(inode).map_err(|error| Error::Damaged(error.to_string()))?;
        }
        drop(state);

        let id = testimony.id.filter(|_| verdict.witnessed).map_or_else(new_id, Ok)?;
        let witness = witness.map(|witness| (witness, id));
        *self.journal.lock() = Journal::new(members.claim.term, verdict.root.reached, witness);
        self.checkpoint()
    }
}
