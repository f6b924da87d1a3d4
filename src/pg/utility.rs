//! The hook on utility statements, and the statements that it shows to its handler.

use super::event::Ddl;
use super::node::{self, Tagged};
use super::query::Query;
use super::reports::{self, Rewording};
use super::{compat, list, relation, sys, text};
use pgrx::pg_sys::{self, Node, NodeTag, ObjectType, Oid, PlannedStmt, RangeVar};
use std::cell::Cell;
use std::ffi::c_char;

// SAFETY, for this file: a command is our own copy of a live statement, whose tag tells its type,
// and whose lists hold the node types that parsenodes.h states.

pub struct Command {
    planned: *mut PlannedStmt,
    /// More statements, to run after it.
    followers: *mut pg_sys::List,
    pub(super) source: *const c_char,
    context: pg_sys::ProcessUtilityContext::Type,
    /// What to call after it, and the relations that it named beforehand.
    after: Option<(After, *mut pg_sys::List)>,
    /// What to call once PostgreSQL has run it, with the command as it was given.
    pub finish: Option<fn(&Command)>,
    /// For what PostgreSQL reports while it runs the statement.
    pub rewording: Option<Rewording>,
}

type After = fn(&Ddl, &[Oid]);

pub enum Outcome {
    Done,
    /// PostgreSQL runs the command, as it now stands.
    Proceed,
}

/// An entry of `WITH (…)`, `SET (…)` or `RESET (…)`.
pub struct Setting {
    pub namespace: Option<String>,
    pub name: String,
    /// `None` resets it.
    pub value: Option<String>,
}

pub struct NewView {
    pub schema: Option<String>,
    pub name: String,
}

pub struct CreateMaterializedView {
    pub target: NewView,
    pub columns: Vec<String>,
    pub query: Query,
    pub settings: Vec<Setting>,
    pub if_not_exists: bool,
    pub with_data: bool,
    /// TABLESPACE or USING.
    pub chooses_storage: bool,
}

pub enum Statement {
    Create(CreateMaterializedView),
    Refresh {
        view: Oid,
        with_data: bool,
    },
    /// CREATE TABLE with options, and the table that has its name.
    CreateTable {
        existing: Option<Oid>,
        settings: Vec<Setting>,
    },
    /// ALTER of a table or a view with SET or RESET, and whether it has other steps too.
    Alter {
        relation: Oid,
        settings: Vec<Setting>,
        does_more: bool,
    },
    /// RENAME, SET SCHEMA or COMMENT, said of a materialized view.
    Mention(Oid),
    /// DROP VIEW or DROP MATERIALIZED VIEW.
    DropViews(Vec<Option<Oid>>),
    DropTables(Vec<Option<Oid>>),
    Truncate(Vec<Option<Oid>>),
    /// ALTER TABLE with this one step.
    EnableAlways {
        relation: Oid,
        trigger: String,
    },
    CreateIndex {
        relation: Oid,
        tablespace: Option<String>,
    },
    /// The last part of each name that names no relation.
    DropIndexes(Vec<Option<String>>),
}

pub(super) unsafe fn resolve(name: *mut RangeVar) -> Option<Oid> {
    let (no_lock, flags) = (pg_sys::NoLock as i32, pg_sys::RVROption::RVR_MISSING_OK);
    let found = unsafe {
        pg_sys::RangeVarGetRelidExtended(name, no_lock, flags, None, std::ptr::null_mut())
    };
    Some(found).filter(|&oid| oid != Oid::INVALID)
}

pub(super) unsafe fn resolve_path(path: *mut pg_sys::List) -> Option<Oid> {
    unsafe { resolve(pg_sys::makeRangeVarFromNameList(path)) }
}

unsafe fn settings(entries: *mut pg_sys::List, resets: bool) -> Vec<Setting> {
    let setting = |entry: &mut pg_sys::DefElem| unsafe {
        let value = if entry.arg.is_null() {
            Some("true".to_owned())
        } else {
            text::read(pg_sys::defGetString(entry))
        };
        Setting {
            namespace: text::read(entry.defnamespace),
            name: text::read(entry.defname).unwrap_or_default(),
            value: value.filter(|_| !resets),
        }
    };
    unsafe { list::items(entries) }.into_iter().map(setting).collect()
}

fn sets_options(step: &pg_sys::AlterTableCmd) -> bool {
    use pg_sys::AlterTableType::{AT_ResetRelOptions, AT_SetRelOptions};
    [AT_SetRelOptions, AT_ResetRelOptions].contains(&step.subtype)
}

