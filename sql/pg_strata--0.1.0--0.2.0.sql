-- From 0.1.0 to 0.2.0. The files that the headings name explain these objects.

-- The last steps leave the rights and comments of these as they are.
CREATE TABLE strata_internal.released_object AS
SELECT classid, objid FROM pg_catalog.pg_depend
WHERE refobjid = (SELECT oid FROM pg_catalog.pg_extension WHERE extname = 'pg_strata') AND deptype = 'e';

-- namesakes.sql

CREATE FUNCTION strata_internal.on_new_routine() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_on_new_routine';
CREATE EVENT TRIGGER strata_new_routine ON ddl_command_start WHEN TAG IN ('CREATE FUNCTION', 'CREATE PROCEDURE', 'CREATE AGGREGATE')
    EXECUTE FUNCTION strata_internal.on_new_routine();
ALTER EVENT TRIGGER strata_new_routine ENABLE ALWAYS;

-- merging.sql

ALTER FUNCTION strata_internal.mean(numeric, bigint) CALLED ON NULL INPUT;
ALTER FUNCTION strata_internal.mean(interval, bigint) CALLED ON NULL INPUT;
ALTER FUNCTION strata_internal.mean(float8, bigint) CALLED ON NULL INPUT;

-- catalog.sql and paths.sql

-- A regclass that reads the name of a missing relation as none, so that a dump may leave that relation out.
CREATE TYPE strata_internal.optional_relation;
CREATE FUNCTION strata_internal.optional_relation_in(cstring) RETURNS strata_internal.optional_relation
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'strata_optional_relation_in';
CREATE FUNCTION strata_internal.optional_relation_out(strata_internal.optional_relation) RETURNS cstring
    LANGUAGE internal STABLE STRICT AS 'regclassout';
CREATE TYPE strata_internal.optional_relation (
    INPUT = strata_internal.optional_relation_in, OUTPUT = strata_internal.optional_relation_out, LIKE = oid);
CREATE CAST (strata_internal.optional_relation AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS strata_internal.optional_relation) WITHOUT FUNCTION AS ASSIGNMENT;

ALTER TABLE strata_internal.rollup ADD source_horizon bigint, ADD format integer NOT NULL DEFAULT 1, ADD zone_rules bigint,
    ADD immutable_aggregates boolean NOT NULL DEFAULT false;
ALTER TABLE strata_internal.feed ADD settings text[];
ALTER TABLE strata_internal.job DROP CONSTRAINT job_rollup_id_key, ADD timezone text, ADD is_paused boolean NOT NULL DEFAULT false;
CREATE INDEX job_rollup ON strata_internal.job (rollup_id);
ALTER TABLE strata_internal.chore DROP CONSTRAINT chore_kind_check,
    ADD CONSTRAINT chore_kind_check CHECK (kind IN ('retention', 'columnstore', 'merge', 'chunks', 'action')),
    ADD schedule_start timestamptz, ADD timezone text, ADD is_paused boolean NOT NULL DEFAULT false, ADD time_column name,
    ADD drops_only boolean NOT NULL DEFAULT false, ADD succeeded_at timestamptz;
