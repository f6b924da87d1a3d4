//! Writing the SQL of the aggregate families that have a type of their own, from their table.

use anyhow::{Result, ensure};
use strata_core::family::{FAMILIES, OwnState, Reading};

const FILE: &str = "sql/states/families.sql";

pub fn write() -> Result<()> {
    Ok(std::fs::write(FILE, script())?)
}

pub fn check() -> Result<()> {
    ensure!(
        std::fs::read_to_string(FILE)? == script(),
        "{FILE} is out of date; run `cargo xtask families`"
    );
    Ok(())
}

fn script() -> String {
    let states = FAMILIES.iter().filter_map(|family| Some((family.own_state()?, family.builtins)));
    let parts =
        states.map(|(state, builtins)| family(state, builtins.contains(&state.kind.name())));
    let heading = "-- `cargo xtask families` writes this file from crates/core/src/family.rs.\n";
    [heading.to_owned()].into_iter().chain(parts).collect::<Vec<_>>().join("\n")
}

fn function(signature: &str, result: &str, traits: &str, symbol: &str) -> String {
    format!(
        "CREATE FUNCTION {signature} RETURNS {result}\n    LANGUAGE c {traits} PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_{symbol}';\n"
    )
}

/// With `is_builtin`, PostgreSQL has the aggregate that gives the value of rows.
fn family(state: &OwnState, is_builtin: bool) -> String {
    let (name, space) = (state.kind.name(), state.space);
    let partial = &*format!("strata.{name}_partial");
    let own = |step: &str| format!("{name}_{step}");
    let internal = |step: &str, inputs: &str, result: &str, traits: &str, symbol: &str| {
        function(&format!("strata_internal.{step}({inputs})"), result, traits, symbol)
    };
    let aggregate = |signature: &str, step: &str, last: &str| {
        format!(
            "CREATE AGGREGATE {signature} (\n    SFUNC = strata_internal.{name}_{step}, FINALFUNC = strata_internal.{last},
    COMBINEFUNC = strata_internal.{name}_combine, SERIALFUNC = strata_internal.{name}_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = {space}, PARALLEL = SAFE);\n"
        )
    };
    const STRICT: &str = "IMMUTABLE STRICT";
    const LAX: &str = "IMMUTABLE";
    // The text of a state that keeps a value shows it as the session prints it.
    let printing = if state.reading == Reading::OfAnyType { "STABLE STRICT" } else { STRICT };
    let of_state = format!("internal, {partial}");
    let mut script = [
        format!("CREATE TYPE {partial};\n"),
        internal(&own("in"), "cstring", partial, STRICT, &own("in")),
        internal(&own("out"), partial, "cstring", printing, &own("out")),
        internal(&own("receive"), "internal", partial, STRICT, &own("receive")),
        internal(&own("send"), partial, "bytea", STRICT, "state_send"),
        format!(
            "CREATE TYPE {partial} (\n    INPUT = strata_internal.{name}_in, OUTPUT = strata_internal.{name}_out,
    RECEIVE = strata_internal.{name}_receive, SEND = strata_internal.{name}_send, STORAGE = {});\n",
            state.storage
        ),
        internal(&own("add_state"), &of_state, "internal", LAX, &own("merge")),
        internal(&own("combine"), "internal, internal", "internal", LAX, &own("merge")),
        internal(&own("serialize"), "internal", "bytea", STRICT, &own(if state.kind.is_series() { "serialize" } else { "store" })),
        internal(&own("store"), "internal", partial, LAX, &own("store")),
        aggregate(&format!("{name}_merge_state(state {partial})"), "add_state", &own("store")),
    ]
    .concat();

    // A rollup never puts a state between two that it has merged, and so needs to keep only one span.
    if state.kind.is_series() {
        script += &internal(&own("join"), "internal", partial, LAX, &own("join"));
        script += &aggregate(
            &format!("strata_internal.merge_{name}(state {partial})"),
            "add_state",
            &own("join"),
        );
        script += &format!("GRANT EXECUTE ON FUNCTION strata_internal.merge_{name} TO PUBLIC;\n");
    }

    let mut finish = None;
    match state.reading {
        Reading::Plain(result) => {
            for &(reader, result) in [(name, result)].iter().chain(state.other_readers) {
                let last = format!("{reader}_finish");
                script += &internal(&last, "internal", result, LAX, &last);
                script +=
                    &aggregate(&format!("{reader}_merge(state {partial})"), "add_state", &last);
                let value = format!("{reader}_value");
                script += &function(&format!("{value}(state {partial})"), result, STRICT, &value);
            }
            finish = Some(own("finish")).filter(|_| !is_builtin);
        }
        Reading::OfAnyType => {
            let (inputs, named) = (
                format!("{of_state}, anyelement"),
                format!("(state {partial}, result_type anyelement)"),
            );
            script += &internal(&own("add_state"), &inputs, "internal", LAX, &own("merge"));
            script += &internal(&own("finish"), &inputs, "anyelement", LAX, "arg_finish");
            script += &aggregate(
                &format!("{name}_merge{named}"),
                "add_state",
                &own("finish, FINALFUNC_EXTRA"),
            );
            script += &function(&format!("{name}_value{named}"), "anyelement", LAX, &own("value"));
            finish = Some("arg_finish, FINALFUNC_EXTRA".into());
        }
        Reading::ArrayOfAnyType => {
            let (of_states, named) = (
                format!("{of_state}, anyelement"),
                format!("(state {partial}, result_type anyelement)"),
            );
            script += &internal(&own("add_state"), &of_states, "internal", LAX, &own("merge"));
            for inputs in [&*of_states, "internal, anyelement, integer"] {
                script += &internal(&own("finish"), inputs, "anyarray", LAX, &own("finish"));
            }
            finish = Some(own("finish, FINALFUNC_EXTRA"));
            script.extend(
                finish
                    .iter()
                    .map(|last| aggregate(&format!("{name}_merge{named}"), "add_state", last)),
            );
            script += &function(&format!("{name}_value{named}"), "anyarray", LAX, &own("value"));
        }
        Reading::WithArgument => {}
    }
    for (inputs, step) in state.inputs {
        let types: Vec<&str> = inputs.split(", ").filter_map(|it| it.split(' ').nth(1)).collect();
        let types = format!("internal, {}", types.join(", "));
        script += &internal(&own("add"), &types, "internal", LAX, &own(step));
        script += &aggregate(&format!("{name}_state({inputs})"), "add", &own("store"));
        script
            .extend(finish.iter().map(|last| aggregate(&format!("{name}({inputs})"), "add", last)));
    }
    script
}