impl NewView {
    /// A possibly qualified name, spelled as in SQL.
    pub fn parse(name: &str) -> Self {
        let name = super::datum::varlena(
            unsafe { std::ffi::CStr::from_ptr(text::c_string(name)) }.to_bytes(),
        );
        unsafe {
            Self::of(&*pg_sys::makeRangeVarFromNameList(pg_sys::textToQualifiedNameList(
                name.cast_mut_ptr(),
            )))
        }
    }

    fn of(name: &RangeVar) -> Self {
        unsafe {
            Self {
                schema: text::read(name.schemaname),
                name: text::read(name.relname).unwrap_or_default(),
            }
        }
    }

    /// The schema that it would be created in, once the right to create there is checked, and
    /// whether that schema is temporary.
    pub fn resolve_schema(&self) -> (Oid, bool) {
        let schema = self.schema.as_deref().map_or(std::ptr::null_mut(), text::c_string);
        unsafe {
            let name = pg_sys::makeRangeVar(schema, text::c_string(&self.name), -1);
            let schema = pg_sys::RangeVarGetAndCheckCreationNamespace(
                name,
                pg_sys::NoLock as i32,
                std::ptr::null_mut(),
            );
            (schema, pg_sys::isAnyTempNamespace(schema))
        }
    }
}

impl Command {
    pub(super) fn as_ptr(&self) -> *mut Node {
        unsafe { (*self.planned).utilityStmt }
    }

    fn cast<T: Tagged>(&self) -> *mut T {
        unsafe { node::cast(self.as_ptr()) }.expect("the statement is of that kind")
    }

    pub(super) fn node<T: Tagged>(&self) -> &T {
        unsafe { &*self.cast() }
    }

    pub(super) fn node_mut<T: Tagged>(&mut self) -> &mut T {
        unsafe { &mut *self.cast() }
    }

    pub(super) fn tag(&self) -> NodeTag {
        unsafe { (*self.as_ptr()).type_ }
    }

    /// Whether the command stands alone, outside a transaction block.
    pub fn may_commit(&self) -> bool {
        let is_top_level = self.context == pg_sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL;
        !unsafe { pg_sys::IsInTransactionBlock(is_top_level) }
    }

    /// Whether it is DDL, and no step of another command.
    pub fn is_whole_ddl(&self) -> bool {
        use NodeTag::*;
        // For these, the level is that of the statement inside, and finding it can fail.
        let holders = [T_TransactionStmt, T_ExplainStmt, T_ExecuteStmt, T_PrepareStmt];
        unsafe extern "C-unwind" {
            fn GetCommandLogLevel(statement: *mut Node) -> pg_sys::LogStmtLevel::Type;
        }
        self.context != pg_sys::ProcessUtilityContext::PROCESS_UTILITY_SUBCOMMAND
            && !holders.contains(&self.tag())
            && unsafe { GetCommandLogLevel(self.as_ptr()) } == pg_sys::LogStmtLevel::LOGSTMT_DDL
    }

    /// Has `after` called once PostgreSQL has run it.
    pub fn follow_with(&mut self, after: After) {
        let add = |named, relation| unsafe { pg_sys::lappend_oid(named, relation) };
        let named = self.as_ddl().named_relations().into_iter().fold(std::ptr::null_mut(), add);
        self.after = Some((after, named));
    }

    /// The field in which the statement says what kind of object it means.
    fn object_type(&self) -> Option<*mut ObjectType::Type> {
        use pg_sys::*;
        Some(unsafe {
            match self.tag() {
                NodeTag::T_CreateTableAsStmt => {
                    &raw mut (*self.cast::<CreateTableAsStmt>()).objtype
                }
                NodeTag::T_AlterTableStmt => &raw mut (*self.cast::<AlterTableStmt>()).objtype,
                NodeTag::T_AlterObjectSchemaStmt => {
                    &raw mut (*self.cast::<AlterObjectSchemaStmt>()).objectType
                }
                NodeTag::T_CommentStmt => &raw mut (*self.cast::<CommentStmt>()).objtype,
                NodeTag::T_DropStmt => &raw mut (*self.cast::<DropStmt>()).removeType,
                NodeTag::T_RenameStmt => match self.cast::<RenameStmt>() {
                    rename if (*rename).renameType == ObjectType::OBJECT_COLUMN => {
                        &raw mut (*rename).relationType
                    }
                    rename => &raw mut (*rename).renameType,
                },
                _ => return None,
            }
        })
    }

