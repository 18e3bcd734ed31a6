//! Entries by small numbers, which the [queues](super::queue) link. They are built, used and dropped in their places:
//! a [`Table`](crate::table::Table) moves each in and out, and checks a version at every step, which doubles the cost
//! of a match.

/// The place of an entry. It is given to another once that has been removed.
pub type Number = u32;

/// Numbers are below this, so an id has bits to spare.
pub const NUMBERS: Number = crate::OperationId::ENTRIES;

struct Slot<T> {
    /// How many entries it has had before. A slot whose count has run out is not used again.
    version: u32,
    entry: Option<T>,
}

pub struct Slab<T> {
    slots: Vec<Slot<T>>,
    vacant: Vec<Number>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Slab<T> {
    /// Adds what `make` returns. Gives its number, and an id that no other entry ever has.
    #[inline(always)]
    pub fn insert(&mut self, make: impl FnOnce() -> T) -> (Number, u64) {
        let number = self.vacant.pop().unwrap_or_else(|| self.grow());
        let slot = &mut self.slots[number as usize];
        // There is nothing to drop, and a call for that would keep the entry from being built here.
        std::mem::forget(slot.entry.replace(make()));
        (number, u64::from(slot.version) << 32 | u64::from(number))
    }

    #[inline(always)]
    pub fn remove(&mut self, number: Number) {
        let slot = &mut self.slots[number as usize];
        slot.entry = None;
        slot.version += 1;
        if slot.version < u32::MAX {
            self.vacant.push(number);
        }
    }

    pub fn id(&self, number: Number) -> u64 {
        u64::from(self.slots[number as usize].version) << 32 | u64::from(number)
    }

    /// The number of the entry with this `id`, if it is still there.
    pub fn find(&self, id: u64) -> Option<Number> {
        let number = id as Number;
        self.slots.get(number as usize)?.entry.as_ref().filter(|_| self.id(number) == id).map(|_| number)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Number, &T)> {
        (0..).zip(&self.slots).filter_map(|(number, slot)| Some((number, slot.entry.as_ref()?)))
    }

    #[cold]
    fn grow(&mut self) -> Number {
        assert!(self.slots.len() < NUMBERS as usize, "a queue has outgrown its numbers");
        self.slots.push(Slot { version: 0, entry: None });
        self.slots.len() as Number - 1
    }
}

impl<T> std::ops::Index<Number> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, number: Number) -> &T {
        self.slots[number as usize].entry.as_ref().expect("a number is used only while its entry is there")
    }
}

impl<T> std::ops::IndexMut<Number> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, number: Number) -> &mut T {
        self.slots[number as usize].entry.as_mut().expect("a number is used only while its entry is there")
    }
}
