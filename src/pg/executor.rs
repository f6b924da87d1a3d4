//! Running a query tree into a buffer that spills to disk.

use super::datum::{self, Field, Row, Value};
use super::memory::{self, Context};
use super::query::Query;
use super::snapshot::Snapshot;
use super::{compat, relation, sys, text};
use pgrx::pg_sys::{self, Oid};
use std::ptr::null_mut;

// SAFETY, for this file: the store and its descriptor live in the context that `Rows::like` was
// called in, which outlives them. After an error, the resource owner closes the store's files.

pub struct Rows {
    pub(super) store: *mut pg_sys::Tuplestorestate,
    pub(super) descriptor: pg_sys::TupleDesc,
    pub(super) context: Context,
    /// The name under which a query reads these rows.
    name: String,
}

/// # Safety
/// Both descriptors must be live.
unsafe fn require_same_columns(one: pg_sys::TupleDesc, other: pg_sys::TupleDesc) {
    let types = |of: pg_sys::TupleDesc| {
        (1..=unsafe { (*of).natts }).map(move |at| unsafe { pg_sys::SPI_gettypeid(of, at) })
    };
    if !types(one).eq(types(other)) {
        super::error::internals_altered();
    }
}

impl Rows {
    /// No rows yet, with the columns of a relation.
    pub fn like(relation: Oid) -> Self {
        Self::new(relation::with_open(relation, |open| unsafe {
            pg_sys::CreateTupleDescCopy((*open).rd_att)
        }))
    }

    /// No rows yet, in a context that they must not outlive.
    pub fn of_types(types: &[Oid], context: Context) -> Self {
        context.enter(|| unsafe {
            let descriptor = pg_sys::CreateTemplateTupleDesc(types.len() as i32);
            for (&type_oid, number) in types.iter().zip(1..) {
                pg_sys::TupleDescInitEntry(
                    descriptor,
                    number,
                    text::c_string(&format!("c{number}")),
                    type_oid,
                    -1,
                    0,
                );
            }
            Self::new(descriptor)
        })
    }

