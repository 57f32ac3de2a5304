//! Finds lost segments, which smoltcp alone mostly leaves to its retransmission timeout.
//!
//! It waits for three identical acknowledgements, and a host that is sending commands, or that
//! got only the start of a reply, never sends those. So the host's selective acknowledgements
//! (RFC 2018) are read here. Where they leave doubt, or nothing comes, the host is sent a probe:
//! one byte that it already has. Linux answers at once and names that byte as a duplicate
//! (RFC 2883), so whatever was sent before the probe and is missing from the answer is lost.

use crate::frame::Blocks;
use smoltcp::wire::TcpSeqNumber;

/// Ticks without progress after which the host is probed.
const PATIENCE: u8 = 3;
/// Reordering is not expected to let this many segments overtake another (RFC 6675).
const OVERTAKING: u32 = 3;
/// A lost tail goes again one segment for each probe. The timeout is quicker for a longer one.
const LONGEST_TAIL: u32 = 3;

/// What has been done about the first byte that the host lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Gap {
    #[default]
    Unseen,
    Probed,
    Resent,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    byte: TcpSeqNumber,
    /// The end of the segment that was sent last before it.
    follows: TcpSeqNumber,
}

#[derive(Debug, Default)]
pub(super) struct Recovery {
    /// The first byte that the host lacks. The next two fields start again when it changes.
    first: TcpSeqNumber,
    ticks: u8,
    gap: Gap,
    unanswered: Option<Probe>,
    pub wants_probe: bool,
}

/// How far `to` is past `from`, if at all. Subtraction would panic on what a host can send.
fn span(from: TcpSeqNumber, to: TcpSeqNumber) -> u32 {
    to.0.wrapping_sub(from.0).max(0) as u32
}

impl Recovery {
    fn follow(&mut self, acknowledged: TcpSeqNumber) {
        if self.first != acknowledged {
            (self.first, self.ticks, self.gap) = (acknowledged, 0, Gap::Unseen);
        }
    }

    /// A tick has passed with data waiting for the host, which has `acknowledged` so much.
    pub fn tick(&mut self, acknowledged: TcpSeqNumber) {
        self.follow(acknowledged);
        self.ticks = self.ticks.saturating_add(1);
        self.wants_probe |= self.ticks == PATIENCE;
    }

    /// Takes a selective acknowledgement, and says whether to send the first missing segment again.
    pub fn hear(&mut self, acknowledged: TcpSeqNumber, blocks: &Blocks, mss: u32) -> bool {
        self.follow(acknowledged);
        let beyond = blocks.iter().flatten().filter(|block| block.start > acknowledged);
        let overtaken =
            beyond.fold(0u32, |sum, block| sum.saturating_add(span(block.start, block.end)));
        let answered =
            self.unanswered.take_if(|probe| blocks[0] == Some(probe.byte..probe.byte + 1));
        let lost = match answered {
            Some(probe) => {
                overtaken > 0
                    || (1..=LONGEST_TAIL * mss).contains(&span(acknowledged, probe.follows))
            }
            None => self.gap != Gap::Resent && overtaken > (OVERTAKING - 1) * mss,
        };
        if lost {
            (self.gap, self.unanswered, self.wants_probe) = (Gap::Resent, None, false);
        } else if overtaken > 0 && self.gap == Gap::Unseen {
            (self.gap, self.wants_probe) = (Gap::Probed, true);
        }
        lost
    }

    /// Chooses the byte for a probe, from where the last segment ended and how much the socket
    /// holds. It is one that the host has acknowledged, whatever else the host has said: a byte
    /// that it had yet to get would enter its stream.
    pub fn probe(&mut self, follows: TcpSeqNumber, queued: usize) -> TcpSeqNumber {
        // Linux would take a segment that ends at its next byte for a valid one.
        let byte = follows - (queued + 2);
        (self.unanswered, self.wants_probe) = (Some(Probe { byte, follows }), false);
        byte
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MSS: u32 = 1000;

    /// Sequence numbers wrap in the middle of each test.
    fn at(offset: i32) -> TcpSeqNumber {
        TcpSeqNumber((i32::MAX - 1500).wrapping_add(offset))
    }

    fn hear(recovery: &mut Recovery, acknowledged: i32, blocks: &[(i32, i32)]) -> bool {
        let blocks = [0, 1, 2].map(|n| blocks.get(n).map(|&(start, end)| at(start)..at(end)));
        recovery.hear(at(acknowledged), &blocks, MSS)
    }

    /// Has sent `bytes`, none of them acknowledged, and then a probe of byte -2.
    fn probed(bytes: i32) -> Recovery {
        let mut recovery = Recovery::default();
        assert_eq!(recovery.probe(at(bytes), bytes as usize), at(-2));
        recovery
    }

    #[test]
    fn each_gap_that_three_segments_have_overtaken_is_filled_once() {
        let recovery = &mut Recovery::default();
        assert!(!hear(recovery, 0, &[(1000, 3000)]));
        assert!(hear(recovery, 0, &[(4000, 5000), (1000, 3000)]));
        assert!(!hear(recovery, 0, &[(4000, 9000), (1000, 3000)]));
        assert!(hear(recovery, 3000, &[(4000, 9000)]));
        assert!(!recovery.wants_probe);
    }

    #[test]
    fn a_small_gap_is_filled_only_if_a_probe_overtakes_it_too() {
        for (acknowledged, answer, lost) in
            [(0, &[(-2, -1), (1000, 2000)][..], true), (2000, &[(-2, -1)], false)]
        {
            let recovery = &mut Recovery::default();
            assert!(!hear(recovery, 0, &[(1000, 2000)]) && recovery.wants_probe);
            recovery.probe(at(2000), 2000);
            assert!(!hear(recovery, 0, &[(1000, 2000)]) && !recovery.wants_probe);
            assert_eq!(hear(recovery, acknowledged, answer), lost);
        }
    }

    #[test]
    fn a_short_tail_is_lost_if_the_answer_to_a_probe_lacks_it() {
        assert!(hear(&mut probed(9000), 8000, &[(-2, -1)]));
        assert!(!hear(&mut probed(9000), 9000, &[(-2, -1)]));
        assert!(!hear(&mut probed(9000), 0, &[(-2, -1)]));
        assert!(!hear(&mut probed(9000), 8000, &[(0, 1000)]), "that is another duplicate");
    }

    #[test]
    fn a_stall_draws_one_probe() {
        let mut recovery = Recovery::default();
        let mut probes = |acknowledged, ticks| {
            let tick = |_: &u32| {
                recovery.tick(at(acknowledged));
                core::mem::take(&mut recovery.wants_probe)
            };
            (0..ticks).filter(tick).count()
        };
        assert_eq!([probes(0, 2), probes(1, 1000), probes(2, 3)], [0, 1, 1]);
    }

    #[test]
    fn nonsense_blocks_do_not_panic() {
        let wide = (1, i32::MAX);
        assert!(hear(&mut Recovery::default(), 0, &[wide, wide, wide]));
        assert!(!hear(&mut Recovery::default(), 0, &[(9000, 1000), (i32::MIN, 0)]));
    }
}