    /// `None` for a statement that cannot be about a rollup or an aggregating table.
    pub fn statement(&self) -> Option<Statement> {
        let object_type = self.object_type().map(|kind| unsafe { *kind });
        let is_matview = object_type == Some(ObjectType::OBJECT_MATVIEW);
        let is_any_view = is_matview || object_type == Some(ObjectType::OBJECT_VIEW);
        let dropped =
            || unsafe { list::pointers::<pg_sys::List>(self.node::<pg_sys::DropStmt>().objects) };
        Some(unsafe {
            match self.tag() {
                NodeTag::T_CreateTableAsStmt if is_matview => Statement::Create(self.creation()),
                NodeTag::T_RefreshMatViewStmt => {
                    let refresh = self.node::<pg_sys::RefreshMatViewStmt>();
                    Statement::Refresh {
                        view: resolve(refresh.relation)?,
                        with_data: !refresh.skipData,
                    }
                }
                NodeTag::T_CreateStmt => {
                    let create = Some(self.node::<pg_sys::CreateStmt>())
                        .filter(|it| !it.options.is_null())?;
                    Statement::CreateTable {
                        existing: resolve(create.relation),
                        settings: settings(create.options, false),
                    }
                }
                NodeTag::T_AlterTableStmt
                    if is_any_view || self.as_ddl().steps().into_iter().any(sets_options) =>
                {
                    let alter = self.node::<pg_sys::AlterTableStmt>();
                    let steps = list::items::<pg_sys::AlterTableCmd>(alter.cmds)
                        .into_iter()
                        .filter(|step| sets_options(step));
                    let entries = |step: &mut pg_sys::AlterTableCmd| {
                        settings(
                            step.def.cast(),
                            step.subtype == pg_sys::AlterTableType::AT_ResetRelOptions,
                        )
                    };
                    Statement::Alter {
                        relation: resolve(alter.relation)?,
                        settings: steps.flat_map(entries).collect(),
                        does_more: !self.as_ddl().steps().into_iter().all(sets_options),
                    }
                }
                NodeTag::T_AlterTableStmt => {
                    let alter = self.node::<pg_sys::AlterTableStmt>();
                    let [step] = &list::items::<pg_sys::AlterTableCmd>(alter.cmds)[..] else {
                        return None;
                    };
                    let trigger = (step.subtype == pg_sys::AlterTableType::AT_EnableAlwaysTrig)
                        .then(|| text::read(step.name))??;
                    Statement::EnableAlways { relation: resolve(alter.relation)?, trigger }
                }
                NodeTag::T_TruncateStmt => {
                    let names = list::pointers(self.node::<pg_sys::TruncateStmt>().relations);
                    Statement::Truncate(names.into_iter().map(|name| resolve(name)).collect())
                }
                NodeTag::T_DropStmt if object_type == Some(ObjectType::OBJECT_TABLE) => {
                    Statement::DropTables(
                        dropped().into_iter().map(|path| resolve_path(path)).collect(),
                    )
                }
                NodeTag::T_RenameStmt if is_matview => {
                    Statement::Mention(resolve(self.node::<pg_sys::RenameStmt>().relation)?)
                }
                NodeTag::T_AlterObjectSchemaStmt if is_matview => Statement::Mention(resolve(
                    self.node::<pg_sys::AlterObjectSchemaStmt>().relation,
                )?),
                NodeTag::T_CommentStmt if is_matview => Statement::Mention(resolve_path(
                    self.node::<pg_sys::CommentStmt>().object.cast(),
                )?),
                NodeTag::T_DropStmt if is_any_view => Statement::DropViews(
                    dropped().into_iter().map(|path| resolve_path(path)).collect(),
                ),
                NodeTag::T_DropStmt if object_type == Some(ObjectType::OBJECT_INDEX) => {
                    let missing = |path| {
                        resolve_path(path)
                            .is_none()
                            .then(|| NewView::of(&*pg_sys::makeRangeVarFromNameList(path)).name)
                    };
                    Statement::DropIndexes(dropped().into_iter().map(missing).collect())
                }
                NodeTag::T_IndexStmt => {
                    let index = self.node::<pg_sys::IndexStmt>();
                    Statement::CreateIndex {
                        relation: resolve(index.relation)?,
                        tablespace: text::read(index.tableSpace),
                    }
                }
                _ => return None,
            }
        })
    }

