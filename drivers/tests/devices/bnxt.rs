use crate::fake::bnxt::{ADDRESS, Card, Fault, Firmware, clock, node};
use crate::fake::fabric::{Block, Fabric, Node};
use crate::fake::packet::{self, tcp_frame};
use crate::fake::{memory, message};
use gimbal_drivers::bnxt::{self, Error, Link, Net, NetQueue, Options, Status};
use gimbal_drivers::dma::DmaBuf;
use gimbal_drivers::mmio::Mmio;
use gimbal_drivers::nic::{HEADROOM, NicInfo, NicQueue, Offload, Outgoing};
use gimbal_drivers::steering::Route;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<NetQueue<Mmio>>();
};

const PHY_CFG: u16 = 0x20;
const RSS_CFG: u16 = 0x46;
const AGGINT_PARAMS: u16 = 0x53;
const RSS_CTX_ALLOC: u16 = 0x70;
const RESOURCE_QCAPS: u16 = 0x190;
const TWO_QUEUES: Options = Options {
    pairs: 2,
    interrupts: &[],
    routes: &[Route { port: 4421, queue: 1 }],
    large_receives: false,
    mtu: None,
    spare_mac: None,
};

type Shared = Rc<RefCell<Card>>;

fn card(change: impl FnOnce(&mut Firmware)) -> Shared {
    let card = Shared::default();
    change(&mut card.borrow_mut().firmware);
    card
}

fn start(card: &Shared, options: Options) -> Result<Net<Block>, Error> {
    let (mut fabric, function) = Fabric::plug(node(card, 3).stale());
    let net =
        Net::start(&mut fabric, &function, &options, &mut memory::arena(1 << 20), &clock(card));
    assert_eq!(fabric.look(function.address, Node::may_dma), net.is_ok());
    net
}

/// A queue with an interrupt, and with this many receive buffers posted.
fn one_queue(posted: usize) -> (Shared, NetQueue<Block>) {
    let (card, options) =
        (Shared::default(), Options { interrupts: &[message(0)], ..Options::default() });
    let mut queue = start(&card, options).unwrap().queues.remove(0);
    post(&mut queue, posted, 1522);
    (card, queue)
}

fn buffers(count: usize, frame_len: usize) -> Vec<DmaBuf> {
    let mut arena = memory::arena(count * (HEADROOM + frame_len + 64));
    (0..count).map(|_| arena.buffer(HEADROOM + frame_len, 64).unwrap()).collect()
}

fn post(queue: &mut NetQueue<Block>, count: usize, frame_len: usize) {
    buffers(count, frame_len).into_iter().for_each(|buffer| queue.post(buffer));
    queue.flush();
}

fn outgoing(mut buffer: DmaBuf, frame: &[u8], offload: Offload) -> Outgoing {
    buffer[HEADROOM..][..frame.len()].copy_from_slice(frame);
    Outgoing { buffer, len: frame.len() as u32, offload }
}

/// What comes out on the wire.
fn transmit(
    card: &Shared,
    queue: &mut NetQueue<Block>,
    frame: &[u8],
    offload: Offload,
) -> Vec<Vec<u8>> {
    queue.send(outgoing(buffers(1, frame.len().max(128 - HEADROOM)).remove(0), frame, offload));
    queue.flush();
    std::iter::from_fn(|| card.borrow_mut().collect()).collect()
}

/// The queue on which a frame for `port` arrives.
fn queue_of(card: &Shared, net: &mut Net<Block>, port: u16) -> usize {
    net.queues.iter_mut().for_each(|queue| post(queue, 1, 1522));
    assert!(card.borrow_mut().deliver(&tcp_frame(net.info.mac, port, &[])));
    net.queues.iter_mut().position(|queue| queue.receive().is_some()).unwrap()
}