CREATE TABLE strata_internal.fault (
    rollup_id integer NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL,
    is_of_value boolean NOT NULL,
    code integer NOT NULL,
    message text
);
CREATE INDEX fault_rollup ON strata_internal.fault (rollup_id);
ALTER TABLE strata_internal.fault REPLICA IDENTITY FULL;
CREATE TABLE strata_internal.departure (
    id integer PRIMARY KEY DEFAULT nextval('strata_internal.serial'),
    rollup_id integer NOT NULL,
    parent strata_internal.optional_relation,
    bound text NOT NULL,
    times bigint[] NOT NULL DEFAULT '{}',
    is_counted boolean NOT NULL DEFAULT true,
    is_undoable boolean NOT NULL DEFAULT false,
    detached strata_internal.optional_relation,
    digest text,
    floor bigint
);
CREATE INDEX departure_rollup ON strata_internal.departure (rollup_id);
SELECT pg_catalog.pg_extension_config_dump('strata_internal.fault', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.departure', '');
CREATE TABLE strata_internal.author_path (
    id integer PRIMARY KEY,
    schemas name[] NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('strata_internal.author_path', '');

-- states/first_last.sql and states/ohlc.sql

CREATE TYPE strata.first_partial;
CREATE FUNCTION strata_internal.first_in(cstring) RETURNS strata.first_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_in';
CREATE FUNCTION strata_internal.first_out(strata.first_partial) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_out';
CREATE FUNCTION strata_internal.first_receive(internal) RETURNS strata.first_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_receive';
CREATE FUNCTION strata_internal.first_send(strata.first_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.first_partial (
    INPUT = strata_internal.first_in, OUTPUT = strata_internal.first_out,
    RECEIVE = strata_internal.first_receive, SEND = strata_internal.first_send, STORAGE = extended);

CREATE FUNCTION strata_internal.first_add_state(internal, strata.first_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_merge';
CREATE FUNCTION strata_internal.first_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_merge';
CREATE FUNCTION strata_internal.first_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_store';
CREATE FUNCTION strata_internal.first_store(internal) RETURNS strata.first_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_store';
CREATE FUNCTION strata_internal.first_add(internal, anyelement, "any") RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_add';
CREATE FUNCTION strata_internal.first_add_state(internal, strata.first_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_merge';
CREATE FUNCTION strata_internal.first_finish(internal, strata.first_partial, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';

CREATE OR REPLACE AGGREGATE first(value anyelement, by "any") (
    SFUNC = strata_internal.first_add, FINALFUNC = strata_internal.arg_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE first_state(value anyelement, by "any") (
    SFUNC = strata_internal.first_add, FINALFUNC = strata_internal.first_store,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE first_merge(state strata.first_partial, result_type anyelement) (
    SFUNC = strata_internal.first_add_state, FINALFUNC = strata_internal.first_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE first_merge_state(state strata.first_partial) (
    SFUNC = strata_internal.first_add_state, FINALFUNC = strata_internal.first_store,
    COMBINEFUNC = strata_internal.first_combine, SERIALFUNC = strata_internal.first_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION first_value(state strata.first_partial, result_type anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_value';

CREATE TYPE strata.last_partial;
CREATE FUNCTION strata_internal.last_in(cstring) RETURNS strata.last_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_in';
CREATE FUNCTION strata_internal.last_out(strata.last_partial) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_out';
CREATE FUNCTION strata_internal.last_receive(internal) RETURNS strata.last_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_receive';
CREATE FUNCTION strata_internal.last_send(strata.last_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.last_partial (
    INPUT = strata_internal.last_in, OUTPUT = strata_internal.last_out,
    RECEIVE = strata_internal.last_receive, SEND = strata_internal.last_send, STORAGE = extended);

CREATE FUNCTION strata_internal.last_add_state(internal, strata.last_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_merge';
CREATE FUNCTION strata_internal.last_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_merge';
CREATE FUNCTION strata_internal.last_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_store';
CREATE FUNCTION strata_internal.last_store(internal) RETURNS strata.last_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_store';
CREATE FUNCTION strata_internal.last_add(internal, anyelement, "any") RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_add';
CREATE FUNCTION strata_internal.last_add_state(internal, strata.last_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_merge';
CREATE FUNCTION strata_internal.last_finish(internal, strata.last_partial, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_finish';

CREATE OR REPLACE AGGREGATE last(value anyelement, by "any") (
    SFUNC = strata_internal.last_add, FINALFUNC = strata_internal.arg_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE last_state(value anyelement, by "any") (
    SFUNC = strata_internal.last_add, FINALFUNC = strata_internal.last_store,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE last_merge(state strata.last_partial, result_type anyelement) (
    SFUNC = strata_internal.last_add_state, FINALFUNC = strata_internal.last_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE AGGREGATE last_merge_state(state strata.last_partial) (
    SFUNC = strata_internal.last_add_state, FINALFUNC = strata_internal.last_store,
    COMBINEFUNC = strata_internal.last_combine, SERIALFUNC = strata_internal.last_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 256, PARALLEL = SAFE);
CREATE FUNCTION last_value(state strata.last_partial, result_type anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_value';

CREATE FUNCTION strata_internal.first_of_arg_min(strata.arg_min_partial) RETURNS strata.first_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_first_of_arg_min';
CREATE FUNCTION strata_internal.last_of_arg_max(strata.arg_max_partial) RETURNS strata.last_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_last_of_arg_max';
CREATE CAST (strata.arg_min_partial AS strata.first_partial) WITH FUNCTION strata_internal.first_of_arg_min;
CREATE CAST (strata.arg_max_partial AS strata.last_partial) WITH FUNCTION strata_internal.last_of_arg_max;

CREATE FUNCTION strata_internal.arg_min_of(strata.first_partial) RETURNS strata.arg_min_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_min_of_first';
CREATE FUNCTION strata_internal.arg_max_of(strata.last_partial) RETURNS strata.arg_max_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_arg_max_of_last';
GRANT EXECUTE ON FUNCTION strata_internal.first_of_arg_min, strata_internal.last_of_arg_max,
    strata_internal.arg_min_of, strata_internal.arg_max_of TO PUBLIC;

CREATE OR REPLACE FUNCTION strata_internal.ohlc_add(internal, timestamptz, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_timestamptz';
CREATE OR REPLACE FUNCTION strata_internal.ohlc_add(internal, timestamp, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_timestamp';
CREATE OR REPLACE FUNCTION strata_internal.ohlc_add(internal, bigint, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_integer';

-- buckets.sql

CREATE TYPE strata_internal.timed_uuid;
CREATE FUNCTION strata_internal.timed_uuid_in(cstring) RETURNS strata_internal.timed_uuid
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'uuid_in';
CREATE FUNCTION strata_internal.timed_uuid_out(strata_internal.timed_uuid) RETURNS cstring
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'uuid_out';
CREATE FUNCTION strata_internal.timed_uuid_send(strata_internal.timed_uuid) RETURNS bytea
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'uuid_send';
CREATE TYPE strata_internal.timed_uuid (
    INPUT = strata_internal.timed_uuid_in, OUTPUT = strata_internal.timed_uuid_out, SEND = strata_internal.timed_uuid_send,
    LIKE = uuid, CATEGORY = 'D');
CREATE CAST (uuid AS strata_internal.timed_uuid) WITHOUT FUNCTION AS IMPLICIT;
CREATE FUNCTION strata_internal.timed_uuid_time(bytea) RETURNS timestamptz
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uuid_time';
GRANT EXECUTE ON FUNCTION strata_internal.timed_uuid_send, strata_internal.timed_uuid_time TO PUBLIC;

CREATE FUNCTION time_bucket(bucket_width interval, id strata_internal.timed_uuid) RETURNS timestamptz IMMUTABLE PARALLEL SAFE
RETURN time_bucket(bucket_width, strata_internal.timed_uuid_time(strata_internal.timed_uuid_send(id)));
CREATE FUNCTION time_bucket(bucket_width interval, id strata_internal.timed_uuid, origin timestamptz) RETURNS timestamptz IMMUTABLE PARALLEL SAFE
RETURN time_bucket(bucket_width, strata_internal.timed_uuid_time(strata_internal.timed_uuid_send(id)), origin);
CREATE FUNCTION time_bucket(bucket_width interval, id strata_internal.timed_uuid, "offset" interval) RETURNS timestamptz IMMUTABLE PARALLEL SAFE
RETURN time_bucket(bucket_width, strata_internal.timed_uuid_time(strata_internal.timed_uuid_send(id)), "offset");
CREATE FUNCTION time_bucket(
    bucket_width interval, id strata_internal.timed_uuid, timezone text, origin timestamptz DEFAULT NULL, "offset" interval DEFAULT NULL
) RETURNS timestamptz IMMUTABLE PARALLEL SAFE
RETURN time_bucket(bucket_width, strata_internal.timed_uuid_time(strata_internal.timed_uuid_send(id)), timezone, origin, "offset");

-- rollups.sql

CREATE FUNCTION strata_internal.series(first bigint, last bigint) RETURNS SETOF bigint
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE ROWS 1 AS 'generate_series_int8';
GRANT EXECUTE ON FUNCTION strata_internal.series TO PUBLIC;

CREATE FUNCTION strata_internal.refuse_reader() RETURNS boolean
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_refuse_reader';
CREATE FUNCTION strata_internal.note_inputs(definition regclass, relation oid, VARIADIC columns "any") RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_note_inputs';
CREATE FUNCTION strata_internal.note_signed(definition regclass, relation oid, "position" integer, VARIADIC sign_and_columns "any")
    RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'strata_note_signed';
CREATE FUNCTION strata_internal.no_time() RETURNS bigint IMMUTABLE PARALLEL SAFE RETURN 0::bigint;
GRANT EXECUTE ON FUNCTION strata_internal.refuse_reader, strata_internal.note_inputs, strata_internal.note_signed,
    strata_internal.no_time TO PUBLIC;
CREATE OR REPLACE FUNCTION strata.add_level(
    name text, parent regclass, width "any" DEFAULT NULL, keys name[] DEFAULT NULL, timezone text DEFAULT NULL
) RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_level';

-- history.sql

CREATE TABLE strata.expiring (relation text NOT NULL, time_column text NOT NULL, times bigint[] NOT NULL, publications text[] NOT NULL);
ALTER TABLE strata.expiring REPLICA IDENTITY FULL;
CREATE FUNCTION strata_internal.follow_expiry(subscription oid, is_start boolean, relation text, time_column text, times bigint[]) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_follow_expiry';
-- A mark counts only in a subscription to one of the publications that it names, which send the deletes too.
CREATE FUNCTION strata_internal.on_expiring() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mark strata.expiring := CASE TG_OP WHEN 'INSERT' THEN NEW ELSE OLD END;
    subscription oid;
BEGIN
    SELECT oid INTO subscription FROM pg_stat_get_subscription(NULL) JOIN pg_subscription ON oid = subid
    WHERE pid = pg_backend_pid() AND relid IS NULL AND subpublications && mark.publications;
    IF FOUND THEN
        PERFORM strata_internal.follow_expiry(subscription, TG_OP = 'INSERT', mark.relation, mark.time_column, mark.times);
    END IF;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION strata_internal.follow_expiry, strata_internal.on_expiring FROM PUBLIC;
CREATE TRIGGER follow AFTER INSERT OR DELETE ON strata.expiring FOR EACH ROW WHEN (pg_catalog.pg_trigger_depth() = 0)
    EXECUTE FUNCTION strata_internal.on_expiring();
ALTER TABLE strata.expiring ENABLE REPLICA TRIGGER follow;

-- rollups.sql and history.sql: the routines that have new arguments. Each keeps its owner and its rights.

CREATE TABLE strata_internal.former_routine AS
SELECT pg_proc.oid AS former, proname, proowner, proacl FROM pg_proc JOIN strata_internal.released_object ON (classid, objid) = (pg_proc.tableoid, pg_proc.oid)
WHERE proname IN ('refresh_continuous_aggregate', 'add_continuous_aggregate_policy', 'remove_continuous_aggregate_policy', 'set_integer_now_func',
                  'add_retention_policy', 'add_columnstore_policy', 'remove_columnstore_policy');
DO $$ BEGIN EXECUTE (SELECT 'DROP ROUTINE ' || string_agg(former::regprocedure::text, ', ') FROM strata_internal.former_routine); END $$;
CREATE PROCEDURE refresh_continuous_aggregate(
    continuous_aggregate regclass, window_start "any" DEFAULT NULL, window_end "any" DEFAULT NULL,
    force boolean DEFAULT false, options jsonb DEFAULT NULL
) LANGUAGE c AS 'MODULE_PATHNAME', 'strata_refresh';
CREATE FUNCTION add_continuous_aggregate_policy(
    continuous_aggregate regclass, start_offset "any", end_offset "any", schedule_interval interval,
    if_not_exists boolean DEFAULT false, initial_start timestamptz DEFAULT NULL, timezone text DEFAULT NULL, include_tiered_data boolean DEFAULT NULL,
    buckets_per_batch integer DEFAULT NULL, max_batches_per_execution integer DEFAULT NULL, refresh_newest_first boolean DEFAULT NULL
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_policy';
CREATE FUNCTION remove_continuous_aggregate_policy(continuous_aggregate regclass, if_not_exists boolean DEFAULT false, if_exists boolean DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'strata_remove_policy';
CREATE FUNCTION set_integer_now_func(hypertable regclass, integer_now_func regproc, replace_if_exists boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_set_integer_now_func';
CREATE FUNCTION add_retention_policy(
    relation regclass, drop_after "any" DEFAULT NULL, if_not_exists boolean DEFAULT false, schedule_interval interval DEFAULT NULL,
    initial_start timestamptz DEFAULT NULL, timezone text DEFAULT NULL, drop_created_before interval DEFAULT NULL
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_retention_policy';
CREATE PROCEDURE add_columnstore_policy(
    hypertable regclass, after "any" DEFAULT NULL, if_not_exists boolean DEFAULT false, schedule_interval interval DEFAULT NULL,
    initial_start timestamptz DEFAULT NULL, timezone text DEFAULT NULL, created_before interval DEFAULT NULL
) LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_columnstore_policy';
CREATE PROCEDURE remove_columnstore_policy(hypertable regclass, if_exists boolean DEFAULT false)
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_remove_columnstore_policy';
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('ALTER ROUTINE %s OWNER TO %s; ', new.oid::regprocedure, former.proowner::regrole) || CASE WHEN former.proacl IS NULL THEN '' ELSE
               format('REVOKE ALL ON ROUTINE %s FROM PUBLIC; ', new.oid::regprocedure) || coalesce((
                   SELECT string_agg(format('GRANT EXECUTE ON ROUTINE %s TO %s %s;', new.oid::regprocedure,
                       CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), ' ')
                   FROM aclexplode(former.proacl)), '') END
        FROM strata_internal.former_routine AS former JOIN pg_proc AS new USING (proname)
        JOIN pg_depend ON (classid, objid, deptype) = (new.tableoid, new.oid, 'e') AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_strata')
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
DROP TABLE strata_internal.former_routine;

-- aggregating.sql

CREATE TABLE strata_internal.restore_mark (
    id integer NOT NULL,
    is_loaded boolean NOT NULL,
    session integer NOT NULL
);
CREATE INDEX restore_mark_table ON strata_internal.restore_mark (id, is_loaded);
ALTER TABLE strata_internal.restore_mark REPLICA IDENTITY FULL;
CREATE FUNCTION strata_internal.note_restored(id integer, view regclass) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_note_restored';
CREATE TRIGGER strata_restored AFTER INSERT ON strata_internal.aggregating
    FOR EACH ROW WHEN (strata_internal.note_restored(NEW.id, NEW.view)) EXECUTE FUNCTION strata_internal.never_fires();
ALTER TABLE strata_internal.aggregating ENABLE ALWAYS TRIGGER strata_restored;

-- status.sql

CREATE FUNCTION strata_internal.is_readable_by_owner(regclass) RETURNS boolean
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_is_readable_by_owner';
CREATE FUNCTION strata_internal.kept_by(regclass) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_kept_by';
CREATE FUNCTION strata_internal.definition(regclass) RETURNS text
    LANGUAGE c STABLE COST 100 AS 'MODULE_PATHNAME', 'strata_definition';
GRANT EXECUTE ON FUNCTION strata_internal.definition TO PUBLIC;
-- The view that reads an inner rollup, and NULL for any other.
CREATE FUNCTION strata_internal.outer_view(regclass) RETURNS regclass
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_outer_view';
GRANT EXECUTE ON FUNCTION strata_internal.is_readable_by_owner, strata_internal.kept_by, strata_internal.outer_view TO PUBLIC;
CREATE OR REPLACE VIEW strata_internal.visible_rollup WITH (security_barrier) AS
SELECT id, view, materialized_only, watermark, base_id, first_stored, horizon, cut, keep_history, compressed_rows, gone, ignored_offset,
       columnstore, source, storage, tables, chunk_interval, progress, last_refresh, pg_has_role(relowner, 'USAGE') AS is_own
FROM strata_internal.rollup JOIN pg_catalog.pg_class ON pg_class.oid = rollup.view
WHERE pg_has_role(relowner, 'USAGE') OR has_table_privilege(coalesce(strata_internal.outer_view(view), view), 'SELECT');

CREATE OR REPLACE VIEW strata_internal.local_rollups AS
SELECT view AS rollup,
       source,
       storage,
       strata_internal.bucket_width(view) AS bucket_width,
       strata_internal.watermark(view) AS watermark,
       strata_internal.lag(view) AS lag,
       strata_internal.integer_lag(view) AS integer_lag,
       strata_internal.pending_buckets(view) AS pending_buckets,
       progress,
       materialized_only,
       strata_internal.is_mergeable(view) AS mergeable,
       strata_internal.total_bytes(view) AS total_bytes,
       strata_internal.row_reduction(view) AS row_reduction,
       last_refresh,
       CASE WHEN NOT (SELECT relispopulated FROM pg_catalog.pg_class
                      WHERE relnamespace = 'strata_internal'::regnamespace AND relname = ('ready_' || base_id)::name)
                THEN 'capture is incomplete: finish the restore, or repair it with REFRESH MATERIALIZED VIEW'
            WHEN NOT strata_internal.is_readable_by_owner(view)
                THEN 'its owner may not read all the rows of its tables'
            WHEN failed_at > coalesce(last_refresh, '-infinity')
                THEN CASE WHEN is_own THEN last_error ELSE 'the refresh failed' END
            ELSE (SELECT CASE WHEN is_own THEN message ELSE 'the refresh failed' END FROM strata_internal.fault
                  WHERE (rollup_id = rollup.id OR rollup_id = base_id AND NOT is_of_value) AND message IS NOT NULL
                  ORDER BY first LIMIT 1)
       END AS last_error,
       strata_internal.horizon(view) AS horizon,
       strata_internal.cut(view) AS cut,
       strata_internal.ignored_rows(view) AS ignored_rows,
       keep_history,
       columnstore,
       compressed_rows,
       strata_internal.kept_by(view) AS kept_by,
       strata_internal.definition(view) AS definition
FROM strata_internal.visible_rollup AS rollup
LEFT JOIN LATERAL (SELECT failed_at, last_error FROM strata_internal.job WHERE rollup_id = base_id ORDER BY failed_at DESC NULLS LAST LIMIT 1) AS job ON true;

CREATE VIEW strata.inner_rollups AS
SELECT strata_internal.outer_view(rollup) AS rollup, rollup AS inner_rollup, source, storage, bucket_width, watermark, lag, integer_lag,
       pending_buckets, progress, materialized_only, mergeable, total_bytes, row_reduction, last_refresh, last_error, horizon,
       ignored_rows, keep_history, kept_by,
       pg_get_viewdef(coalesce(to_regclass(replace(storage::text, 'storage_', 'query_')), to_regclass(replace(storage::text, 'storage_', 'definition_')))) AS query
FROM strata_internal.local_rollups
WHERE strata_internal.outer_view(rollup) IS NOT NULL;

CREATE OR REPLACE VIEW strata.rollups AS
SELECT * FROM strata_internal.local_rollups WHERE strata_internal.outer_view(rollup) IS NULL
UNION ALL
SELECT rollup, (array_agg(source ORDER BY inner_rollup))[1], NULL, min(bucket_width), min(watermark), max(lag), max(integer_lag),
       sum(pending_buckets)::bigint, min(progress), bool_or(materialized_only), false, sum(total_bytes)::bigint, min(row_reduction),
       CASE WHEN count(last_refresh) = count(*) THEN min(last_refresh) END, min(last_error), max(horizon), NULL, sum(ignored_rows)::bigint,
       bool_and(keep_history), false, 0,
       count(*) || CASE count(*) WHEN 1 THEN ' inner rollup: ' ELSE ' inner rollups: ' END || string_agg(DISTINCT kept_by, '; '),
       strata_internal.definition(rollup)
FROM strata.inner_rollups
GROUP BY rollup
UNION ALL
SELECT view, source, storage, strata_internal.bucket_width(view), shards.*, strata_internal.horizon(view), strata_internal.cut(view),
       0, keep_history, false, 0, strata_internal.kept_by(view), strata_internal.definition(view)
FROM strata_internal.distributed JOIN pg_catalog.pg_class ON pg_class.oid = view, LATERAL (
    SELECT (array_agg(watermark ORDER BY coalesce(extract(epoch FROM lag), integer_lag) DESC NULLS LAST, length(watermark), watermark)
               FILTER (WHERE watermark IS NOT NULL))[1],
           max(lag), max(integer_lag), sum(pending_buckets)::bigint, NULL::float8, false, strata_internal.is_mergeable(view),
           sum(total_bytes)::bigint, avg(row_reduction), min(last_refresh), min(node || ': ' || last_error)
    FROM strata.shards WHERE rollup = view
) AS shards
WHERE states IS NOT NULL AND (pg_has_role(relowner, 'USAGE') OR has_table_privilege(view, 'SELECT'));

CREATE OR REPLACE VIEW strata.jobs AS
SELECT job.id AS job_id,
       coalesce(strata_internal.outer_view(view), view) AS rollup,
       schedule_interval IS NULL AS is_default,
       coalesce(schedule_interval, current_setting('strata.refresh_interval', true)::interval) AS schedule_interval,
       start_offset,
       end_offset,
       greatest(next_run, now()) AS next_run,
       failures,
       CASE WHEN is_own THEN last_error END AS last_error,
       'refresh' AS kind,
       is_paused
FROM strata_internal.job JOIN strata_internal.visible_rollup AS rollup ON rollup.id = rollup_id
UNION ALL
SELECT id, relation, false, schedule_interval, NULL, CASE WHEN kind <> 'action' THEN nullif(age, '') END, greatest(next_run, now()), failures,
       CASE WHEN pg_has_role(relowner, 'USAGE') THEN last_error END, kind, is_paused
FROM strata_internal.chore JOIN pg_catalog.pg_class ON pg_class.oid = relation
WHERE pg_has_role(relowner, 'USAGE') OR has_table_privilege(relation, 'SELECT');

CREATE OR REPLACE VIEW strata.job_history AS
SELECT job_id, coalesce(strata_internal.outer_view(view), view) AS rollup,
       started_at,
       duration,
       rows_read,
       rows_written,
       CASE WHEN is_own THEN error WHEN error IS NOT NULL THEN 'the refresh failed' END AS error
FROM strata_internal.job_run JOIN strata_internal.visible_rollup AS rollup ON rollup.id = rollup_id;

GRANT SELECT ON strata.inner_rollups TO PUBLIC;

-- restore.sql

CREATE OR REPLACE FUNCTION strata_internal.recipe(number integer) RETURNS jsonb
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object(
        'rollup', to_jsonb(rollup) - '{view, source, storage, tables, watermark, horizon, cut, gone, ignored_offset,
                                       compressed_rows, progress, last_refresh, source_horizon, zone_rules}'::text[],
        'jobs', (SELECT jsonb_agg(to_jsonb(job) - '{id, next_run, failures, last_error, failed_at}'::text[] ORDER BY id)
                 FROM strata_internal.job WHERE rollup_id = number),
        'clock', (SELECT view::text FROM strata_internal.integer_clock WHERE source = rollup.source),
        'path', (SELECT schemas FROM strata_internal.author_path WHERE author_path.id = number),
        'clock_path', (SELECT schemas FROM strata_internal.integer_clock AS clock, strata_internal.author_path
                       WHERE clock.source = rollup.source AND clock.view::text = 'strata_internal.clock_' || author_path.id),
        'rules', rules,
        'chores', (SELECT jsonb_agg(to_jsonb(chore) - '{id, relation, next_run, failures, last_error, succeeded_at}'::text[]
                                    || jsonb_build_object('is_of_source', relation = rollup.source) ORDER BY id)
                   FROM strata_internal.chore
                   WHERE relation IN (rollup.view, aggregating.view) OR relation = rollup.source AND relation = ANY (tables)),
        'feed', feed.name,
        'settings', feed.settings,
        'target', (SELECT id FROM strata_internal.aggregating WHERE view = feed.target)))
    FROM (SELECT number) AS wanted (id)
    LEFT JOIN strata_internal.rollup USING (id) LEFT JOIN strata_internal.aggregating USING (id) LEFT JOIN strata_internal.feed USING (id)
$$;
CREATE OR REPLACE FUNCTION strata_internal.adopt_chores(recipe jsonb, own regclass, source regclass) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT setval('strata_internal.serial', greatest(nextval('strata_internal.serial'), max(split_part(relname, '_', 2)::integer)))
    FROM pg_class WHERE relname ~ '^(recipe|clock|action)_[0-9]{1,9}$' AND relkind = 'v' AND relnamespace = 'strata_internal'::regnamespace;
    INSERT INTO strata_internal.chore (kind, relation, age, schedule_interval, schedule_start, timezone, is_paused, time_column, drops_only)
    SELECT kind, CASE WHEN (saved -> 'is_of_source')::boolean THEN source ELSE own END, age, schedule_interval, schedule_start, timezone,
           is_paused IS TRUE, time_column, drops_only IS TRUE
    FROM jsonb_array_elements(recipe -> 'chores') AS saved, jsonb_populate_record(NULL::strata_internal.chore, saved)
    ON CONFLICT DO NOTHING;
$$;

CREATE FUNCTION strata_internal.adopt_paths(number integer, recipe jsonb) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO strata_internal.author_path
    SELECT id, ARRAY(SELECT jsonb_array_elements_text(schemas))::name[]
    FROM (VALUES (number, recipe -> 'path'), (substring(recipe ->> 'clock' FROM '[0-9]+$')::integer, recipe -> 'clock_path')) AS paths (id, schemas)
    WHERE schemas IS NOT NULL
    ON CONFLICT DO NOTHING;
$$;
REVOKE ALL ON FUNCTION strata_internal.adopt_paths FROM PUBLIC;
CREATE OR REPLACE FUNCTION strata_internal.adopt_rollup(number integer, recipe jsonb, VARIADIC relations regclass[]) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO strata_internal.rollup
        (id, view, source, tables, storage, base_id, materialized_only, first_stored, keep_history, columnstore, chunk_interval, format, immutable_aggregates)
    SELECT number, relations[1], relations[2], relations[3:], ('strata_internal.storage_' || number)::regclass,
           base_id, materialized_only, first_stored, keep_history, columnstore, chunk_interval, coalesce(format, 1), coalesce(immutable_aggregates, false)
    FROM jsonb_populate_record(NULL::strata_internal.rollup, recipe -> 'rollup');
    SELECT strata_internal.adopt_chores(recipe, relations[1], relations[2]);
    SELECT strata_internal.adopt_paths(number, recipe);
    INSERT INTO strata_internal.job (rollup_id, schedule_interval, schedule_start, start_offset, end_offset, timezone, is_paused)
    SELECT number, schedule_interval, schedule_start, start_offset, end_offset, timezone, is_paused IS TRUE
    -- A recipe of 0.1.0 has one job.
    FROM jsonb_populate_recordset(NULL::strata_internal.job, coalesce(recipe -> 'jobs', jsonb_path_query_array(recipe, '$.job')))
    WHERE NOT EXISTS (SELECT FROM strata_internal.job WHERE rollup_id = number);
    INSERT INTO strata_internal.integer_clock
    SELECT relations[2], clock FROM to_regclass(recipe ->> 'clock') AS clock WHERE clock IS NOT NULL
    ON CONFLICT DO NOTHING;
$$;
CREATE OR REPLACE FUNCTION strata_internal.adopt_feed(number integer, recipe jsonb, VARIADIC sources regclass[]) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO strata_internal.feed
    SELECT number, sources[1], view, recipe ->> 'feed', ARRAY(SELECT jsonb_array_elements_text(recipe -> 'settings'))
    FROM strata_internal.aggregating WHERE id = (recipe ->> 'target')::integer;
    SELECT strata_internal.adopt_paths(number, recipe);
$$;

-- ddl.sql

DROP EVENT TRIGGER strata_ddl_start;
CREATE EVENT TRIGGER strata_ddl_start ON ddl_command_start
    WHEN TAG IN ('ALTER TABLE', 'DROP TABLE', 'DROP SCHEMA', 'DROP OWNED', 'DROP EXTENSION') EXECUTE FUNCTION strata_internal.on_ddl_start();
ALTER EVENT TRIGGER strata_ddl_start ENABLE ALWAYS;

-- routing.sql

CREATE FUNCTION strata.suggest(query text) RETURNS TABLE (statement text, row_reduction double precision, reason text)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'strata_suggest';
CREATE FUNCTION strata.suggest()
    RETURNS TABLE (statement text, row_reduction double precision, reason text, queries bigint, total_time double precision)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'strata_suggest_for_statements';

-- A routed count(DISTINCT x).
CREATE FUNCTION strata_internal.routed_distinct_add(internal, strata.uniq_exact_partial) RETURNS internal
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_count_distinct_merge';
CREATE FUNCTION strata_internal.routed_distinct_finish(internal) RETURNS bigint
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_count_distinct_finish';
CREATE AGGREGATE strata_internal.routed_distinct(strata.uniq_exact_partial) (
    SFUNC = strata_internal.routed_distinct_add, FINALFUNC = strata_internal.routed_distinct_finish,
    FINALFUNC_MODIFY = READ_WRITE, STYPE = internal, SSPACE = 1024);

-- What the row of a state was compared by, for a routed query that asks for the first or the latest row.
CREATE FUNCTION strata_internal.routed_by(strata.first_partial, anyelement) RETURNS anyelement
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_first_by';
CREATE FUNCTION strata_internal.routed_by(strata.last_partial, anyelement) RETURNS anyelement
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_last_by';
GRANT EXECUTE ON FUNCTION strata_internal.routed_distinct, strata_internal.routed_by(strata.first_partial, anyelement),
    strata_internal.routed_by(strata.last_partial, anyelement) TO PUBLIC;

-- states/common.sql and states/families.sql

CREATE TYPE strata.counter_summary AS (delta float8, rate float8, resets bigint);
CREATE TYPE strata.regression_summary AS (
    count bigint, avgx float8, avgy float8, sxx float8, syy float8, sxy float8, covar_pop float8, covar_samp float8,
    corr float8, slope float8, intercept float8, r2 float8);

CREATE FUNCTION strata_internal.ohlc_add(internal, timestamptz, float8, float8, bigint) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_timestamptz';
CREATE AGGREGATE ohlc_state(ts timestamptz, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts timestamptz, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.ohlc_add(internal, timestamp, float8, float8, bigint) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_timestamp';
CREATE AGGREGATE ohlc_state(ts timestamp, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts timestamp, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.ohlc_add(internal, bigint, float8, float8, bigint) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_ohlc_add_integer';
CREATE AGGREGATE ohlc_state(ts bigint, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_store,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);
CREATE AGGREGATE ohlc(ts bigint, price float8, volume float8, sequence bigint) (
    SFUNC = strata_internal.ohlc_add, FINALFUNC = strata_internal.ohlc_finish,
    COMBINEFUNC = strata_internal.ohlc_combine, SERIALFUNC = strata_internal.ohlc_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 128, PARALLEL = SAFE);

CREATE TYPE strata.histogram_partial;
CREATE FUNCTION strata_internal.histogram_in(cstring) RETURNS strata.histogram_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_in';
CREATE FUNCTION strata_internal.histogram_out(strata.histogram_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_out';
CREATE FUNCTION strata_internal.histogram_receive(internal) RETURNS strata.histogram_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_receive';
CREATE FUNCTION strata_internal.histogram_send(strata.histogram_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.histogram_partial (
    INPUT = strata_internal.histogram_in, OUTPUT = strata_internal.histogram_out,
    RECEIVE = strata_internal.histogram_receive, SEND = strata_internal.histogram_send, STORAGE = extended);
CREATE FUNCTION strata_internal.histogram_add_state(internal, strata.histogram_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_merge';
CREATE FUNCTION strata_internal.histogram_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_merge';
CREATE FUNCTION strata_internal.histogram_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_store';
CREATE FUNCTION strata_internal.histogram_store(internal) RETURNS strata.histogram_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_store';
CREATE AGGREGATE histogram_merge_state(state strata.histogram_partial) (
    SFUNC = strata_internal.histogram_add_state, FINALFUNC = strata_internal.histogram_store,
    COMBINEFUNC = strata_internal.histogram_combine, SERIALFUNC = strata_internal.histogram_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.histogram_finish(internal) RETURNS integer[]
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_finish';
CREATE AGGREGATE histogram_merge(state strata.histogram_partial) (
    SFUNC = strata_internal.histogram_add_state, FINALFUNC = strata_internal.histogram_finish,
    COMBINEFUNC = strata_internal.histogram_combine, SERIALFUNC = strata_internal.histogram_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE FUNCTION histogram_value(state strata.histogram_partial) RETURNS integer[]
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_value';
CREATE FUNCTION strata_internal.histogram_add(internal, float8, float8, float8, integer) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_add';
CREATE AGGREGATE histogram_state(value float8, min float8, max float8, nbuckets integer) (
    SFUNC = strata_internal.histogram_add, FINALFUNC = strata_internal.histogram_store,
    COMBINEFUNC = strata_internal.histogram_combine, SERIALFUNC = strata_internal.histogram_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);
CREATE AGGREGATE histogram(value float8, min float8, max float8, nbuckets integer) (
    SFUNC = strata_internal.histogram_add, FINALFUNC = strata_internal.histogram_finish,
    COMBINEFUNC = strata_internal.histogram_combine, SERIALFUNC = strata_internal.histogram_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 512, PARALLEL = SAFE);

CREATE TYPE strata.top_k_partial;
CREATE FUNCTION strata_internal.top_k_in(cstring) RETURNS strata.top_k_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_in';
CREATE FUNCTION strata_internal.top_k_out(strata.top_k_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_out';
CREATE FUNCTION strata_internal.top_k_receive(internal) RETURNS strata.top_k_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_receive';
CREATE FUNCTION strata_internal.top_k_send(strata.top_k_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.top_k_partial (
    INPUT = strata_internal.top_k_in, OUTPUT = strata_internal.top_k_out,
    RECEIVE = strata_internal.top_k_receive, SEND = strata_internal.top_k_send, STORAGE = extended);
CREATE FUNCTION strata_internal.top_k_add_state(internal, strata.top_k_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_merge';
CREATE FUNCTION strata_internal.top_k_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_merge';
CREATE FUNCTION strata_internal.top_k_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_store';
CREATE FUNCTION strata_internal.top_k_store(internal) RETURNS strata.top_k_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_store';
CREATE AGGREGATE top_k_merge_state(state strata.top_k_partial) (
    SFUNC = strata_internal.top_k_add_state, FINALFUNC = strata_internal.top_k_store,
    COMBINEFUNC = strata_internal.top_k_combine, SERIALFUNC = strata_internal.top_k_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 2048, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.top_k_add_state(internal, strata.top_k_partial, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_merge';
CREATE FUNCTION strata_internal.top_k_finish(internal, strata.top_k_partial, anyelement) RETURNS anyarray
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_finish';
CREATE FUNCTION strata_internal.top_k_finish(internal, anyelement, integer) RETURNS anyarray
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_finish';
CREATE AGGREGATE top_k_merge(state strata.top_k_partial, result_type anyelement) (
    SFUNC = strata_internal.top_k_add_state, FINALFUNC = strata_internal.top_k_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.top_k_combine, SERIALFUNC = strata_internal.top_k_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 2048, PARALLEL = SAFE);
CREATE FUNCTION top_k_value(state strata.top_k_partial, result_type anyelement) RETURNS anyarray
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_value';
CREATE FUNCTION strata_internal.top_k_add(internal, anyelement, integer) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_top_k_add';
CREATE AGGREGATE top_k_state(value anyelement, k integer) (
    SFUNC = strata_internal.top_k_add, FINALFUNC = strata_internal.top_k_store,
    COMBINEFUNC = strata_internal.top_k_combine, SERIALFUNC = strata_internal.top_k_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 2048, PARALLEL = SAFE);
CREATE AGGREGATE top_k(value anyelement, k integer) (
    SFUNC = strata_internal.top_k_add, FINALFUNC = strata_internal.top_k_finish, FINALFUNC_EXTRA,
    COMBINEFUNC = strata_internal.top_k_combine, SERIALFUNC = strata_internal.top_k_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 2048, PARALLEL = SAFE);

CREATE TYPE strata.counter_partial;
CREATE FUNCTION strata_internal.counter_in(cstring) RETURNS strata.counter_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_in';
CREATE FUNCTION strata_internal.counter_out(strata.counter_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_out';
CREATE FUNCTION strata_internal.counter_receive(internal) RETURNS strata.counter_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_receive';
CREATE FUNCTION strata_internal.counter_send(strata.counter_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.counter_partial (
    INPUT = strata_internal.counter_in, OUTPUT = strata_internal.counter_out,
    RECEIVE = strata_internal.counter_receive, SEND = strata_internal.counter_send, STORAGE = main);
CREATE FUNCTION strata_internal.counter_add_state(internal, strata.counter_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_merge';
CREATE FUNCTION strata_internal.counter_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_merge';
CREATE FUNCTION strata_internal.counter_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_serialize';
CREATE FUNCTION strata_internal.counter_store(internal) RETURNS strata.counter_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_store';
CREATE AGGREGATE counter_merge_state(state strata.counter_partial) (
    SFUNC = strata_internal.counter_add_state, FINALFUNC = strata_internal.counter_store,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.counter_join(internal) RETURNS strata.counter_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_join';
CREATE AGGREGATE strata_internal.merge_counter(state strata.counter_partial) (
    SFUNC = strata_internal.counter_add_state, FINALFUNC = strata_internal.counter_join,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
GRANT EXECUTE ON FUNCTION strata_internal.merge_counter TO PUBLIC;
CREATE FUNCTION strata_internal.counter_finish(internal) RETURNS strata.counter_summary
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_finish';
CREATE AGGREGATE counter_merge(state strata.counter_partial) (
    SFUNC = strata_internal.counter_add_state, FINALFUNC = strata_internal.counter_finish,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION counter_value(state strata.counter_partial) RETURNS strata.counter_summary
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_value';
CREATE FUNCTION strata_internal.counter_add(internal, timestamptz, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_add_timestamptz';
CREATE AGGREGATE counter_state(ts timestamptz, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_store,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE counter(ts timestamptz, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_finish,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.counter_add(internal, timestamp, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_add_timestamp';
CREATE AGGREGATE counter_state(ts timestamp, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_store,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE counter(ts timestamp, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_finish,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.counter_add(internal, bigint, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_counter_add_integer';
CREATE AGGREGATE counter_state(ts bigint, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_store,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE counter(ts bigint, value float8) (
    SFUNC = strata_internal.counter_add, FINALFUNC = strata_internal.counter_finish,
    COMBINEFUNC = strata_internal.counter_combine, SERIALFUNC = strata_internal.counter_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);

CREATE TYPE strata.time_avg_partial;
CREATE FUNCTION strata_internal.time_avg_in(cstring) RETURNS strata.time_avg_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_in';
CREATE FUNCTION strata_internal.time_avg_out(strata.time_avg_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_out';
CREATE FUNCTION strata_internal.time_avg_receive(internal) RETURNS strata.time_avg_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_receive';
CREATE FUNCTION strata_internal.time_avg_send(strata.time_avg_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.time_avg_partial (
    INPUT = strata_internal.time_avg_in, OUTPUT = strata_internal.time_avg_out,
    RECEIVE = strata_internal.time_avg_receive, SEND = strata_internal.time_avg_send, STORAGE = main);
CREATE FUNCTION strata_internal.time_avg_add_state(internal, strata.time_avg_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_merge';
CREATE FUNCTION strata_internal.time_avg_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_merge';
CREATE FUNCTION strata_internal.time_avg_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_serialize';
CREATE FUNCTION strata_internal.time_avg_store(internal) RETURNS strata.time_avg_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_store';
CREATE AGGREGATE time_avg_merge_state(state strata.time_avg_partial) (
    SFUNC = strata_internal.time_avg_add_state, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_join(internal) RETURNS strata.time_avg_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_join';
CREATE AGGREGATE strata_internal.merge_time_avg(state strata.time_avg_partial) (
    SFUNC = strata_internal.time_avg_add_state, FINALFUNC = strata_internal.time_avg_join,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
GRANT EXECUTE ON FUNCTION strata_internal.merge_time_avg TO PUBLIC;
CREATE FUNCTION strata_internal.time_avg_finish(internal) RETURNS float8
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_finish';
CREATE AGGREGATE time_avg_merge(state strata.time_avg_partial) (
    SFUNC = strata_internal.time_avg_add_state, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION time_avg_value(state strata.time_avg_partial) RETURNS float8
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_value';
CREATE FUNCTION strata_internal.time_avg_add(internal, timestamptz, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_timestamptz';
CREATE AGGREGATE time_avg_state(ts timestamptz, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts timestamptz, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_add(internal, timestamp, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_timestamp';
CREATE AGGREGATE time_avg_state(ts timestamp, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts timestamp, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_add(internal, bigint, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_integer';
CREATE AGGREGATE time_avg_state(ts bigint, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts bigint, value float8) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_add(internal, timestamptz, float8, text) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_timestamptz';
CREATE AGGREGATE time_avg_state(ts timestamptz, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts timestamptz, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_add(internal, timestamp, float8, text) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_timestamp';
CREATE AGGREGATE time_avg_state(ts timestamp, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts timestamp, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.time_avg_add(internal, bigint, float8, text) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_integer';
CREATE AGGREGATE time_avg_state(ts bigint, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_store,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);
CREATE AGGREGATE time_avg(ts bigint, value float8, method text) (
    SFUNC = strata_internal.time_avg_add, FINALFUNC = strata_internal.time_avg_finish,
    COMBINEFUNC = strata_internal.time_avg_combine, SERIALFUNC = strata_internal.time_avg_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 1024, PARALLEL = SAFE);

CREATE TYPE strata.regression_partial;
CREATE FUNCTION strata_internal.regression_in(cstring) RETURNS strata.regression_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_in';
CREATE FUNCTION strata_internal.regression_out(strata.regression_partial) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_out';
CREATE FUNCTION strata_internal.regression_receive(internal) RETURNS strata.regression_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_receive';
CREATE FUNCTION strata_internal.regression_send(strata.regression_partial) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_state_send';
CREATE TYPE strata.regression_partial (
    INPUT = strata_internal.regression_in, OUTPUT = strata_internal.regression_out,
    RECEIVE = strata_internal.regression_receive, SEND = strata_internal.regression_send, STORAGE = main);
CREATE FUNCTION strata_internal.regression_add_state(internal, strata.regression_partial) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_merge';
CREATE FUNCTION strata_internal.regression_combine(internal, internal) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_merge';
CREATE FUNCTION strata_internal.regression_serialize(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_store';
CREATE FUNCTION strata_internal.regression_store(internal) RETURNS strata.regression_partial
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_store';
CREATE AGGREGATE regression_merge_state(state strata.regression_partial) (
    SFUNC = strata_internal.regression_add_state, FINALFUNC = strata_internal.regression_store,
    COMBINEFUNC = strata_internal.regression_combine, SERIALFUNC = strata_internal.regression_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 96, PARALLEL = SAFE);
CREATE FUNCTION strata_internal.regression_finish(internal) RETURNS strata.regression_summary
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_finish';
CREATE AGGREGATE regression_merge(state strata.regression_partial) (
    SFUNC = strata_internal.regression_add_state, FINALFUNC = strata_internal.regression_finish,
    COMBINEFUNC = strata_internal.regression_combine, SERIALFUNC = strata_internal.regression_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 96, PARALLEL = SAFE);
CREATE FUNCTION regression_value(state strata.regression_partial) RETURNS strata.regression_summary
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_value';
CREATE FUNCTION strata_internal.regression_add(internal, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_regression_add';
CREATE AGGREGATE regression_state(y float8, x float8) (
    SFUNC = strata_internal.regression_add, FINALFUNC = strata_internal.regression_store,
    COMBINEFUNC = strata_internal.regression_combine, SERIALFUNC = strata_internal.regression_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 96, PARALLEL = SAFE);
CREATE AGGREGATE regression(y float8, x float8) (
    SFUNC = strata_internal.regression_add, FINALFUNC = strata_internal.regression_finish,
    COMBINEFUNC = strata_internal.regression_combine, SERIALFUNC = strata_internal.regression_serialize,
    DESERIALFUNC = strata_internal.state_deserialize, STYPE = internal, SSPACE = 96, PARALLEL = SAFE);

-- states/extras.sql

-- What the families have beyond their five forms.
CREATE FUNCTION top_k_counts(state strata.top_k_partial, result_type anyelement) RETURNS TABLE (value anyelement, count bigint, error bigint)
    LANGUAGE c IMMUTABLE PARALLEL SAFE ROWS 10 AS 'MODULE_PATHNAME', 'strata_top_k_counts';
CREATE FUNCTION strata_internal.histogram_negated(strata.histogram_partial) RETURNS strata.histogram_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_histogram_negated';

-- A user's aggregate with a combine function. Each takes that aggregate, and a NULL of the type of its state.
CREATE FUNCTION strata_internal.user_add(internal, regprocedure, anyelement, VARIADIC "any") RETURNS internal
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_user_add';
CREATE FUNCTION strata_internal.user_add_state(internal, regprocedure, anyelement, bytea) RETURNS internal
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_user_merge';
CREATE FUNCTION strata_internal.user_store(internal) RETURNS bytea
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_user_store';
CREATE AGGREGATE strata_internal.user_state(regprocedure, anyelement, VARIADIC "any") (
    SFUNC = strata_internal.user_add, FINALFUNC = strata_internal.user_store, STYPE = internal, SSPACE = 128);
CREATE AGGREGATE strata_internal.user_merge_state(regprocedure, anyelement, bytea) (
    SFUNC = strata_internal.user_add_state, FINALFUNC = strata_internal.user_store, STYPE = internal, SSPACE = 128);
CREATE FUNCTION strata_internal.user_value(regprocedure, anyelement, bytea, result_type anycompatible) RETURNS anycompatible
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_user_value';

GRANT EXECUTE ON FUNCTION strata_internal.histogram_negated, strata_internal.user_state, strata_internal.user_merge_state,
    strata_internal.user_value TO PUBLIC;

-- gapfill.sql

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

-- hypertables.sql

-- Hypertables, chunks and jobs, with the arguments and the result columns of TimescaleDB.

CREATE TYPE strata.dimension AS (column_name name, chunk_interval text);
CREATE FUNCTION by_range(column_name name, partition_interval "any" = NULL, partition_func regproc = NULL) RETURNS strata.dimension
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'strata_by_range';

CREATE FUNCTION create_hypertable(
    relation regclass, time_column_name name, partitioning_column name = NULL, number_partitions integer = NULL,
    associated_schema_name name = NULL, associated_table_prefix name = NULL, chunk_time_interval "any" = NULL,
    create_default_indexes boolean = true, if_not_exists boolean = false, partitioning_func regproc = NULL,
    migrate_data boolean = false, time_partitioning_func regproc = NULL
) RETURNS TABLE (hypertable_id integer, schema_name name, table_name name, created boolean)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'strata_create_hypertable';
CREATE FUNCTION create_hypertable(
    relation regclass, dimension strata.dimension, create_default_indexes boolean = true, if_not_exists boolean = false,
    migrate_data boolean = false
) RETURNS TABLE (hypertable_id integer, created boolean)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'strata_create_hypertable_by_range';
CREATE FUNCTION set_chunk_time_interval(hypertable regclass, chunk_time_interval "any", dimension_name name = NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_set_chunk_time_interval';
CREATE FUNCTION strata.add_chunks(hypertable regclass, since "any", until "any" = NULL) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_chunks';

CREATE FUNCTION show_chunks(
    relation regclass, older_than "any" = NULL, newer_than "any" = NULL, created_before "any" = NULL, created_after "any" = NULL
) RETURNS SETOF regclass
    LANGUAGE c STABLE ROWS 50 AS 'MODULE_PATHNAME', 'strata_show_chunks';
CREATE FUNCTION drop_chunks(
    relation regclass, older_than "any" = NULL, newer_than "any" = NULL, "verbose" boolean = false,
    created_before "any" = NULL, created_after "any" = NULL
) RETURNS SETOF text
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'strata_drop_chunks';
CREATE FUNCTION hypertable_size(hypertable regclass) RETURNS bigint STRICT
    RETURN coalesce((SELECT total_bytes FROM strata.rollups WHERE rollup = hypertable),
                    (SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_partition_tree(hypertable)));

CREATE FUNCTION compress_chunk(uncompressed_chunk regclass, if_not_compressed boolean = true, recompress boolean = false) RETURNS regclass
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'strata_compress_chunk';
CREATE FUNCTION decompress_chunk(uncompressed_chunk regclass, if_compressed boolean = true) RETURNS regclass
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'strata_decompress_chunk';
CREATE FUNCTION add_compression_policy(
    hypertable regclass, compress_after "any" = NULL, if_not_exists boolean = false, schedule_interval interval = NULL,
    initial_start timestamptz = NULL, timezone text = NULL, compress_created_before interval = NULL
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_columnstore_policy';
CREATE FUNCTION remove_compression_policy(hypertable regclass, if_exists boolean = false) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_remove_columnstore_policy';

-- The jobs that the current role may see, in TimescaleDB's terms.
CREATE VIEW strata_internal.job_settings WITH (security_barrier) AS
SELECT job_id, coalesce(jobs.schedule_interval, interval '1 hour') AS schedule_interval, interval '0' AS max_runtime, -1 AS max_retries,
       interval '1 minute' AS retry_period, NOT jobs.is_paused AS scheduled,
       CASE jobs.kind WHEN 'refresh' THEN jsonb_build_object('start_offset', jobs.start_offset, 'end_offset', jobs.end_offset, 'mat_hypertable_id', rollup_id)
                      WHEN 'retention' THEN jsonb_build_object(CASE WHEN drops_only THEN 'drop_created_before' ELSE 'drop_after' END, age)
                      WHEN 'columnstore' THEN jsonb_build_object('compress_after', age)
                      WHEN 'action' THEN nullif(age, '')::jsonb END AS config,
       jobs.next_run AS next_start, NULL::text AS check_config, coalesce(job.schedule_start, chore.schedule_start) IS NOT NULL AS fixed_schedule,
       coalesce(job.schedule_start, chore.schedule_start) AS initial_start, coalesce(job.timezone, chore.timezone) AS timezone,
       format('%s [%s]', CASE jobs.kind WHEN 'refresh' THEN 'Refresh Continuous Aggregate Policy' WHEN 'action' THEN 'User-Defined Action'
                                        ELSE initcap(jobs.kind) || ' Policy' END, job_id)::name AS application_name
FROM strata.jobs LEFT JOIN strata_internal.job ON job.id = job_id LEFT JOIN strata_internal.chore ON chore.id = job_id;

CREATE FUNCTION alter_job(
    job_id integer, schedule_interval interval = NULL, max_runtime interval = NULL, max_retries integer = NULL, retry_period interval = NULL,
    scheduled boolean = NULL, config jsonb = NULL, next_start timestamptz = NULL, if_exists boolean = false, check_config regproc = NULL,
    fixed_schedule boolean = NULL, initial_start timestamptz = NULL, timezone text = NULL, job_name text = NULL
) RETURNS TABLE (job_id integer, schedule_interval interval, max_runtime interval, max_retries integer, retry_period interval, scheduled boolean,
                 config jsonb, next_start timestamptz, check_config text, fixed_schedule boolean, initial_start timestamptz, timezone text,
                 application_name name)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'strata_alter_job';
CREATE PROCEDURE run_job(job_id integer)
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_run_job';
CREATE FUNCTION delete_job(job_id integer) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_delete_job';
-- pg_strata_timescale shows it as add_job.
CREATE FUNCTION strata.add_job(
    proc regproc, schedule_interval interval, config jsonb = NULL, initial_start timestamptz = NULL, scheduled boolean = true,
    check_config regproc = NULL, fixed_schedule boolean = true, timezone text = NULL, job_name text = NULL
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_job';

-- For the views of pg_strata_timescale. The bounds are ticks.
CREATE FUNCTION strata_internal.chunk_bounds(chunk oid) RETURNS bigint[]
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'strata_chunk_bounds';
CREATE FUNCTION strata_internal.is_compressed(chunk oid) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'strata_is_compressed';
GRANT EXECUTE ON FUNCTION strata_internal.chunk_bounds, strata_internal.is_compressed TO PUBLIC;

-- migrations.sql

-- Bringing history along, changing the query under it, and erasing from it.

CREATE FUNCTION strata.import_history(rollup regclass, query text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_import_history';
CREATE FUNCTION strata.replace_rollup(rollup regclass, query text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_replace_rollup';
CREATE FUNCTION strata.forget_value(rollup regclass, "column" name, value "any") RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_forget_value';

-- See src/analyze/gaps.rs. Both return their last argument, and are there to be recognized in a definition.
CREATE FUNCTION strata_internal.slot(number integer, value anyelement) RETURNS anyelement
    LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT $2';
CREATE FUNCTION strata_internal.imported(value anyelement) RETURNS anyelement
    LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT $1';

-- See src/aggregates/editing.rs.
CREATE FUNCTION strata_internal.retyped(state anyelement, value "any", by "any") RETURNS anyelement
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'strata_retyped';
CREATE FUNCTION strata_internal.without_value(state anyelement, value "any") RETURNS anyelement
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'strata_without_value';
-- See src/aggregates/facts.rs.
CREATE FUNCTION strata_internal.facts(state anyelement) RETURNS float8[]
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_facts';

-- Transition functions with the arguments of the Toolkit's aggregates, for pg_strata_timescale.
CREATE FUNCTION strata_internal.uniq_add_sized(internal, integer, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uniq_add_sized';
CREATE FUNCTION strata_internal.quantile_add_sized(internal, integer, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_add_sized';
CREATE FUNCTION strata_internal.quantile_add_sized(internal, integer, float8, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_quantile_add_sized';
CREATE FUNCTION strata_internal.time_avg_add_by_method(internal, text, timestamptz, float8) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_time_avg_add_by_method';

GRANT EXECUTE ON FUNCTION strata_internal.slot, strata_internal.imported, strata_internal.retyped, strata_internal.without_value,
    strata_internal.facts TO PUBLIC;

-- privileges.sql

DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        WITH objects (classid, objid, rights, owner, for_public) AS (
            SELECT tableoid, oid, relacl, relowner, CASE relnamespace WHEN 'strata'::regnamespace THEN 'SELECT' END FROM pg_class
            UNION ALL SELECT tableoid, oid, nspacl, nspowner, 'USAGE' FROM pg_namespace
            UNION ALL SELECT tableoid, oid, proacl, proowner, 'EXECUTE' FROM pg_proc WHERE pronamespace = 'strata_internal'::regnamespace
        )
        SELECT format('REVOKE %s ON %s %s FROM %s', privilege_type,
                      CASE classid WHEN 'pg_class'::regclass THEN 'TABLE' WHEN 'pg_proc'::regclass THEN 'ROUTINE' ELSE 'SCHEMA' END,
                      (pg_identify_object(classid, objid, 0)).identity, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM objects JOIN pg_depend USING (classid, objid), aclexplode(rights)
        WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_strata') AND deptype = 'e'
          AND (classid, objid) NOT IN (TABLE strata_internal.released_object)
          AND grantee <> owner AND (grantee, privilege_type) IS DISTINCT FROM (0::oid, for_public)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- comments.sql

DO $comments$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        WITH named (name, comment) AS (VALUES
            ('strata', 'pg_strata''s types, management functions and status views'),
            ('strata_internal', 'pg_strata''s storage, logs and helpers, which are not for direct use'),
            ('strata_live', 'computes the buckets of a rollup that are not stored'),
            ('strata_ddl_start', 'keeps the history of a partition that is about to leave a source'),
            ('strata_ddl_end', 'follows DDL on rollups and on what they read, and refuses what would make one wrong'),
            ('strata_new_routine', 'explains or settles a clash between a routine of pg_strata and one of yours'),
            ('strata_rewrite', 'invalidates what a rewritten table has given to a rollup'),
            ('strata_drop', 'removes the parts of a dropped rollup, aggregating table or feed'),

            ('time_bucket', 'the start of the bucket that a time falls in'),
            ('time_bucket_gapfill', 'as time_bucket in GROUP BY, with a row for each bucket that has none'),
            ('locf', 'fills a gap with the last value before it'),
            ('interpolate', 'fills a gap with a value on the line between those around it'),
            ('top_k_counts', 'the most frequent values of a state, each with its count and by how much that may be too low'),
            ('counter_summary', 'the value of counter'), ('regression_summary', 'the value of regression'),
            ('create_rollup', 'creates a rollup: a view that is kept stored by time bucket, and always equals its query'),
            ('alter_rollup', 'changes the options of a rollup'),
            ('add_level', 'adds the same rollup at a coarser width, and optionally with fewer keys'),
            ('add_state_view', 'adds a view with a rollup''s columns as states'),
            ('add_column', 'adds an aggregate or a key to a rollup and its levels'),
            ('drop_column', 'drops a column of a rollup and its levels, or of an aggregating table'),
            ('verify', 'a row for each group in which a rollup differs from its query'),
            ('explain_routing', 'for each rollup, whether it would answer a query, and why not'),
            ('suggest', 'what to run so that a query, or the costliest in pg_stat_statements, is routed'),
            ('refresh_continuous_aggregate', 'stores the changes in a window of a rollup'),
            ('add_continuous_aggregate_policy', 'replaces the default schedule of a rollup'),
            ('remove_continuous_aggregate_policy', 'leaves a rollup to be refreshed by hand'),
            ('set_integer_now_func', 'names the function that gives the present for a source with integer time'),
            ('expire', 'removes old rows, and keeps them counted in every rollup above'),
            ('forget', 'erases groups by key, with their history'),
            ('add_retention_policy', 'expires rows as they reach an age'),
            ('remove_retention_policy', 'stops expiring rows'),
            ('compress', 'moves the old rows of a rollup to the columnstore'),
            ('add_columnstore_policy', 'compresses the rows of a rollup as they reach an age'),
            ('remove_columnstore_policy', 'stops compressing rows'),
            ('import_history', 'adds rows for times whose raw rows are gone to the history of a rollup and its levels'),
            ('replace_rollup', 'gives a rollup a new query or source, and keeps its history'),
            ('forget_value', 'erases one value from the states of a column'),
            ('create_hypertable', 'partitions a table by time, and has the worker make its chunks'),
            ('by_range', 'the time column and the chunk interval of a hypertable'), ('dimension', 'the result of by_range'),
            ('set_chunk_time_interval', 'sets the length of the next chunks of a hypertable or a rollup'),
            ('add_chunks', 'makes the chunks of a hypertable for a range of time, before its rows are loaded'),
            ('show_chunks', 'the chunks of a hypertable or a rollup'),
            ('drop_chunks', 'expires the rows of a hypertable or a rollup, up to the end of a chunk'),
            ('hypertable_size', 'the bytes of a hypertable or a rollup, with its indexes'),
            ('compress_chunk', 'moves one chunk of a rollup to the columnstore'),
            ('decompress_chunk', 'turns one chunk of a rollup back into rows'),
            ('add_compression_policy', 'compresses the rows of a rollup as they reach an age'),
            ('remove_compression_policy', 'stops compressing rows'),
            ('add_job', 'has the worker call a routine on a schedule'), ('alter_job', 'changes the schedule or the settings of a job'),
            ('run_job', 'runs a job now'), ('delete_job', 'removes a job'),
            ('job_settings', 'each job that you may see, in the terms of TimescaleDB'),
            ('create_aggregating_table', 'replaces a table with a view that shows one merged row for each key'),
            ('create_stream', 'replaces a table with a view whose inserted rows go to its feeds and are not kept'),
            ('create_feed', 'runs a query on the rows that each statement inserts, into an aggregating table'),
            ('drop_feed', 'drops a feed, and leaves what it has fed'),
            ('merge_now', 'merges the pending rows of an aggregating table'),
            ('add_merged_column', 'adds a column to an aggregating table'),
            ('any_value', 'any one of the values'),
            ('candle', 'the result of ohlc'),
            ('stats_summary', 'the result of stats'),

            ('rollups', 'each rollup that you may read, with its watermark, lag, size and last error'),
            ('inner_rollups', 'what is stored for each rollup whose query is more than one GROUP BY'),
            ('jobs', 'each schedule and policy, with its next run'),
            ('job_history', 'the last 100 refreshes of each rollup'),
            ('aggregating_tables', 'each aggregating table that you may read, with its stored and pending rows'),
            ('shards', 'each shard of a rollup on a distributed table, as its node reports it'),
            ('feeds', 'each feed, with its source, target and query'),
            ('query_log', 'the last statements that hit a limit or used more than strata.log_min_memory'),
            ('query_memory', 'percentiles of the peak memory of each query in strata.query_log'),
            ('memory_usage', 'the memory that measured sessions hold now'),

            ('rollup', 'a row for each rollup and level, with its watermark and options'),
            ('invalidation', 'ranges of stored buckets that have changed'),
            ('relinking', 'the old and new versions of changed rows of lookup tables'),
            ('restructuring', 'DDL that changed a range for every snapshot'),
            ('fault', 'the buckets on which a rollup''s query fails'),
            ('departure', 'the partitions that have left a source with their rows counted'),
            ('expiring', 'tells a subscriber that the deletes around it are expiry'),
            ('member', 'the leaf tables that each rollup reads'),
            ('job', 'the schedule of each rollup'),
            ('chore', 'the policies for retention and the columnstore, and the merging of aggregating tables'),
            ('job_run', 'recent refreshes'),
            ('aggregating', 'a row for each aggregating table and stream'),
            ('feed', 'a row for each feed'),
            ('author_path', 'the search_path of whoever created each rollup, feed and clock'),
            ('restore_mark', 'the aggregating tables that a restore has fed, or has brought rows of their own'),
            ('integer_clock', 'the view that gives the present, for each source with integer time'),
            ('distributed', 'a row for each rollup and aggregating table that Citus distributes'),
            ('local_rollups', 'the part of strata.rollups that asks no other node'),
            ('serial', 'numbers rollups, feeds, jobs and clocks'),
            ('visible_rollup', 'the rollups that the current role may read')
        ), families (family, subject) AS (VALUES
            ('count', 'a count'), ('sum', 'a sum'), ('min', 'a minimum'), ('max', 'a maximum'), ('any', 'any one value'),
            ('avg', 'an average'), ('stats', 'a count, mean and spread'), ('stddev', 'a sample standard deviation'),
            ('variance', 'a sample variance'), ('uniq', 'an estimated count of distinct values'),
            ('uniq_exact', 'an exact count of distinct values'), ('quantile', 'an estimated quantile'),
            ('arg_min', 'the value at the least of another'), ('arg_max', 'the value at the greatest of another'),
            ('first', 'the value of the earliest row'), ('last', 'the value of the latest row'),
            ('ohlc', 'a candle of open, high, low, close, volume and vwap'), ('histogram', 'counts of values in buckets of equal width'),
            ('top_k', 'the most frequent values'), ('counter', 'what a counter has gained, its rate and its resets'),
            ('time_avg', 'an average weighted by time'), ('regression', 'a covariance, a correlation and a least-squares line')
        ), verbs (suffix, form) AS (VALUES
            ('', 'aggregates rows to %s'), ('_state', 'aggregates rows to the state of %s'), ('_merge', 'merges states to %s'),
            ('_merge_state', 'merges states to the state of %s'), ('_value', 'reads %s from one state'),
            ('_partial', 'the state of %s, which can be stored and merged')
        ), helpers (pattern, comment) AS (VALUES
            ('^(' || (SELECT string_agg(family, '|') FROM families WHERE family <> 'count') || '|arg|state|user)_|^(lesser|greater|first_seen)$',
             'a step of a state''s aggregates, or of its input and output'),
            ('^(merge_|exact_|mean$|needs$|since$)', 'what the definition of a mergeable rollup is written with'),
            ('^(note_|miss_feed$|differ$|never_fires$|run_feeds$|append_partial$)', 'what pg_strata''s triggers run for each change'),
            ('^(is_(current|visible|kept)|live_handler$|routed$|refuse_reader$|series$)', 'what the views of rollups and aggregating tables are read with'),
            ('^(on_|touched_|rollups_using_|objects_used_by$|family$)', 'follows DDL, and what depends on what'),
            ('^follow_expiry$', 'takes the deletes that a subscriber is about to apply for expiry'),
            ('^(recipe$|orphans$|adopt_)', 'registers rollups again after a restore with no data'),
            ('shard|^run_errand$', 'reads, refreshes, expires or merges the shards of what Citus distributes'),
            ('^routed_', 'what a routed query is written with'),
            ('^filled$', 'what a query that fills gaps is planned with'),
            ('^(slot|imported)$', 'marks the imported values in the definition of a rollup'),
            ('^(retyped|without_value)$', 'changes the values that a state holds'),
            ('^facts$', 'what a state knows beyond its value'),
            ('_add_(sized|by_method)$', 'a transition function with the arguments of the Toolkit'),
            ('^(definition|chunk_bounds|is_compressed)$', 'computes for a status view'),
            ('^no_time$', 'the hidden key of a rollup that has no time bucket'),
            ('^nudge', 'gives strata.verify the error of a quantile'),
            ('^next_on_schedule$', 'the next run of a schedule'),
            ('^(bucket_width|watermark|(integer_)?lag|pending_buckets|is_mergeable|kept_by|outer_view|is_readable_by_owner|total_bytes|row_reduction|horizon|cut|ignored_rows|count_rows|query_log|memory_usage)$',
             'computes for a status view')
        ), objects AS (
            SELECT type, CASE type WHEN 'aggregate' THEN replace(identity, '()', '(*)') ELSE identity END AS identity,
                   coalesce(proname, name) AS name, proname IS NOT NULL AND schema = 'strata_internal' AS is_helper
            FROM pg_depend
            CROSS JOIN pg_identify_object(classid, objid, 0)
            LEFT JOIN pg_proc ON (classid, objid) = ('pg_proc'::regclass, pg_proc.oid)
            WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_strata') AND deptype = 'e'
              AND ((classid, objid) NOT IN (TABLE strata_internal.released_object) OR identity ~ '\."?(first|last)"?\(')
              AND NOT EXISTS (SELECT FROM pg_type LEFT JOIN pg_class ON pg_class.oid = typrelid
                              WHERE (classid, objid) = ('pg_type'::regclass, pg_type.oid) AND (typelem <> 0 OR relkind <> 'c'))
        )
        SELECT format('COMMENT ON %s %s IS %L', replace(type, 'foreign-data', 'foreign data'), identity, CASE
            WHEN identity ~ 'optional_relation' THEN 'a regclass that may name a relation which a dump has left out'
            WHEN identity ~ '^(\(.*|strata_internal\.)timed_uuid' THEN 'a version 7 UUID, as time_bucket takes it'
            WHEN type = 'cast' THEN 'the same row, as a state of another family'
            WHEN is_helper THEN (SELECT min(comment) FROM helpers WHERE name ~ pattern)
            ELSE coalesce((SELECT comment FROM named WHERE named.name = btrim(objects.name, '"')),
                          (SELECT format(form, subject) FROM families, verbs WHERE family || suffix = name))
        END)
        FROM objects
    LOOP
        EXECUTE statement;
    END LOOP;
END $comments$;

DROP TABLE strata_internal.released_object;

-- See src/upgrade.
CREATE FUNCTION strata_internal.convert_rollups() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'strata_convert_rollups';
SELECT strata_internal.convert_rollups();
DROP FUNCTION strata_internal.convert_rollups;
