//! What hosts do wrong, and what the target must do about it. Each starts with commands
//! outstanding.

use super::User;
use super::controller::Controller;
use super::queue::{Lost, Queue};
use super::tcp::{Parting, Socket};
use super::workload::Mix;
use crate::scenario::Mischief;
use crate::{Seen, stage::Stage};
use gimbal_base::{Instant, Span};
use gimbal_wire::Command;
use gimbal_wire::tcp::{CommandCapsule, Fatal, Header, Transfer, Violation, flag, kind};
use std::mem::offset_of;
use zerocopy::IntoBytes;

/// The target's timeouts, with time for its sweep and for TCP.
const STALL_LIMIT: Span = Span::from_secs(30 + 5);
const CONNECT_LIMIT: Span = Span::from_secs(20 + 8);

pub(super) async fn commit(
    user: &mut User,
    controller: &mut Controller,
    what: Mischief,
) -> Result<(), Lost> {
    let stage = user.host.stage.clone();
    let dice = &stage.dice;
    match what {
        Mischief::Leave => {
            user.workload.volley(controller, dice.scaled(1..48), Mix::Writes);
            controller.idle(dice.micros(1..3000)).await?;
            let parting =
                dice.pick(&[Parting::Reset, Parting::Close, Parting::Forget, Parting::Vanish]);
            each_socket(controller, |socket| socket.parting = parting);
            Err(Lost::Left)
        }
        Mischief::Detour => {
            detour(user, controller, dice.millis(2..4000)).await;
            Err(Lost::Left)
        }
        Mischief::Vanish => {
            each_socket(controller, |socket| {
                (socket.allowance, socket.parting) =
                    (dice.scaled(1..20_000) as usize, Parting::Vanish)
            });
            user.workload.volley(controller, 8, Mix::Writes);
            controller.idle(dice.micros(100..20_000)).await?;
            each_socket(controller, |socket| {
                _ = stage.count_if(socket.allowance == 0, Seen::Vanished)
            });
            Err(Lost::Left)
        }
        Mischief::Reset => {
            user.workload.volley(controller, dice.scaled(1..16), Mix::Writes);
            user.workload.start_afresh();
            controller.reset().await?;
            stage.count(Seen::Reset);
            user.workload.burst(controller, user.workload.abandoned(), Mix::Writes).await
        }
        Mischief::StopReading => {
            stage.count(Seen::Deaf);
            controller.queues[1..].iter_mut().for_each(|queue| queue.is_deaf = true);
            user.workload.volley(controller, dice.scaled(2..24), Mix::LongReads);
            user.workload.volley(controller, dice.scaled(1..48), Mix::Writes);
            let span = dice.millis(10..40_000);
            controller.patient_until = stage.now() + span;
            controller.idle(span).await?;
            controller.queues.iter_mut().for_each(|queue| queue.is_deaf = false);
            Ok(())
        }
        Mischief::WithholdData => withhold(user, controller).await,
        Mischief::Loiter => {
            user.workload.drain_to(controller, 0).await?;
            loiter(user, controller).await
        }
        Mischief::Garble => garble(&stage, controller).await,
        // The workload has them all along.
        Mischief::BadCommands => Ok(()),
    }
}

fn each_socket(controller: &Controller, change: impl Fn(&mut Socket)) {
    controller.queues.iter().for_each(|queue| change(&mut queue.socket.borrow_mut()));
}

/// Sends writes that the network holds back, and readies the sockets to part unheard.
pub(super) async fn detour(user: &mut User, controller: &mut Controller, delay: Span) {
    let dice = &user.host.stage.dice;
    let parting = dice.pick(&[Parting::Reset, Parting::Forget, Parting::Vanish]);
    each_socket(controller, |socket| (socket.detour, socket.parting) = (delay, parting));
    user.workload.volley(controller, dice.scaled(1..12), Mix::Writes);
    user.host.sleep(dice.micros(1..1000)).await;
}