#[test]
fn a_card_gets_a_queue_for_each_vector_and_is_steered_by_port() {
    let routes = [0, 1, 2, 3].map(|queue| Route { port: 4420 + queue, queue });
    let options =
        Options { pairs: 4, interrupts: &[0, 1, 2, 3].map(message), routes: &routes, ..TWO_QUEUES };
    let card = Shared::default();
    let mut net = start(&card, options).unwrap();
    let info = NicInfo {
        mac: ADDRESS,
        mtu: 1500,
        checksums: true,
        segments_up_to: Some(65535),
        receives_up_to: 1522,
        receive_slots: 1023,
    };
    assert_eq!((net.info, net.queues.len(), net.interrupts, net.steered), (info, 3, true, true));
    assert_eq!(
        (net.link.to_string(), net.firmware),
        ("up at 100000 Mb/s".into(), [216, 0, 33, 11])
    );
    assert_eq!(
        [4420, 4421, 4422, 4423, 80].map(|port| queue_of(&card, &mut net, port)),
        [0, 1, 2, 0, 0]
    );
    assert!(net.queues.iter_mut().all(|queue| queue.arm(false)));
    queue_of(&card, &mut net, 4422);
    assert_eq!([0, 1, 2].map(|vector| card.borrow_mut().interrupts(vector)), [0, 0, 1]);
}

#[test]
fn plug_in_cards_are_ours_and_other_generations_are_not() {
    let is_ours =
        |vendor, device| bnxt::is_net(&Fabric::plug(Node::new(vendor, device, 0x02_00_00)).1);
    assert!([0xd802, 0x16d6, 0x16d7].iter().all(|&device| is_ours(0x14e4, device)));
    assert!(
        ![0x168e, 0x1750, 0xd800].iter().any(|&device| is_ours(0x14e4, device))
            && !is_ours(0x8086, 0x16d7)
    );
}

#[test]
fn every_kind_of_firmware_is_brought_up() {
    type Kind = (fn(&mut Firmware), usize, bool);
    let kinds: [Kind; 9] = [
        (|firmware| firmware.short_only = true, 2, true),
        (|firmware| firmware.window = 96, 2, true),
        (|firmware| firmware.window = 256, 2, true),
        (|firmware| firmware.unready = 20, 2, true),
        (
            |firmware| {
                (firmware.interface, firmware.unsupported) =
                    ([1, 8, 0], vec![RESOURCE_QCAPS, AGGINT_PARAMS])
            },
            2,
            true,
        ),
        (|firmware| firmware.most = 1, 1, true),
        (|firmware| firmware.grants = 1, 1, true),
        (|firmware| firmware.unsupported = vec![RSS_CTX_ALLOC], 2, false),
        (|firmware| firmware.unsupported = vec![RSS_CFG], 2, false),
    ];
    for (change, queues, steered) in kinds {
        let card = card(change);
        let mut net = start(&card, TWO_QUEUES).unwrap();
        assert_eq!((net.queues.len(), net.steered, net.interrupts), (queues, steered, false));
        assert_eq!(queue_of(&card, &mut net, 4421), if steered { queues - 1 } else { 0 });
    }
}

#[test]
fn a_card_that_cannot_work_says_why() {
    let failure = |change: fn(&mut Firmware)| start(&card(change), TWO_QUEUES).err().unwrap();
    assert_eq!(failure(|firmware| firmware.unready = u32::MAX), Error::NotReady);
    assert_eq!(failure(|firmware| firmware.interface = [0, 7, 8]), Error::TooOld(0, 7));
    assert_eq!(failure(|firmware| firmware.most = 0), Error::NoResource("completion ring"));
    assert_eq!(failure(|firmware| firmware.grants = 0), Error::NoResource("completion ring"));
    assert_eq!(failure(|firmware| firmware.mac = [0; 6]), Error::NoAddress);
    assert_eq!(
        failure(|firmware| firmware.fault = Some((1, Fault::Refuse(3)))).to_string(),
        "the card's firmware refused FUNC_RESET: access denied"
    );
    assert_eq!(
        failure(|firmware| firmware.fault = Some((3, Fault::Length(16)))),
        Error::Malformed("FUNC_QCAPS")
    );

    let nameless = card(|firmware| firmware.mac = [0xff; 6]);
    let mut net = start(&nameless, Options { spare_mac: Some([2; 6]), ..TWO_QUEUES }).unwrap();
    assert_eq!((net.info.mac, queue_of(&nameless, &mut net, 4421)), ([2; 6], 1));
    let (mut fabric, bare) = Fabric::plug(Node::new(0x14e4, 0xd804, 0x02_00_00));
    let net = Net::start(&mut fabric, &bare, &TWO_QUEUES, &mut memory::arena(0), &clock(&nameless));
    assert_eq!(net.err(), Some(Error::BadBar(0)));
}

