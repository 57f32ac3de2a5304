use crate::fake::fabric::{Block, Fabric, Node};
use crate::fake::packet::toeplitz;
use crate::fake::virtio::*;
use crate::fake::{clock, memory, message};
use gimbal_drivers::dma::DmaBuf;
use gimbal_drivers::mmio::Mmio;
use gimbal_drivers::nic::{HEADROOM, NicInfo, NicQueue, Offload, Outgoing};
use gimbal_drivers::steering::Route;
use gimbal_drivers::virtio::{self, Error, Net, NetQueue, Options};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::cell::RefCell;
use std::rc::Rc;

const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<NetQueue<Mmio>>();
};

const PLAIN: u64 = VERSION_1 | MAC;
const OFFLOADS: u64 = CSUM | HOST_TSO4 | GUEST_CSUM | GUEST_TSO4;

type Started = (Rc<RefCell<Card>>, Net<Block>);

fn start(card: Card, node: Node, options: Options) -> Result<Started, Error> {
    let card = Rc::new(RefCell::new(card));
    let (mut fabric, function) = Fabric::plug(node.backed_by(card.clone()));
    assert!(virtio::is_net(&function));
    let net = Net::start(&mut fabric, &function, &options, &mut memory::arena(1 << 20), &clock());
    assert_eq!(fabric.look(function.address, Node::may_dma), net.is_ok());
    Ok((card, net?))
}

fn one_pair(features: u64, size: u16) -> (Rc<RefCell<Card>>, NetQueue<Block>) {
    let (card, mut net) =
        start(Card::new(PLAIN | features, 1, size), node(0), Options::default()).unwrap();
    (card, net.queues.remove(0))
}

fn buffer(frame_len: usize) -> DmaBuf {
    memory::arena(HEADROOM + frame_len + 128).buffer(HEADROOM + frame_len, 64).unwrap()
}

fn outgoing(mut buffer: DmaBuf, frame: &[u8], offload: Offload) -> Outgoing {
    buffer[HEADROOM..][..frame.len()].copy_from_slice(frame);
    Outgoing { buffer, len: frame.len() as u32, offload }
}

#[test]
fn a_card_that_offers_everything_is_steered_by_port() {
    let routes = [0, 1, 2, 3].map(|queue| Route { port: 4420 + queue, queue });
    let interrupts = [0, 1, 2, 3].map(message);
    let options = Options {
        pairs: 4,
        interrupts: &interrupts,
        routes: &routes,
        large_receives: true,
        ..Options::default()
    };
    let (card, mut net) = start(Card::new(u64::MAX, 8, 4096), node(3), options).unwrap();
    let info = NicInfo {
        mac: ADDRESS,
        mtu: 9000,
        checksums: true,
        segments_up_to: Some(65549),
        receives_up_to: 65550,
        receive_slots: 1024,
    };
    assert_eq!((net.info, net.queues.len(), net.interrupts, net.steered), (info, 3, true, true));
    net.queues[2].post(buffer(65550));
    net.queues[2].flush();
    card.borrow_mut().deliver(2, 1, &[7; 65549]);
    assert_eq!(net.queues[2].receive().unwrap().len, 65549);

    let card = card.borrow();
    assert_eq!(card.accepted, PLAIN | OFFLOADS | MTU | CTRL_VQ | MQ | RSS | EVENT_IDX | PLATFORM);
    assert!(card.queues[..7].iter().map(|queue| queue.vector).eq([0, 0, 1, 1, 2, 2, 0xffff]));
    let queues = [4420u16, 4421, 4422, 4423, 80].map(|port| {
        let flow = [&[0xc3; 10][..], &port.to_be_bytes()].concat();
        card.table[toeplitz(&card.key, &flow) as usize % card.table.len()]
    });
    assert_eq!((queues, card.live_pairs), ([0, 1, 2, 0, 0], 3));
}

#[test]
fn a_card_that_offers_nothing_gives_one_plain_pair() {
    let spare_mac = Some([2, 0, 0, 0, 0, 1]);
    let options = Options {
        pairs: 4,
        interrupts: &[message(0)],
        large_receives: true,
        spare_mac,
        ..Options::default()
    };
    let (_, net) = start(Card::new(VERSION_1, 4, 256), node(0), options).unwrap();
    let NicInfo { mac, mtu, checksums, segments_up_to, receives_up_to, .. } = net.info;
    assert_eq!(
        (Some(mac), mtu, checksums, segments_up_to, receives_up_to),
        (spare_mac, 1500, false, None, 1514)
    );
    assert_eq!((net.queues.len(), net.interrupts), (1, false));
}

