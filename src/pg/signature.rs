//! The routine that a CREATE FUNCTION, PROCEDURE or AGGREGATE is about to make.

use super::call::Call;
use super::{list, text};
use pgrx::pg_sys::{self, FunctionParameterMode, NodeTag, Oid};

pub struct Signature {
    pub schema: Option<String>,
    pub name: String,
    /// The types of its inputs. One that does not exist is `Oid::INVALID`.
    pub inputs: Vec<Oid>,
}

impl Call {
    /// For an event trigger at the start of a command. `None` for any other command, and for the old syntax of aggregates.
    pub fn new_routine(&self, is_wanted: impl FnOnce(&str) -> bool) -> Option<Signature> {
        let tree = self.context::<pg_sys::EventTriggerData>(NodeTag::T_EventTriggerData)?.parsetree;
        // SAFETY: the tag tells the tree's type, and its lists hold what gram.y puts there. An
        // aggregate's arguments are a list of its parameters, and then a number.
        unsafe {
            let (path, parameters) = match (*tree).type_ {
                NodeTag::T_CreateFunctionStmt => {
                    let create = &*tree.cast::<pg_sys::CreateFunctionStmt>();
                    (create.funcname, create.parameters)
                }
                NodeTag::T_DefineStmt => {
                    let define = &*tree.cast::<pg_sys::DefineStmt>();
                    (define.kind == pg_sys::ObjectType::OBJECT_AGGREGATE && !define.oldstyle)
                        .then_some(())?;
                    (define.defnames, *list::pointers::<pg_sys::List>(define.args).first()?)
                }
                _ => return None,
            };
            let mut path: Vec<String> = list::items::<pg_sys::String>(path)
                .into_iter()
                .filter_map(|part| text::read(part.sval))
                .collect();
            let name = path.pop().filter(|name| is_wanted(name))?;
            let outputs =
                [FunctionParameterMode::FUNC_PARAM_OUT, FunctionParameterMode::FUNC_PARAM_TABLE];
            let inputs = (list::items::<pg_sys::FunctionParameter>(parameters).into_iter())
                .filter(|parameter| !outputs.contains(&parameter.mode))
                .map(|parameter| {
                    pg_sys::LookupTypeNameOid(std::ptr::null_mut(), parameter.argType, true)
                });
            Some(Signature { schema: path.pop(), name, inputs: inputs.collect() })
        }
    }
}
