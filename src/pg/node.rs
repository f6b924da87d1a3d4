//! The Rust type of each kind of statement node, so that a cast can be checked against the tag.

use pgrx::pg_sys::{self, Node, NodeTag};

/// # Safety
/// `TAG` must be the tag of nodes of this type.
pub(super) unsafe trait Tagged {
    const TAG: NodeTag;
}

macro_rules! tagged {
    ($($node:ident = $tag:ident),* $(,)?) => {
        $(unsafe impl Tagged for pg_sys::$node {
            const TAG: NodeTag = NodeTag::$tag;
        })*
    };
}

tagged!(
    AlterEnumStmt = T_AlterEnumStmt,
    AlterObjectSchemaStmt = T_AlterObjectSchemaStmt,
    AlterTableStmt = T_AlterTableStmt,
    CommentStmt = T_CommentStmt,
    CopyStmt = T_CopyStmt,
    CreateForeignTableStmt = T_CreateForeignTableStmt,
    CreateSeqStmt = T_CreateSeqStmt,
    CreateStmt = T_CreateStmt,
    CreateTableAsStmt = T_CreateTableAsStmt,
    DropOwnedStmt = T_DropOwnedStmt,
    DropStmt = T_DropStmt,
    IndexStmt = T_IndexStmt,
    LockStmt = T_LockStmt,
    RefreshMatViewStmt = T_RefreshMatViewStmt,
    RenameStmt = T_RenameStmt,
    TruncateStmt = T_TruncateStmt,
    ViewStmt = T_ViewStmt,
);

/// # Safety
/// `node` must be live.
pub(super) unsafe fn cast<T: Tagged>(node: *mut Node) -> Option<*mut T> {
    (unsafe { (*node).type_ } == T::TAG).then_some(node.cast())
}