#[test]
fn every_mix_of_features_is_negotiated_by_the_rules() {
    let features = [CSUM, HOST_TSO4, GUEST_CSUM, GUEST_TSO4, CTRL_VQ, MQ, RSS];
    for mix in 0..1 << features.len() {
        let offered = (0..)
            .zip(features)
            .fold(PLAIN, |all, (bit, feature)| all | ((mix >> bit & 1) * feature));
        let options = Options { pairs: 2, large_receives: true, ..Options::default() };
        let (card, net) = start(Card::new(offered, 3, 8), node(0), options).unwrap();
        let offers = |features| offered & features == features;
        let pairs = if offers(CTRL_VQ | MQ) || offers(CTRL_VQ | RSS) { 2 } else { 1 };
        assert_eq!((net.queues.len(), card.borrow().live_pairs), (pairs, pairs as u16));
        assert_eq!(net.steered, pairs == 1 || offers(RSS));
        assert_eq!(net.info.segments_up_to.is_some(), offers(CSUM | HOST_TSO4));
        assert_eq!(net.info.receives_up_to > 1514, offers(GUEST_CSUM | GUEST_TSO4));
    }
}

#[test]
fn the_mtu_is_the_wish_within_the_cards() {
    for (offered, wish, expected) in [
        (0, 9000, (9000, 9014)),
        (0, 576, (576, 1514)),
        (MTU, 1500, (1500, 9014)),
        (MTU, 9600, (9000, 9014)),
    ] {
        let options = Options { mtu: Some(wish), ..Options::default() };
        let (_, net) =
            start(Card::new(PLAIN | OFFLOADS | offered, 1, 8), node(0), options).unwrap();
        assert_eq!((net.info.mtu, net.info.receives_up_to), expected);
    }
}

#[test]
fn absurd_or_missing_settings_are_passed_over() {
    let options = Options { pairs: 2, ..Options::default() };
    let mut zeroed = Card::new(u64::MAX, 2, 8);
    zeroed.settings[6..].fill(0);
    let short = node(0).with(|node| node.config[DEVICE_CAPABILITY + 3] = 6);
    for (card, node) in [(zeroed, node(0)), (Card::new(u64::MAX, 2, 8), short)] {
        let (card, net) = start(card, node, options).unwrap();
        assert_eq!((net.queues.len(), net.info.mtu), (1, 1500));
        assert_eq!(card.borrow().accepted & (MTU | MQ | RSS), 0);
    }
}

#[test]
fn a_card_that_fails_to_start_names_the_cause() {
    let options = Options { pairs: 2, interrupts: &[message(0); 2], ..Options::default() };
    let cause = |card, node| start(card, node, options).err().unwrap();
    for (fault, error) in [
        (Fault::NeverResets, Error::Timeout("its reset")),
        (Fault::RefusesFeatures, Error::Refused("our choice of features")),
        (Fault::RefusesVectors, Error::Refused("an interrupt vector")),
        (Fault::RefusesCommands, Error::Refused("setting up its queue pairs")),
        (Fault::IgnoresCommands, Error::Timeout("setting up its queue pairs")),
    ] {
        let mut card = Card::new(u64::MAX, 2, 8);
        card.fault = Some(fault);
        assert_eq!(cause(card, node(2)), error);
    }
    assert_eq!(cause(Card::new(MAC, 1, 8), node(2)), Error::Legacy);
    assert_eq!(cause(Card::new(VERSION_1, 1, 8), node(2)), Error::NoAddress);
    assert_eq!(cause(Card::new(PLAIN, 1, 0), node(2)), Error::BadQueue(0));
    for (word, value, error) in [
        (COMMON_CAPABILITY + 2, 1, Error::Legacy),
        (COMMON_CAPABILITY + 3, u32::MAX, Error::Legacy),
        (NOTIFY_CAPABILITY + 4, 1, Error::BadQueue(0)),
        (NOTIFY_CAPABILITY + 4, 1 << 31, Error::BadQueue(0)),
    ] {
        assert_eq!(
            cause(Card::new(PLAIN, 1, 8), node(2).with(|node| node.config[word] = value)),
            error
        );
    }
}

/// The Internet checksum's sum, word by word.
fn sum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    let total: u64 = bytes.chunks(2).map(word).sum();
    ((total - 1) % 0xffff + 1) as u16
}

#[test]
fn offloaded_frames_carry_their_header_and_pseudo_header_sum() {
    let (card, mut queue) = one_pair(OFFLOADS, 8);
    let (mut random, mut spare) = (SmallRng::seed_from_u64(1), buffer(65549));
    for round in 0..300 {
        let len = [66, 1514, 1515, 65549, random.random_range(66..65549)][round % 5];
        let mut frame = vec![0xff; len];
        if round >= 15 {
            random.fill(&mut frame[..66]);
        }
        (frame[46], frame[50], frame[51]) = (8 << 4, 0, 0);
        let offload = [Offload::None, Offload::Checksum, Offload::Segment { mss: 1448 }][round % 3];
        queue.send(outgoing(spare, &frame, offload));
        queue.flush();
        let sent = card.borrow_mut().transmit(0).unwrap();
        spare = queue.reclaim().unwrap();

        let header: [u16; 6] = match offload {
            Offload::None => [0; 6],
            Offload::Segment { .. } if len > 1514 => [0x101, 66, 1448, 34, 16, 0],
            _ => [1, 0, 0, 34, 16, 0],
        };
        if offload != Offload::None {
            let pseudo = [&frame[26..34], &[0, 6], &((len - 34) as u16).to_be_bytes()].concat();
            frame[50..52].copy_from_slice(&sum(&pseudo).to_be_bytes());
        }
        assert_eq!(sent[..12], header.map(u16::to_le_bytes).concat());
        assert!(sent[12..] == frame);
    }
}

