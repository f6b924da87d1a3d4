//! Exact distinct counts: the set of the values' keys.

use crate::envelope::Bytes;
use crate::key::{Key, first_entry};
use crate::{Error, Kind, Memory, Result, State};
use allocator_api2::vec::Vec as VecIn;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use xxhash_rust::xxh3::xxh3_64;

const KIND: Kind = Kind::UniqExact;

/// The size limit of a set. Well below PostgreSQL's 1 GB, so that the text form, a third longer, can be dumped.
pub const MOST_BYTES: usize = 256 << 20;

pub struct UniqExact<A: Memory> {
    /// The distinct keys as entries, one after another.
    entries: VecIn<u8, A>,
    /// Each entry's offset and 32 bits of its hash, so that the table can grow without reading the entries.
    index: HashTable<(u32, u32), A>,
}

/// Spreads 32 bits over 64, since the table takes its slot from the low bits and a tag from the high ones.
fn spread(half: u32) -> u64 {
    u64::from(half).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Returns a stored state without one key.
pub fn without(stored: &[u8], key: Key<'_>) -> Result<Vec<u8>> {
    let (Bytes(mut rest), unwanted, mut kept) = (KIND.open(stored)?, key.entry(), Vec::new());
    while !rest.is_empty() {
        let entry = first_entry(rest).ok_or(KIND.damaged("an entry is malformed"))?;
        rest = &rest[entry.len()..];
        kept.extend_from_slice(if *entry == unwanted[..] { &[] } else { entry });
    }
    Ok(KIND.seal(&Bytes(&kept)))
}

impl<A: Memory> UniqExact<A> {
    #[inline]
    pub fn add(&mut self, key: Key<'_>) -> Result<()> {
        let start = self.entries.len();
        key.write_entry(&mut self.entries);
        self.keep_if_new(start)
    }

    pub fn count(&self) -> i64 {
        self.index.len() as i64
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.entries.len() + self.index.capacity() * size_of::<(u32, u32)>()
    }

    /// Gives each key to `take`, as bytes that are equal only for equal keys, and forgets them.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) {
        let mut rest = &self.entries[..];
        while let Some(entry) = first_entry(rest) {
            take(entry);
            rest = &rest[entry.len()..];
        }
        self.entries.clear();
        self.index = HashTable::new_in(self.entries.allocator().clone());
    }

    /// Indexes the last entry, which begins at `start`, or removes it if it is a duplicate.
    #[inline]
    fn keep_if_new(&mut self, start: usize) -> Result<()> {
        let (known, new) = self.entries.split_at(start);
        let half = xxh3_64(new) as u32;
        let is_same =
            |&(at, other): &(u32, u32)| other == half && known[at as usize..].starts_with(new);
        match self.index.entry(spread(half), is_same, |&(_, half)| spread(half)) {
            Entry::Occupied(_) => self.entries.truncate(start),
            Entry::Vacant(_) if start + new.len() > MOST_BYTES => {
                return Err(Error::TooLarge(KIND));
            }
            Entry::Vacant(slot) => _ = slot.insert((start as u32, half)),
        }
        Ok(())
    }
}

impl<A: Memory> State<A> for UniqExact<A> {
    fn empty(memory: A) -> Self {
        Self { entries: VecIn::new_in(memory.clone()), index: HashTable::new_in(memory) }
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let Bytes(mut rest) = KIND.open(stored)?;
        while !rest.is_empty() {
            let entry = first_entry(rest).ok_or(KIND.damaged("an entry is malformed"))?;
            rest = &rest[entry.len()..];
            self.entries.extend_from_slice(entry);
            self.keep_if_new(self.entries.len() - entry.len())?;
        }
        Ok(())
    }

    /// Sorts the entries, so that equal sets have equal bytes.
    fn store(&self) -> Vec<u8> {
        let entry = |&(at, _): &(u32, u32)| {
            first_entry(&self.entries[at as usize..]).expect("it was written or checked here")
        };
        let mut entries: Vec<&[u8]> = self.index.iter().map(entry).collect();
        entries.sort_unstable();
        KIND.seal(&Bytes(&entries.concat()))
    }
}
