//! The most frequent values, by the summary of Misra and Gries.
//!
//! When too many values are tracked, the rarest are dropped and the `floor` rises to the most that any of them may have had.
//! Each rise by one takes one from the `extra` of more than `capacity` entries, and each row adds only one. So the floor
//! stays within the rows divided by the capacity, whatever is merged.

use crate::envelope::Bytes;
use crate::error::{MOST_ROWS, add_rows, check_parameter};
use crate::uniq_exact::MOST_BYTES;
use crate::{Error, Kind, Memory, Result, State};
use allocator_api2::vec::Vec as VecIn;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use xxhash_rust::xxh3::xxh3_64;

const KIND: Kind = Kind::TopK;
const KS: std::ops::RangeInclusive<i32> = 1..=10_000;
/// A state of at most this many distinct values is exact, whatever its `k`.
pub const LEAST_CAPACITY: usize = 256;

fn capacity(k: u16) -> usize {
    LEAST_CAPACITY.max(10 * usize::from(k))
}

/// A tracked value. It has come at least `count` times, and at most `extra` more than the floor.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Item<'a> {
    /// Equal only for equal values.
    #[serde(borrow)]
    key: Bytes<'a>,
    /// In the binary wire format, unless the key is that.
    value: Option<Bytes<'a>>,
    count: u64,
    extra: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    value_type: &'a str,
    k: u16,
    floor: u64,
    items: Vec<Item<'a>>,
}

/// An `Item` whose key and value are the `bytes` from `start` to `middle`, and from there to `end`.
#[derive(Clone, Copy)]
struct Entry {
    hash: u64,
    start: u32,
    middle: u32,
    end: u32,
    has_value: bool,
    count: u64,
    extra: u64,
}

/// A value in its binary wire format, which has come from `count` to `count + error` times.
pub struct Frequent<'a> {
    pub value: &'a [u8],
    pub count: u64,
    pub error: u64,
}

pub struct TopK<A: Memory> {
    value_type: VecIn<u8, A>,
    k: u16,
    floor: u64,
    bytes: VecIn<u8, A>,
    entries: HashTable<Entry, A>,
}