#[test]
fn only_a_card_that_checks_checksums_is_believed() {
    for (features, flags, verified) in
        [(GUEST_CSUM, 0, false), (GUEST_CSUM, 1, true), (GUEST_CSUM, 2, true), (0, 3, false)]
    {
        let (card, mut queue) = one_pair(features, 8);
        queue.post(buffer(1514));
        queue.flush();
        card.borrow_mut().deliver(0, flags, &[9; 1514]);
        let frame = queue.receive().unwrap();
        assert_eq!(
            (frame.len, frame.verified, &frame.buffer[HEADROOM..]),
            (1514, verified, &[9; 1514][..])
        );
    }
}

#[test]
fn false_used_entries_lose_no_buffer() {
    let (card, mut queue) = one_pair(0, 8);
    for len in [0, 11, 12 + 1515, u32::MAX] {
        queue.post(buffer(1514));
        queue.flush();
        let id = card.borrow_mut().take(0).unwrap().0.into();
        for id in [8, id | 1 << 16, id + 1, id, id] {
            card.borrow_mut().give_back(0, id, len);
        }
        let lens = [(); 6].map(|()| queue.receive().map(|frame| frame.len));
        assert_eq!(lens, [None, None, None, Some(0), None, None]);
    }
    assert_eq!(queue.stray_completions(), 16);
}

#[test]
fn arming_reports_what_has_already_happened() {
    let (card, mut queue) = one_pair(EVENT_IDX, 2);
    queue.post(buffer(60));
    for _ in 0..2 {
        assert!(queue.can_send());
        queue.send(outgoing(buffer(60), &[0; 60], Offload::None));
    }
    queue.flush();
    assert!(!queue.can_send() && queue.arm(true) && queue.arm(false));
    card.borrow_mut().transmit(0).unwrap();
    assert_eq!(card.borrow().queues[1].interrupts, 0);
    assert!(queue.arm(false) && !queue.arm(true));
    card.borrow_mut().deliver(0, 0, &[0; 60]);
    assert!(!queue.arm(false));
}

#[test]
fn a_reminder_makes_up_for_a_missed_notification() {
    let (card, mut queue) = one_pair(EVENT_IDX, 16);
    let notified = || [0, 1].map(|ring| card.borrow().queues[ring].notifications);
    let mut offer = || {
        queue.post(buffer(60));
        queue.send(outgoing(buffer(60), &[0; 60], Offload::None));
        queue.flush();
    };
    offer();
    card.borrow_mut().queues.iter_mut().for_each(|ring| ring.notifications = 0);
    offer();
    assert_eq!(notified(), [0, 0]);
    queue.remind();
    assert_eq!(notified(), [1, 1]);
}

/// Echoes frames until the 16-bit indexes have wrapped, with either side asleep at random.
#[test]
fn no_signal_is_lost_or_wasted_across_the_wrap() {
    for features in [0, EVENT_IDX] {
        let (card, mut queue) = one_pair(features, 16);
        let signals = || {
            let [receive, transmit, ..] = card.borrow().queues[..] else { unreachable!() };
            [receive.interrupts, transmit.notifications, transmit.interrupts]
                .map(|count| count != 0)
        };
        (0..16).for_each(|_| queue.post(buffer(60)));
        let (mut random, mut next, mut card_sleeps) = (SmallRng::seed_from_u64(2), 0u32, true);
        while next < 66_000 {
            queue.flush();
            let [on_arrival, on_reclaim]: [bool; 2] = random.random();
            assert!(!on_arrival || queue.arm(false));
            let batch = next..next + random.random_range(1..=16);
            next = batch.end;
            batch.clone().for_each(|number| card.borrow_mut().deliver(0, 0, &number.to_le_bytes()));
            let arrival_signalled = signals()[0];
            while let Some(frame) = queue.receive() {
                queue.send(Outgoing {
                    buffer: frame.buffer,
                    len: frame.len,
                    offload: Offload::None,
                });
            }
            queue.flush();
            assert!(!on_reclaim || queue.arm(true));
            for number in batch {
                assert_eq!(card.borrow_mut().transmit(0).unwrap()[12..], number.to_le_bytes());
            }
            while let Some(buffer) = queue.reclaim() {
                queue.post(buffer);
            }
            let [_, notified, reclaim_signalled] = signals();
            assert_eq!((notified, reclaim_signalled), (card_sleeps, on_reclaim), "at {next}");
            assert_eq!(arrival_signalled, on_arrival, "at {next}");

            card_sleeps = random.random();
            assert!(!card_sleeps || card.borrow_mut().transmit(0).is_none());
            // Arming for reclaims armed for arrivals too, and one arrival uses that up.
            if on_reclaim {
                queue.flush();
                card.borrow_mut().deliver(0, 0, &[]);
                let frame = queue.receive().unwrap();
                queue.post(frame.buffer);
            }
            for queue in &mut card.borrow_mut().queues {
                (queue.interrupts, queue.notifications) = (0, 0);
            }
        }
    }
}