#[test]
fn any_command_may_fail_in_any_way() {
    let faulty = |fault| card(|firmware| (firmware.link, firmware.fault) = (false, fault));
    let sound = faulty(None);
    start(&sound, TWO_QUEUES).unwrap();
    for (at, code) in sound.borrow().firmware.log.iter().enumerate() {
        let outcome = |fault| start(&faulty(Some((at, fault))), TWO_QUEUES).err();
        let Some(Error::Timeout(name)) = outcome(Fault::Silence) else { panic!("command {at}") };
        for fault in [Fault::Unfinished, Fault::Length(4), Fault::Length(u16::MAX)] {
            assert_eq!(outcome(fault), Some(Error::Timeout(name)));
        }
        assert_eq!(outcome(Fault::WrongSequence), Some(Error::Malformed(name)));
        let is_optional =
            [PHY_CFG, RSS_CFG, AGGINT_PARAMS, RSS_CTX_ALLOC, RESOURCE_QCAPS].contains(code);
        assert_eq!(
            outcome(Fault::Refuse(4)),
            (!is_optional).then_some(Error::Refused(name, Status(4)))
        );
    }
}

#[test]
fn a_dead_link_is_restarted_only_on_a_port_of_our_own() {
    for (multi_host, forced_speed) in [(false, 0), (false, 250), (true, 0)] {
        let card = card(|firmware| {
            (firmware.link, firmware.multi_host, firmware.forced_speed) =
                (false, multi_host, forced_speed)
        });
        assert_eq!(start(&card, TWO_QUEUES).unwrap().link, Link::Down);
        assert_eq!(card.borrow().firmware.log.contains(&PHY_CFG), !multi_host);
    }
}

#[test]
fn link_changes_wake_the_core_and_lose_no_buffers() {
    let (card, mut queue) = one_queue(1);
    let frame = tcp_frame(ADDRESS, 4420, b"data");
    for up in [false, true] {
        assert!(queue.arm(false) && queue.link_change().is_none());
        card.borrow_mut().set_link(up);
        assert_eq!(card.borrow_mut().interrupts(0), 1);
        assert!(queue.receive().is_none());
        assert_eq!([queue.link_change(), queue.link_change()], [Some(up), None]);
        assert_eq!(transmit(&card, &mut queue, &frame, Offload::None).len(), up.into());
        assert!(queue.reclaim().is_some());
    }
}

#[test]
fn frames_leave_padded_summed_and_cut() {
    let (card, mut queue) = one_queue(0);
    let runt = transmit(&card, &mut queue, &[7; 42], Offload::None);
    assert_eq!(runt, [[&[7; 42][..], &[0; 18]].concat()]);
    let payload = Vec::from_iter((0..65535 - 66).map(|at| (at % 251) as u8));
    for len in [0, 445, 446, 957, 958, 1448, 1449, 1981, 1982, payload.len()] {
        let mut frame = tcp_frame(ADDRESS, 4420, &payload[..len]);
        frame[50..52].fill(0);
        let offload = if len < 1000 { Offload::Checksum } else { Offload::Segment { mss: 1448 } };
        let sent = transmit(&card, &mut queue, &frame, offload);
        assert_eq!(sent.len(), len.div_ceil(1448).max(1));
        assert!(sent.iter().all(|frame| packet::tcp_checksum(frame) == 0));
        assert!(sent.iter().flat_map(|frame| &frame[66..]).eq(&payload[..len]));
    }
}

