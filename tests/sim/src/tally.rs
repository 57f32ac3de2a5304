//! Counts the situations that runs reach. A check proves nothing about one that never arises.

use std::{fmt, ops::AddAssign, ops::Index};

macro_rules! situations {
    ($($name:ident $text:literal,)*) => {
        /// A kind of situation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Seen {
            $(#[doc = $text] $name,)*
        }

        impl Seen {
            /// Every kind, with its description.
            pub const ALL: &[(Self, &str)] = &[$((Self::$name, $text),)*];
        }
    };
}

situations! {
    Run "runs",
    SeveralCores "runs on several cores",
    DepthOne "runs of one host at depth 1",
    Sleep "sleeps checked for work left behind",
    Read "reads checked",
    CapsuleWrite "writes in a capsule",
    RequestedWrite "writes after an R2T",
    Fua "changes with FUA",
    Flush "flushes that vouched for something",
    Zeroes "write zeroes",
    Deallocate "deallocations",
    Aborted "commands aborted",
    Digests "controllers with digests",
    Authenticated "queues authenticated",
    Shutdown "shutdowns",
    Reset "resets under load",
    Abandoned "writes left behind by a host that reconnected",
    Twin "controllers made by a host that keeps two",
    Stale "segments that arrived after their host had reconnected",
    Challenged "responses whose common header came alone, as in a challenge",
    Vanished "hosts that vanished in mid-PDU",
    Deaf "hosts that stopped reading",
    Withheld "connections closed for an unanswered R2T",
    Loitered "connections closed for an unfinished handshake",
    BadCommand "bad commands given the right status",
    BadDigest "writes refused for their digest",
    Terminated "broken streams given the right termination request",
    KeepAliveExpired "controllers ended by their keep-alive timer",
    PortFull "reports of a full port",
    Lost "segments lost",
    Damaged "segments damaged",
    Reordered "segments delayed past others",
    Duplicated "segments duplicated",
    HostWindowShut "zero windows from hosts",
    TargetWindowShut "zero windows from the target",
    RingFull "times that a transmit ring was full",
    LinkFlap "link flaps",
    MediaError "media errors",
    DriveHung "resets of a drive that hung",
    DriveFatal "resets of a drive in a fatal state",
    DriveFailed "drives given up",
    LateDma "transfers by a drive that was being reset or given up",
    FlushRefused "flushes refused after a drive lost its cache",
    PowerCut "power cuts under load",
    CacheLost "cached writes lost",
    Torn "writes torn",
    VolumeMade "volumes made",
    VolumeInPieces "volumes in several extents",
    VolumeDeleted "volumes deleted",
    Revoked "commands failed by the deletion of their volume",
}

/// How often each situation has arisen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally([u64; Seen::ALL.len()]);

impl Tally {
    pub(crate) fn add(&mut self, seen: Seen) {
        self.0[seen as usize] += 1;
    }
}

impl Default for Tally {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Index<Seen> for Tally {
    type Output = u64;

    fn index(&self, seen: Seen) -> &u64 {
        &self.0[seen as usize]
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Seen::ALL.iter().try_for_each(|&(seen, text)| writeln!(f, "{:>10}  {text}", self[seen]))
    }
}