    unsafe fn creation(&self) -> CreateMaterializedView {
        let create = self.node::<pg_sys::CreateTableAsStmt>();
        unsafe {
            let into = &*create.into;
            let names = list::items::<pg_sys::String>(into.colNames);
            CreateMaterializedView {
                target: NewView::of(&*into.rel),
                columns: names.into_iter().filter_map(|name| text::read(name.sval)).collect(),
                query: Query(create.query.cast()),
                settings: settings(into.options, false),
                if_not_exists: create.if_not_exists,
                with_data: !into.skipData,
                chooses_storage: !into.tableSpaceName.is_null() || !into.accessMethod.is_null(),
            }
        }
    }

    /// Makes a statement about a materialized view one about a plain view.
    pub fn treat_as_view(&mut self) {
        let kind = self.object_type().expect("the statement names a kind of object");
        unsafe { *kind = ObjectType::OBJECT_VIEW };
    }

    /// Removes the settings in the given namespaces from a CREATE or an ALTER.
    pub fn remove_settings(&mut self, namespaces: &[&str]) {
        let without = |entries: *mut pg_sys::List| unsafe {
            let is_ours = |entry: *mut pg_sys::DefElem| {
                text::read((*entry).defnamespace).is_some_and(|name| namespaces.contains(&&*name))
            };
            list::of(list::pointers(entries).into_iter().filter(|&entry| !is_ours(entry)))
        };
        if self.tag() == NodeTag::T_CreateTableAsStmt {
            let into = unsafe { &mut *self.node::<pg_sys::CreateTableAsStmt>().into };
            into.options = without(into.options);
        } else if self.tag() == NodeTag::T_CreateStmt {
            let create = self.node_mut::<pg_sys::CreateStmt>();
            create.options = without(create.options);
        } else if self.tag() == NodeTag::T_IndexStmt {
            let index = self.node_mut::<pg_sys::IndexStmt>();
            index.options = without(index.options);
        } else if self.tag() == NodeTag::T_AlterTableStmt {
            for step in unsafe {
                list::items::<pg_sys::AlterTableCmd>(self.node::<pg_sys::AlterTableStmt>().cmds)
            } {
                if sets_options(step) {
                    step.def = without(step.def.cast()).cast();
                }
            }
        }
    }

    /// Has a DROP drop the objects at `positions` last, as views, one by one and in that order.
    pub fn drop_last_as_views(&mut self, positions: &[usize]) {
        let drop = self.node_mut::<pg_sys::DropStmt>();
        let paths = unsafe { list::pointers::<Node>(drop.objects) };
        let others = (0..paths.len()).filter(|position| !positions.contains(position));
        drop.objects = list::of(others.map(|position| paths[position]));
        let follower = |&position: &usize| unsafe {
            let planned = pg_sys::copyObjectImpl(self.planned.cast()).cast::<PlannedStmt>();
            let one = &mut *(*planned).utilityStmt.cast::<pg_sys::DropStmt>();
            (one.removeType, one.objects) = (ObjectType::OBJECT_VIEW, list::of([paths[position]]));
            // A view may be named twice.
            one.missing_ok = true;
            planned
        };
        self.followers = list::of(positions.iter().map(follower));
    }

    /// Takes the tables at `positions` out of a TRUNCATE.
    pub fn truncate_without(&mut self, positions: &[usize]) {
        let truncate = self.node_mut::<pg_sys::TruncateStmt>();
        let names =
            unsafe { list::pointers::<RangeVar>(truncate.relations) }.into_iter().enumerate();
        truncate.relations = list::of(
            names.filter(|(position, _)| !positions.contains(position)).map(|(_, name)| name),
        );
    }

    /// Points the DROP INDEX entry at `position` to another index.
    pub fn drop_instead(&mut self, position: usize, index: Oid) {
        let drop = self.node_mut::<pg_sys::DropStmt>();
        let parts = [relation::schema_name(relation::schema(index)), relation::name(index)];
        let mut paths = unsafe { list::pointers(drop.objects) };
        paths[position] =
            list::of(parts.map(|part| unsafe { pg_sys::makeString(text::c_string(&part)) }));
        drop.objects = list::of(paths);
        drop.concurrent = false;
    }

