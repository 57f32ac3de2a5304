//! Doubly linked lists threaded through a slice by index. Every operation is constant time.

const NONE: u32 = u32::MAX;

/// An element's place in a [`List`]. It means something only while the element is in one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    previous: u32,
    next: u32,
}

/// An element that can be in one list for each `LANE` that it implements.
pub trait Linked<const LANE: usize = 0> {
    /// The link that lists of this lane use.
    fn link(&mut self) -> &mut Link;
}

/// A queue of indices into a slice. The caller knows which list an element is in, and passes the
/// same slice each time.
#[derive(Clone, Debug)]
pub struct List<const LANE: usize = 0> {
    head: u32,
    tail: u32,
}

impl<const LANE: usize> Default for List<LANE> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const LANE: usize> List<LANE> {
    /// An empty list.
    pub const fn new() -> Self {
        Self { head: NONE, tail: NONE }
    }

    /// Whether the list has no element.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.head == NONE
    }

    /// The first element.
    #[inline]
    pub fn front(&self) -> Option<u32> {
        (self.head != NONE).then_some(self.head)
    }

    /// The element after `index`, which must be in this list.
    #[inline]
    pub fn after<T: Linked<LANE>>(&self, items: &mut [T], index: u32) -> Option<u32> {
        (index != self.tail).then(|| items[index as usize].link().next)
    }

    /// Appends `index`, which must be in no list of this lane.
    #[inline]
    pub fn push_back<T: Linked<LANE>>(&mut self, items: &mut [T], index: u32) {
        *items[index as usize].link() = Link { previous: self.tail, next: NONE };
        match items.get_mut(self.tail as usize) {
            Some(tail) => tail.link().next = index,
            None => self.head = index,
        }
        self.tail = index;
    }

    /// Prepends `index`, which must be in no list of this lane.
    #[inline]
    pub fn push_front<T: Linked<LANE>>(&mut self, items: &mut [T], index: u32) {
        *items[index as usize].link() = Link { previous: NONE, next: self.head };
        match items.get_mut(self.head as usize) {
            Some(head) => head.link().previous = index,
            None => self.tail = index,
        }
        self.head = index;
    }

    /// Takes the first element.
    #[inline]
    pub fn pop_front<T: Linked<LANE>>(&mut self, items: &mut [T]) -> Option<u32> {
        let index = self.head;
        self.head = items.get_mut(index as usize)?.link().next;
        match items.get_mut(self.head as usize) {
            Some(head) => head.link().previous = NONE,
            None => self.tail = NONE,
        }
        Some(index)
    }

    /// Takes out `index`, which must be in this list.
    #[inline]
    pub fn remove<T: Linked<LANE>>(&mut self, items: &mut [T], index: u32) {
        let Link { previous, next } = *items[index as usize].link();
        match items.get_mut(previous as usize) {
            Some(item) => item.link().next = next,
            None => self.head = next,
        }
        match items.get_mut(next as usize) {
            Some(item) => item.link().previous = previous,
            None => self.tail = previous,
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;
    use rand::{Rng, SeedableRng, rngs::SmallRng};
    use std::{collections::VecDeque, iter::successors, vec::Vec};

    impl Linked for Link {
        fn link(&mut self) -> &mut Link {
            self
        }
    }

    #[test]
    fn behaves_like_a_deque() {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut items = [Link::default(); 8];
        let (mut list, mut model) = (List::<0>::new(), VecDeque::new());
        for _ in 0..5_000 {
            let index = rng.random_range(0..8);
            match (model.contains(&index), rng.random_range(0..3)) {
                (_, 0) => assert_eq!(list.pop_front(&mut items), model.pop_front()),
                (true, _) => {
                    list.remove(&mut items, index);
                    model.retain(|&other| other != index);
                }
                (false, 1) => {
                    list.push_back(&mut items, index);
                    model.push_back(index);
                }
                (false, _) => {
                    list.push_front(&mut items, index);
                    model.push_front(index);
                }
            }
            let seen: Vec<_> = successors(list.front(), |&at| list.after(&mut items, at)).collect();
            assert_eq!(model, seen);
            assert_eq!(list.is_empty(), model.is_empty());
        }
    }
}
