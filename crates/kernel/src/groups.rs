//! The hash table of groups. A group's keys are packed into words, which are equal only if the keys are.

use crate::Group;
use allocator_api2::alloc::Allocator;
use allocator_api2::vec::Vec as VecIn;

/// The packed keys of one row. The first word has a bit for each key that is NULL, so there are at most 64.
#[derive(Default)]
pub struct Key {
    words: Vec<u64>,
    count: u32,
}

impl Key {
    pub const MOST: usize = 64;

    #[inline]
    pub fn clear(&mut self) {
        self.words.clear();
        self.words.push(0);
        self.count = 0;
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.words[0] |= 1 << self.count;
        self.count += 1;
    }

    #[inline]
    pub fn push_word(&mut self, word: i64) {
        self.words.push(word as u64);
        self.count += 1;
    }

    #[inline]
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.push_word(bytes.len() as i64);
        let (whole, rest) = bytes.as_chunks();
        self.words.extend(whole.iter().map(|&chunk| u64::from_le_bytes(chunk)));
        if !rest.is_empty() {
            self.words.push(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    /// Another `seed` gives an unrelated hash.
    #[inline]
    pub fn hash(&self, seed: u64) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let fold = |word: u64| {
            let product = u128::from(word) * u128::from(ODD);
            product as u64 ^ (product >> 64) as u64
        };
        fold(self.words.iter().fold(fold(!seed), |hash, &word| fold(hash ^ word)))
    }
}

/// Unpacks a group's keys. They must be asked for in the order and as the kinds that they were pushed.
pub struct KeyReader<'a> {
    nulls: u64,
    words: &'a [u64],
}

impl KeyReader<'_> {
    pub fn word(&mut self) -> Option<i64> {
        let is_null = self.nulls & 1 == 1;
        self.nulls >>= 1;
        (!is_null).then(|| *self.words.split_off_first().expect("the key was pushed") as i64)
    }

    /// Replaces `bytes` with those of the key.
    pub fn bytes<'b>(&mut self, bytes: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        let length = self.word()? as usize;
        let words = self.words.split_off(..length.div_ceil(8)).expect("the key was pushed");
        bytes.clear();
        bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        Some(&bytes[..length])
    }
}

/// Open addressing, at most half full. A slot has the high half of a hash and its group plus one, or is zero.
pub struct Groups<A: Allocator> {
    slots: VecIn<u64, A>,
    /// The keys of group `n` are `words[starts[n]..starts[n + 1]]`.
    starts: VecIn<usize, A>,
    words: VecIn<u64, A>,
}

impl<A: Allocator + Clone> Groups<A> {
    pub fn new(memory: A) -> Self {
        let (slots, starts) = (zeros(64, memory.clone()), zeros(1, memory.clone()));
        Self { slots, starts, words: VecIn::new_in(memory) }
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    fn words_of(&self, group: Group) -> &[u64] {
        &self.words[self.starts[group as usize]..self.starts[group as usize + 1]]
    }

    pub fn keys(&self, group: Group) -> KeyReader<'_> {
        let (&nulls, words) = self.words_of(group).split_first().expect("each key has that word");
        KeyReader { nulls, words }
    }

    /// Returns the group with this key. If there is none, it adds one if it `may_add`.
    #[inline]
    pub fn find(&mut self, key: &Key, may_add: bool) -> Option<Group> {
        let (tag, mask) = (key.hash(0) >> 32, self.slots.len() - 1);
        let mut at = tag as usize & mask;
        while let slot @ 1.. = self.slots[at] {
            let group = slot as Group - 1;
            // Keys are a few words long, for which a call of memcmp costs more than a loop.
            if slot >> 32 == tag && self.words_of(group).iter().eq(&key.words) {
                return Some(group);
            }
            at = (at + 1) & mask;
        }
        may_add.then(|| self.add(key, tag, at))
    }

    fn add(&mut self, key: &Key, tag: u64, at: usize) -> Group {
        self.words.extend_from_slice(&key.words);
        self.starts.push(self.words.len());
        self.slots[at] = tag << 32 | self.count() as u64;
        if 2 * self.count() > self.slots.len() {
            self.grow();
        }
        self.count() as Group - 1
    }

    #[cold]
    fn grow(&mut self) {
        let mut slots = zeros(2 * self.slots.len(), self.slots.allocator().clone());
        let mask = slots.len() - 1;
        for &slot in self.slots.iter().filter(|&&slot| slot != 0) {
            let mut at = (slot >> 32) as usize & mask;
            while slots[at] != 0 {
                at = (at + 1) & mask;
            }
            slots[at] = slot;
        }
        self.slots = slots;
    }
}

fn zeros<T: Clone + Default, A: Allocator>(count: usize, memory: A) -> VecIn<T, A> {
    let mut all = VecIn::with_capacity_in(count, memory);
    all.resize(count, T::default());
    all
}