#[test]
fn a_jumbo_frame_arrives_in_one_buffer() {
    let card = Shared::default();
    let mut net = start(&card, Options { mtu: Some(9600), ..Options::default() }).unwrap();
    assert_eq!((net.info.mtu, net.info.receives_up_to), (9574, 9596));
    let (queue, frame) = (&mut net.queues[0], tcp_frame(ADDRESS, 4420, &[9; 9574 - 52]));
    post(queue, 1, 9596);
    assert!(card.borrow_mut().deliver(&frame));
    let arrived = queue.receive().unwrap();
    assert_eq!(arrived.buffer[HEADROOM..][..arrived.len as usize], frame);
    assert_eq!(transmit(&card, queue, &frame, Offload::Checksum), [frame]);
}

#[test]
fn a_checksum_is_trusted_only_if_it_was_checked_and_nothing_is_wrong() {
    let (card, mut queue) = one_queue(16);
    // A word of the completion, the bits to flip in it, and the outcome.
    for (word, bits, len, verified) in [
        (0, 0, 70, true),
        (2, 1 << 1, 70, false),
        (2, 1 << 2, 70, false),
        (3, 1 << 4, 70, false),
        (3, 1 << 5, 70, false),
        (3, 1 << 12, 70, false),
        (3, 1 << 1, 0, false),
        (3, 1 << 8, 0, false),
        (1, 1 << 1, 0, false),
        (0, 2048 << 16, 0, false),
    ] {
        assert!(
            card.borrow_mut()
                .deliver_with(&tcp_frame(ADDRESS, 1, b"data"), |words| words[word] ^= bits)
        );
        let frame = queue.receive().unwrap();
        assert_eq!((frame.len, frame.verified), (len, verified), "word {word}, bits {bits:#x}");
    }
}

#[test]
fn a_completion_counts_only_once_it_is_whole_and_names_a_lent_buffer() {
    let (card, mut queue) = one_queue(3);
    let complete = |slot| card.borrow_mut().complete(0, slot);
    complete([0x11 | 60 << 16, 0]);
    assert!(queue.receive().is_none() && !queue.arm(false));
    complete([0, 0]);
    assert_eq!(queue.receive().unwrap().len, 60);
    // Again, beyond those lent, a frame that was never sent, and one that skips a buffer.
    [[0x11, 0], [0, 0], [0x11 | 3 << 32, 0], [0, 0], [1 << 6, 0]].into_iter().for_each(complete);
    assert!(queue.receive().is_none() && queue.reclaim().is_none());
    assert_eq!((queue.stray_completions(), queue.failed_sends()), (3, 1));
    [[0x11 | 61 << 16 | 2 << 32, 0], [0, 0]].into_iter().for_each(complete);
    assert_eq!([(); 3].map(|()| queue.receive().map(|frame| frame.len)), [Some(0), Some(61), None]);
}

#[test]
fn rubbish_completions_never_panic_or_make_up_buffers() {
    let mut random = SmallRng::seed_from_u64(1);
    for _ in 0..10 {
        let (card, mut queue) = one_queue(64);
        buffers(64, 60)
            .into_iter()
            .for_each(|buffer| queue.send(outgoing(buffer, &[0; 60], Offload::None)));
        let mut returned = Vec::new();
        for _ in 0..5000 {
            queue.flush();
            let kind = [0x00, 0x11, 0x2e, random.random()][random.random_range(0..4)] & 0x3f;
            let opaque = random.random_range(0..2000u64).wrapping_sub(100);
            let first = kind | u64::from(random.random::<u32>() & !0x3f) | opaque << 32;
            card.borrow_mut().complete(0, [first, random.random::<u64>() & random.random::<u64>()]);
            if let Some(frame) = queue.receive() {
                assert!(HEADROOM + frame.len as usize <= frame.buffer.capacity());
                returned.push(frame.buffer.bus_address());
            }
            returned.extend(queue.reclaim().map(|buffer| buffer.bus_address()));
        }
        returned.sort_unstable();
        assert!((64..=128).contains(&returned.len()) && returned.is_sorted_by(|a, b| a < b));
    }
}

