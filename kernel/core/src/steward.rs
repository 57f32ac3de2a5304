//! Runs management's errands on the core that owns a port, a small step in each pass.

use crate::Platform;
use crate::mail::{DataSlot, Errand, Office, Slot};
use alloc::{collections::VecDeque, vec::Vec};
use gimbal_base::Instant;
use gimbal_drivers::dma::DmaBuf;
use gimbal_roster::DriveStats;
use gimbal_target::{MAX_ORDERS, Order, Survey, Target};
use gimbal_wire::Status;

#[derive(Default)]
pub(crate) struct Steward {
    /// How many errands have no answer yet.
    open: usize,
    waiting: VecDeque<(Order, Instant, DataSlot)>,
    /// By tag. A flush has the time from which it is to cover changes.
    running: [Option<(DataSlot, Option<Instant>)>; MAX_ORDERS],
    surveys: VecDeque<(Survey, Slot<DriveStats>)>,
    settling: Vec<Slot<()>>,
}

impl Steward {
    pub fn take(&mut self, target: &mut Target<DmaBuf>, errand: Errand) {
        self.open += 1;
        match errand {
            Errand::Order(order, began, slot) => self.waiting.push_back((order, began, slot)),
            Errand::Survey(slot) => self.surveys.push_back((Survey::default(), slot)),
            Errand::Obey(roster, slot) => {
                target.set_roster(roster);
                self.settling.push(slot);
            }
        }
    }

    #[inline]
    pub fn has_errands(&self) -> bool {
        self.open != 0
    }

    /// Whether a step would do something now, without a word from the drive.
    #[inline]
    pub fn can_step(&self, target: &Target<DmaBuf>) -> bool {
        self.has_errands() && (!self.surveys.is_empty() || target.orders_need_care())
    }

    #[cold]
    pub fn step(
        &mut self,
        target: &mut Target<DmaBuf>,
        office: &Office<impl Platform>,
        connections: usize,
    ) {
        while let Some((tag, outcome)) = target.next_outcome() {
            if let Some((slot, covers)) = self.running[usize::from(tag)].take() {
                let has_lost = covers.is_some_and(|since| target.has_lost_own(since));
                self.close(
                    office,
                    &slot,
                    if has_lost { Err(Status::WRITE_FAULT) } else { outcome },
                );
            }
        }
        while let Some(tag) = self.running.iter().position(Option::is_none)
            && let Some((order, began, slot)) = self.waiting.pop_front()
        {
            self.running[tag] = Some((slot, matches!(order, Order::Flush).then_some(began)));
            target.order(tag as u16, order);
        }
        if let Some((survey, slot)) = self.surveys.pop_front_if(|(survey, _)| target.survey(survey))
        {
            self.close(
                office,
                &slot,
                DriveStats { connections: connections as u32, ..survey.stats },
            );
        }
        while let Some(slot) = self.settling.pop_if(|_| target.is_settled()) {
            self.close(office, &slot, ());
        }
    }

    fn close<T>(&mut self, office: &Office<impl Platform>, slot: &Slot<T>, answer: T) {
        self.open -= 1;
        office.answer(slot, answer);
    }
}