async fn withhold(user: &mut User, controller: &mut Controller) -> Result<(), Lost> {
    let stage = user.host.stage.clone();
    controller.patient_until = Instant::NEVER;
    for queue in &mut controller.queues[1..] {
        (queue.withholds, queue.in_capsule) = (Some(None), 0);
    }
    user.workload.volley(controller, stage.dice.scaled(1..40), Mix::Writes);
    let asked =
        |controller: &Controller| controller.queues.iter().find_map(|queue| queue.withholds?);
    controller.until(stage.now() + Span::from_secs(1), |it| asked(it).is_some()).await?;
    let Some(since) = asked(controller).filter(|_| stage.dice.one_in(2)) else {
        return Err(Lost::Left);
    };
    let outcome = controller.idle(STALL_LIMIT).await;
    assert!(outcome.is_err() || stage.outage.covers(since), "a host has owed data for too long");
    stage.count_if(outcome == Err(Lost::Closed), Seen::Withheld);
    outcome.and(Err(Lost::Left))
}

/// Opens connections that get as far as the handshake, or part of the way.
async fn loiter(user: &User, controller: &mut Controller) -> Result<(), Lost> {
    let (stage, since) = (&user.host.stage, user.host.stage.now());
    let open = |_| {
        let mut queue = Queue::open(&user.host, user.terms.port, 0, 0, 4096);
        queue.socket.borrow_mut().allowance = stage.dice.pick(&[0, 5, 100, 128]);
        queue.initialize();
        queue
    };
    let queues: Vec<_> = (0..stage.dice.scaled(1..48)).map(open).collect();
    let have_ended = |_: &Controller| queues.iter().all(|queue| queue.socket.borrow().has_ended());
    let ended = controller.until(since + CONNECT_LIMIT, have_ended).await?;
    // A host that sends nothing cannot know of a reset that was lost.
    let is_lossless = stage.scenario.faults.is_empty() && !stage.overflow.covers(since);
    assert!(
        stage.count_if(ended, Seen::Loitered) || !is_lossless,
        "a connection is open without a Connect"
    );
    Ok(())
}

/// Breaks a queue's stream.
async fn garble(stage: &Stage, controller: &mut Controller) -> Result<(), Lost> {
    let queue = &controller.queues[1];
    let capsule =
        |header| CommandCapsule { header, command: Command::default() }.as_bytes().to_vec();
    let (framing, since) = (queue.framing, stage.now());
    let good = framing.header(kind::COMMAND, 0, 0);
    let (pdu, expected) = match stage.dice.within(0..6) {
        0 if framing.digests & flag::HEADER_DIGEST != 0 => {
            let violation = Violation { status: Fatal::HeaderDigest, information: 0x0707_0707 };
            ([capsule(good), vec![7; 4]].concat(), violation)
        }
        1 => (capsule(Header { hlen: 24, ..good }), Violation::field(offset_of!(Header, hlen))),
        2 => (capsule(framing.header(kind::COMMAND, 0, 8196)), Fatal::LimitExceeded.into()),
        3 => (capsule(framing.header(kind::IC_REQ, 0, 0)), Fatal::Sequence.into()),
        4 => {
            let header = framing.header(kind::H2C_DATA, flag::LAST, 512);
            let unasked = Transfer { header, tag: 999, len: 512, ..Transfer::default() };
            (unasked.as_bytes().to_vec(), Violation::field(offset_of!(Transfer, tag)))
        }
        _ => (capsule(Header { kind: 0x2a, ..good }), Violation::field(offset_of!(Header, kind))),
    };
    queue.send_pdu(&pdu, &[], false);
    let outcome = controller.until(since + Span::from_secs(20), |_| false).await;
    if let Err(Lost::Terminated(status, information)) = outcome {
        assert_eq!((status, information), (expected.status as u16, expected.information));
        stage.count(Seen::Terminated);
    } else {
        let may_be_lost = !stage.scenario.faults.is_empty() || stage.overflow.covers(since);
        assert!(may_be_lost, "{expected} drew no termination request: {outcome:?}");
    }
    Err(Lost::Left)
}