/// The name of the type that a stored state holds.
pub fn value_type(stored: &[u8]) -> Result<&str> {
    Ok(KIND.open::<Stored<'_>>(stored)?.value_type)
}

/// A tracked value's key, and its wire format unless the key is that.
pub type Tracked = (Vec<u8>, Option<Vec<u8>>);

/// Returns a stored state of `value_type`, with each value replaced or left out. `edit` gets it as it is and in its wire
/// format, and must keep different values apart.
pub fn edited(
    stored: &[u8],
    value_type: &str,
    mut edit: impl FnMut(Tracked, &[u8]) -> Option<Tracked>,
) -> Result<Vec<u8>> {
    let old: Stored<'_> = KIND.open(stored)?;
    let mut kept = Vec::from_iter(old.items.iter().filter_map(|it| {
        Some((
            edit(
                (it.key.0.to_vec(), it.value.map(|value| value.0.to_vec())),
                it.value.unwrap_or(it.key).0,
            )?,
            *it,
        ))
    }));
    kept.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    let items = kept
        .iter()
        .map(|((key, value), it)| Item {
            key: Bytes(key),
            value: value.as_deref().map(Bytes),
            ..*it
        })
        .collect();
    Ok(KIND.seal(&Stored { value_type, items, ..old }))
}

impl<A: Memory> TopK<A> {
    pub fn of_type(name: &str, memory: A) -> Self {
        let mut state = Self::empty(memory);
        state.value_type.extend_from_slice(name.as_bytes());
        state
    }

    pub fn value_type(&self) -> &str {
        str::from_utf8(&self.value_type).expect("it was a string")
    }

    pub fn k(&self) -> usize {
        self.k.into()
    }

    /// Lowers `k` to this one, if it is higher.
    #[inline]
    pub fn limit_k(&mut self, k: i32) -> Result<()> {
        self.k = self.k.min(check_parameter("k", k, KS)? as u16);
        Ok(())
    }

    /// `value` is called only if the key is not tracked, and gives `Item::value`.
    #[inline]
    pub fn add(&mut self, key: &[u8], value: impl FnOnce() -> Option<Vec<u8>>) -> Result<()> {
        self.count(key, value, 1, 1)?;
        self.drop_rare_if_full();
        Ok(())
    }

    #[inline]
    fn count<V: AsRef<[u8]>>(
        &mut self,
        key: &[u8],
        value: impl FnOnce() -> Option<V>,
        count: u64,
        extra: u64,
    ) -> Result<()> {
        let (hash, bytes) = (xxh3_64(key), &self.bytes);
        let is_same =
            |it: &Entry| it.hash == hash && bytes[it.start as usize..it.middle as usize] == *key;
        if let Some(known) = self.entries.find_mut(hash, is_same) {
            (known.count, known.extra) =
                (add_rows(KIND, known.count, count)?, add_rows(KIND, known.extra, extra)?);
            return Ok(());
        }
        let (value, start) = (value(), self.bytes.len());
        let (has_value, value) = (value.is_some(), value.as_ref().map_or(&[][..], V::as_ref));
        if start + key.len() + value.len() > MOST_BYTES {
            return Err(Error::TooLarge(KIND));
        }
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        let [start, middle, end] = [start, start + key.len(), self.bytes.len()].map(|it| it as u32);
        self.entries.insert_unique(
            hash,
            Entry { hash, start, middle, end, has_value, count, extra },
            |it| it.hash,
        );
        Ok(())
    }

    #[inline]
    fn drop_rare_if_full(&mut self) {
        // The longer the wait, the less each row pays for it.
        if self.entries.len() > 4 * capacity(self.k) {
            self.drop_rare();
        }
    }

    #[cold]
    fn drop_rare(&mut self) {
        let (mut kept, rise) = self.commonest();
        self.entries.clear();
        kept.sort_unstable_by_key(|it| it.start);
        let mut used = 0;
        for Entry { hash, start, middle, end, has_value, count, extra } in kept {
            self.bytes.copy_within(start as usize..end as usize, used as usize);
            let moved = Entry {
                hash,
                start: used,
                middle: used + middle - start,
                end: used + end - start,
                has_value,
                count,
                extra: extra - rise,
            };
            self.entries.insert_unique(hash, moved, |it| it.hash);
            used = moved.end;
        }
        self.bytes.truncate(used as usize);
        self.floor += rise;
    }

    /// Returns as many entries as the capacity allows, and by how much the floor must rise to cover the others.
    fn commonest(&self) -> (Vec<Entry>, u64) {
        let (mut all, most) = (Vec::from_iter(self.entries.iter().copied()), capacity(self.k));
        let rise = if all.len() > most {
            all.select_nth_unstable_by_key(most, |it| Reverse((it.extra, it.count))).1.extra
        } else {
            0
        };
        all.truncate(most);
        (all, rise)
    }

    /// As it would be stored, in no order.
    fn stored(&self) -> Stored<'_> {
        let (kept, rise) = self.commonest();
        let part = |start: u32, end: u32| Bytes(&self.bytes[start as usize..end as usize]);
        let item = |it: &Entry| Item {
            key: part(it.start, it.middle),
            value: it.has_value.then(|| part(it.middle, it.end)),
            count: it.count,
            extra: it.extra - rise,
        };
        let items = kept.iter().map(item).collect();
        Stored { value_type: self.value_type(), k: self.k, floor: self.floor + rise, items }
    }

    /// The first `k` values and any that tie with the last, by falling count.
    pub fn most_frequent(&self) -> Vec<Frequent<'_>> {
        let frequent = |it: &Entry| {
            let (start, end) =
                if it.has_value { (it.middle, it.end) } else { (it.start, it.middle) };
            Frequent {
                value: &self.bytes[start as usize..end as usize],
                count: it.count,
                error: self.floor + it.extra - it.count,
            }
        };
        let mut found = Vec::from_iter(self.commonest().0.iter().map(frequent));
        found.sort_unstable_by(|one, other| {
            other.count.cmp(&one.count).then(one.value.cmp(other.value))
        });
        let least = found.get(self.k() - 1).map_or(0, |it| it.count);
        found.retain(|it| it.count >= least);
        found
    }

    /// Whether both could count the same rows: no value's bounds in one lie outside those in the other.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let fits = |one: &Stored<'_>, other: &Stored<'_>| {
            let most = |key: Bytes<'_>| {
                other.floor + other.items.iter().find(|it| it.key == key).map_or(0, |it| it.extra)
            };
            one.items.iter().all(|item| item.count <= most(item.key))
        };
        let (one, other) = (self.stored(), other.stored());
        (one.value_type, one.k) == (other.value_type, other.k)
            && fits(&one, &other)
            && fits(&other, &one)
    }
}

impl<A: Memory> State<A> for TopK<A> {
    fn empty(memory: A) -> Self {
        Self {
            value_type: VecIn::new_in(memory.clone()),
            k: *KS.end() as u16,
            floor: 0,
            bytes: VecIn::new_in(memory.clone()),
            entries: HashTable::new_in(memory),
        }
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let Stored { value_type, k, floor, items } = KIND.open(stored)?;
        KIND.require(
            KS.contains(&k.into()) && items.len() <= capacity(k),
            "its size is out of range",
        )?;
        KIND.require(
            (1..=1_024).contains(&value_type.len()) && !value_type.contains('\0'),
            "a name is malformed",
        )?;
        let is_possible = |it: &Item<'_>| {
            it.extra <= MOST_ROWS
                && (1..=floor + it.extra).contains(&it.count)
                && it.count <= MOST_ROWS
        };
        KIND.require(
            floor <= MOST_ROWS && items.iter().all(is_possible),
            "a count is out of range",
        )?;
        KIND.require(
            items.is_sorted_by(|one, next| one.key.0 < next.key.0),
            "its values are out of order",
        )?;
        if self.value_type.is_empty() {
            self.value_type.extend_from_slice(value_type.as_bytes());
        } else if self.value_type[..] != *value_type.as_bytes() {
            return Err(Error::Mismatch { kind: KIND, what: "type of value" });
        }
        (self.k, self.floor) = (self.k.min(k), add_rows(KIND, self.floor, floor)?);
        for Item { key, value, count, extra } in items {
            self.count(key.0, || value.map(|it| it.0), count, extra)?;
        }
        self.drop_rare_if_full();
        Ok(())
    }

    /// Sorts the items, so that exact states of the same rows have the same bytes.
    fn store(&self) -> Vec<u8> {
        let mut stored = self.stored();
        stored.items.sort_unstable_by_key(|it| it.key.0);
        KIND.seal(&stored)
    }
}