#[test]
fn full_rings_go_round_many_times_in_order() {
    let (card, mut queue) = one_queue(1023);
    let (mut spare, mut random) = (buffers(600, 70), SmallRng::seed_from_u64(2));
    let mut frames = (0u32..).map(|number| tcp_frame([0xff; 6], 1, &number.to_le_bytes()));
    let (mut inward, mut outward) = (VecDeque::new(), VecDeque::new());
    let (mut moved, mut was_full) = (0, [false; 2]);
    while moved < 20_000 {
        let action = random.random_range(0..6);
        for _ in 0..random.random_range(0..1200) {
            match action {
                0 => {
                    let frame = frames.next().unwrap();
                    let is_taken = card.borrow_mut().deliver(&frame);
                    was_full[0] |= !is_taken;
                    inward.extend(is_taken.then_some(frame));
                }
                1 if let Some(frame) = queue.receive() => {
                    assert_eq!(
                        frame.buffer[HEADROOM..][..frame.len as usize],
                        inward.pop_front().unwrap()
                    );
                    queue.post(frame.buffer);
                    moved += 1;
                }
                2 if queue.can_send() => {
                    let frame = outward.push_back_mut(frames.next().unwrap());
                    queue.send(outgoing(spare.pop().unwrap(), frame, Offload::None));
                    was_full[1] |= !queue.can_send();
                }
                3 if let Some(frame) = card.borrow_mut().collect() => {
                    assert_eq!(Some(frame), outward.pop_front())
                }
                4 if let Some(buffer) = queue.reclaim() => spare.push(buffer),
                5 => queue.flush(),
                _ => break,
            }
        }
        assert!(600 - spare.len() >= outward.len(), "a buffer came back before its frame left");
    }
    assert_eq!((was_full, queue.stray_completions()), ([true; 2], 0));
}

#[test]
fn a_core_sleeps_only_with_nothing_to_do_and_a_busy_one_is_left_alone() {
    let (card, mut queue) = one_queue(4);
    let frame = tcp_frame(ADDRESS, 4420, &[]);
    let interrupts = || card.borrow_mut().interrupts(0);
    assert!(card.borrow_mut().deliver(&frame) && !queue.arm(false) && interrupts() == 0);
    // The frame waits in the driver while a buffer behind it is reclaimed.
    transmit(&card, &mut queue, &frame, Offload::None);
    assert!(queue.reclaim().is_some() && !queue.arm(false));
    transmit(&card, &mut queue, &frame, Offload::None);
    assert!(queue.receive().is_some() && queue.receive().is_none());
    assert!(!queue.arm(true) && queue.arm(false) && interrupts() == 0);
    assert!(card.borrow_mut().deliver(&frame) && interrupts() == 1);

    let mut polled = start(&card, Options::default()).unwrap();
    assert!(polled.queues[0].arm(true));
    queue_of(&card, &mut polled, 4420);
    assert_eq!(interrupts(), 0);
}

#[test]
fn the_survey_only_asks() {
    let survey = |card: &Shared| {
        let (mut fabric, function) = Fabric::plug(node(card, 0));
        let answers =
            bnxt::survey(&mut fabric, &function, &mut memory::arena(1 << 16), &clock(card));
        assert!(!fabric.look(function.address, Node::may_dma));
        Vec::from_iter(answers.unwrap().iter().map(ToString::to_string))
    };
    let old =
        card(|firmware| (firmware.short_only, firmware.unsupported) = (true, vec![RESOURCE_QCAPS]));
    let lines = survey(&old);
    assert_eq!(old.borrow().firmware.log, [0x00, 0x15, 0x16, RESOURCE_QCAPS, 0x27]);
    assert!(lines[0].starts_with("VER_GET: 000000000100b000 010a0000d800210b "), "{}", lines[0]);
    assert_eq!(lines[3], "the card's firmware refused FUNC_RESOURCE_QCAPS: not supported");
    let stuck = survey(&card(|firmware| firmware.fault = Some((1, Fault::Silence))));
    assert_eq!(stuck[1..], ["the card's firmware did not answer FUNC_QCAPS in time"]);
}