    pub(super) fn new(descriptor: pg_sys::TupleDesc) -> Self {
        Self {
            descriptor,
            store: unsafe { pg_sys::tuplestore_begin_heap(false, false, pg_sys::work_mem) },
            context: Context::current(),
            name: "input".into(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn renamed(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn count(&self) -> i64 {
        unsafe { pg_sys::tuplestore_tuple_count(self.store) }
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    /// Plans and runs a query whose views are expanded, with the `input` that it was parsed with.
    /// It runs to its end, so it may run in parallel, and with any `search_path` that is lent.
    pub fn append(&self, query: Query, input: Option<&Self>, snapshot: &Snapshot) {
        self.append_from(query, input.as_slice(), snapshot);
    }

    /// As `append`, with several inputs that have different names.
    pub fn append_from(&self, query: Query, inputs: &[&Self], snapshot: &Snapshot) {
        super::search_path::with_lent(|| self.run(query, inputs, snapshot));
    }

    fn run(&self, query: Query, inputs: &[&Self], snapshot: &Snapshot) {
        let source = c"<pg_strata rollup>".as_ptr();
        unsafe {
            let options = pg_sys::CURSOR_OPT_PARALLEL_OK as i32;
            let plan = super::grouping::as_own(|| {
                pg_sys::pg_plan_query(query.0, source, options, null_mut())
            });
            let receiver = pg_sys::CreateDestReceiver(pg_sys::CommandDest::DestTuplestore);
            sys::SetTuplestoreDestReceiverParams(
                receiver,
                self.store,
                self.context.0,
                false,
                null_mut(),
                std::ptr::null(),
            );
            let running = pg_sys::CreateQueryDesc(
                plan,
                source,
                snapshot.0,
                null_mut(),
                receiver,
                null_mut(),
                Self::environment(inputs),
                0,
            );
            pg_sys::ExecutorStart(running, 0);
            require_same_columns((*running).tupDesc, self.descriptor);
            compat::run_to_completion(running);
            pg_sys::ExecutorFinish(running);
            pg_sys::ExecutorEnd(running);
            pg_sys::FreeQueryDesc(running);
        }
    }

    pub fn push(&self, fields: &[Option<Value>]) {
        let columns = unsafe { pgrx::PgTupleDesc::from_pg_unchecked(self.descriptor) };
        let fits = |(field, column): (&Option<Value>, &pg_sys::FormData_pg_attribute)| {
            field.is_none_or(|field| field.type_oid == column.atttypid)
        };
        assert!(fields.len() == columns.len() && fields.iter().zip(columns.iter()).all(fits));
        let (mut datums, mut nulls) = datum::unzip(fields);
        unsafe {
            pg_sys::tuplestore_putvalues(
                self.store,
                self.descriptor,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            )
        };
    }

    pub fn push_fields(&self, fields: &[Option<Field<'_>>]) {
        self.push(&fields.iter().map(|field| Some(field.as_ref()?.0)).collect::<Vec<_>>());
    }

    /// Appends the columns of `row` that are at `positions`.
    pub fn push_columns(&self, row: &Row, positions: &[usize]) {
        self.push(&positions.iter().map(|&at| Some(row.field(at)?.0)).collect::<Vec<_>>());
    }

    /// Appends those of another's rows that `keep` picks.
    pub fn extend(&self, other: &Self, mut keep: impl FnMut(&Row) -> bool) {
        unsafe { require_same_columns(self.descriptor, other.descriptor) };
        other.for_each(|row| {
            if keep(row) {
                unsafe { pg_sys::tuplestore_puttuple(self.store, row.tuple) };
            }
        });
    }

    pub fn for_each(&self, mut visit: impl FnMut(&Row)) {
        unsafe {
            let slot =
                pg_sys::MakeSingleTupleTableSlot(self.descriptor, &pg_sys::TTSOpsMinimalTuple);
            self.rewind_for(slot);
            while self.next_into(slot) {
                super::transaction::check_for_cancel();
                let tuple = &raw mut (*slot.cast::<pg_sys::MinimalTupleTableSlot>()).minhdr;
                visit(&Row { tuple, descriptor: self.descriptor });
            }
            pg_sys::ExecDropSingleTupleTableSlot(slot);
        }
    }

    /// Copies the rows into their context. `None` once they take more than `most_bytes`.
    pub(super) fn copies(&self, most_bytes: usize) -> Option<Vec<pg_sys::HeapTuple>> {
        self.context.enter(|| unsafe {
            let slot =
                pg_sys::MakeSingleTupleTableSlot(self.descriptor, &pg_sys::TTSOpsMinimalTuple);
            let (mut copies, mut bytes) = (Vec::new(), 0);
            self.rewind_for(slot);
            while bytes <= most_bytes && self.next_into(slot) {
                let copy = pg_sys::ExecFetchSlotHeapTuple(slot, false, &mut true);
                bytes += (*copy).t_len as usize + size_of::<pg_sys::HeapTupleData>();
                copies.push(copy);
            }
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            (bytes <= most_bytes).then_some(copies)
        })
    }

    /// # Safety
    /// `descriptor` must be live.
    pub(super) unsafe fn require_columns(&self, descriptor: pg_sys::TupleDesc) {
        unsafe { require_same_columns(descriptor, self.descriptor) }
    }

    /// # Safety
    /// `slot` must be live.
    pub(super) unsafe fn rewind_for(&self, slot: *mut pg_sys::TupleTableSlot) {
        unsafe {
            require_same_columns((*slot).tts_tupleDescriptor, self.descriptor);
            pg_sys::tuplestore_rescan(self.store);
        }
    }

    /// # Safety
    /// `slot` must be for minimal tuples, and have been given to `rewind_for`.
    pub(super) unsafe fn next_into(&self, slot: *mut pg_sys::TupleTableSlot) -> bool {
        // A tuple that is read from disk is freed by the slot, so it must outlive the row's context.
        self.context
            .enter(|| unsafe { pg_sys::tuplestore_gettupleslot(self.store, true, false, slot) })
    }

    pub(super) fn named(&self, name: &str) -> pg_sys::EphemeralNamedRelation {
        let md = pg_sys::EphemeralNamedRelationMetadataData {
            name: text::c_string(name),
            reliddesc: Oid::INVALID,
            tupdesc: self.descriptor,
            enrtype: pg_sys::EphemeralNameRelationType::ENR_NAMED_TUPLESTORE,
            enrtuples: self.count() as f64,
        };
        memory::boxed(pg_sys::EphemeralNamedRelationData { md, reldata: self.store.cast() })
    }

    pub(super) fn environment(inputs: &[&Self]) -> *mut pg_sys::QueryEnvironment {
        let environment = unsafe { pg_sys::create_queryEnv() };
        for rows in inputs {
            unsafe { pg_sys::register_ENR(environment, rows.named(&rows.name)) };
        }
        environment
    }

    pub fn close(self) {
        unsafe { pg_sys::tuplestore_end(self.store) }
    }
}