    /// Runs a CREATE INDEX on another table, which is locked already, and never concurrently.
    pub fn create_index_on(&mut self, table: Oid) {
        let source = self.source;
        let index = self.node_mut::<pg_sys::IndexStmt>();
        index.concurrent = false;
        // An index with no name is named after the relation that the user gave.
        if index.idxname.is_null() {
            unsafe {
                let elements = list::items::<pg_sys::IndexElem>(index.indexParams).into_iter();
                let columns =
                    Vec::from_iter(elements.map(|it| text::read(it.name).unwrap_or("expr".into())));
                let (columns, schema) =
                    (text::c_string(&columns.join("_")), relation::schema(table));
                index.idxname = pg_sys::ChooseRelationName(
                    (*index.relation).relname,
                    columns,
                    c"idx".as_ptr(),
                    schema,
                    false,
                );
            }
        }
        unsafe { compat::define_index(table, sys::transformIndexStmt(table, index, source)) };
    }
}

thread_local! {
    static HANDLER: Cell<fn(&mut Command) -> Outcome> = const { Cell::new(|_| Outcome::Proceed) };
    static PREVIOUS: Cell<pg_sys::ProcessUtility_hook_type> = const { Cell::new(None) };
}

pub fn install_hook(handler: fn(&mut Command) -> Outcome) {
    HANDLER.set(handler);
    PREVIOUS.set(unsafe { pg_sys::ProcessUtility_hook });
    unsafe { pg_sys::ProcessUtility_hook = Some(hook) };
}

/// It has no guard, and nothing to drop. An error that crosses a guard loses its context, its
/// position and any SQLSTATE that pgrx does not know, which must not happen to others' statements.
#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn hook(
    planned: *mut PlannedStmt,
    source: *const c_char,
    is_read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    unsafe extern "C-unwind" {
        fn standard_ProcessUtility(
            _: *mut PlannedStmt,
            _: *const c_char,
            _: bool,
            _: pg_sys::ProcessUtilityContext::Type,
            _: pg_sys::ParamListInfo,
            _: *mut pg_sys::QueryEnvironment,
            _: *mut pg_sys::DestReceiver,
            _: *mut pg_sys::QueryCompletion,
        );
    }
    let mut run = || {
        let mut command = Command {
            planned,
            followers: std::ptr::null_mut(),
            source,
            context,
            after: None,
            finish: None,
            rewording: None,
        };
        if command.object_type().is_some()
            || command.is_whole_ddl()
            || super::setting::is_replaying_dump() && command.tag() != NodeTag::T_TransactionStmt
            || matches!(
                command.tag(),
                NodeTag::T_RefreshMatViewStmt
                    | NodeTag::T_IndexStmt
                    | NodeTag::T_TruncateStmt
                    | NodeTag::T_LockStmt
            )
        {
            let handle = || {
                command.planned = unsafe { pg_sys::copyObjectImpl(planned.cast()) }.cast();
                HANDLER.get()(&mut command)
            };
            if let Outcome::Done = unsafe { pg_sys::panic::pgrx_extern_c_guard(handle) } {
                return;
            }
        }
        let next = PREVIOUS.get().unwrap_or(standard_ProcessUtility);
        reports::with_rewording(command.rewording, || unsafe {
            next(
                command.planned,
                source,
                is_read_only,
                context,
                parameters,
                environment,
                receiver,
                completion,
            );
            for &cell in list::cells(command.followers) {
                next(
                    cell.ptr_value.cast(),
                    source,
                    false,
                    context,
                    parameters,
                    environment,
                    receiver,
                    completion,
                );
            }
        });
        if let Some(finish) = command.finish {
            let follow = || {
                unsafe { pg_sys::CommandCounterIncrement() };
                let given = unsafe { pg_sys::copyObjectImpl(planned.cast()) }.cast();
                super::snapshot::with_any(|| finish(&Command { planned: given, ..command }))
            };
            unsafe { pg_sys::panic::pgrx_extern_c_guard(follow) };
        }
        if let Some((after, named)) = command.after {
            let follow = || {
                unsafe { pg_sys::CommandCounterIncrement() };
                super::snapshot::with_any(|| {
                    after(&command.as_ddl(), &unsafe { list::oids(named) })
                })
            };
            unsafe { pg_sys::panic::pgrx_extern_c_guard(follow) };
        }
    };
    unsafe { super::statement::AROUND_UTILITY.get()(planned, source, &mut run) };
}
