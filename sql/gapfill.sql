-- The planner hook replaces these calls. They are volatile, so that nothing evaluates them before it does.
CREATE FUNCTION time_bucket_gapfill(bucket_width smallint, ts smallint, start smallint = NULL, finish smallint = NULL) RETURNS smallint
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_gapfill';
CREATE FUNCTION time_bucket_gapfill(bucket_width integer, ts integer, start integer = NULL, finish integer = NULL) RETURNS integer
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_gapfill';
CREATE FUNCTION time_bucket_gapfill(bucket_width bigint, ts bigint, start bigint = NULL, finish bigint = NULL) RETURNS bigint
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_gapfill';
CREATE FUNCTION time_bucket_gapfill(bucket_width interval, ts date, start date = NULL, finish date = NULL) RETURNS date
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_gapfill';
CREATE FUNCTION time_bucket_gapfill(bucket_width interval, ts timestamp, start timestamp = NULL, finish timestamp = NULL) RETURNS timestamp
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_gapfill';
CREATE FUNCTION time_bucket_gapfill(bucket_width interval, ts timestamptz, start timestamptz = NULL, finish timestamptz = NULL) RETURNS timestamptz
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_gapfill';
CREATE FUNCTION time_bucket_gapfill(bucket_width interval, ts timestamptz, timezone text, start timestamptz = NULL, finish timestamptz = NULL)
    RETURNS timestamptz LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_gapfill';

-- In a query that fills no gaps, these return their value.
CREATE FUNCTION locf(value anyelement, prev anyelement = NULL, treat_null_as_missing boolean = false) RETURNS anyelement
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_unfilled';
CREATE FUNCTION interpolate(value smallint, prev record = NULL, next record = NULL) RETURNS smallint
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_unfilled';
CREATE FUNCTION interpolate(value integer, prev record = NULL, next record = NULL) RETURNS integer
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_unfilled';
CREATE FUNCTION interpolate(value bigint, prev record = NULL, next record = NULL) RETURNS bigint
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_unfilled';
CREATE FUNCTION interpolate(value real, prev record = NULL, next record = NULL) RETURNS real
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_unfilled';
CREATE FUNCTION interpolate(value float8, prev record = NULL, next record = NULL) RETURNS float8
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_unfilled';

-- It carries a query's bounds and lookups to the plan node that fills its gaps, and is never called.
CREATE FUNCTION strata_internal.filled(VARIADIC "any") RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_gapfill';
