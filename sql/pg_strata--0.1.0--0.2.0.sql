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
       strata_internal.kept_by(view) AS kept_by
FROM strata_internal.visible_rollup AS rollup
LEFT JOIN strata_internal.job ON rollup_id = base_id;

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
       count(*) || CASE count(*) WHEN 1 THEN ' inner rollup: ' ELSE ' inner rollups: ' END || string_agg(DISTINCT kept_by, '; ')
FROM strata.inner_rollups
GROUP BY rollup
UNION ALL
SELECT view, source, storage, strata_internal.bucket_width(view), shards.*, strata_internal.horizon(view), strata_internal.cut(view),
       0, keep_history, false, 0, strata_internal.kept_by(view)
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
       'refresh' AS kind
FROM strata_internal.job JOIN strata_internal.visible_rollup AS rollup ON rollup.id = rollup_id
UNION ALL
SELECT id, relation, false, schedule_interval, NULL, nullif(age, ''), greatest(next_run, now()), failures,
       CASE WHEN pg_has_role(relowner, 'USAGE') THEN last_error END, kind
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
        'job', (SELECT to_jsonb(job) - '{id, next_run, failures, last_error, failed_at}'::text[]
                FROM strata_internal.job WHERE rollup_id = number),
        'clock', (SELECT view::text FROM strata_internal.integer_clock WHERE source = rollup.source),
        'path', (SELECT schemas FROM strata_internal.author_path WHERE author_path.id = number),
        'clock_path', (SELECT schemas FROM strata_internal.integer_clock AS clock, strata_internal.author_path
                       WHERE clock.source = rollup.source AND clock.view::text = 'strata_internal.clock_' || author_path.id),
        'rules', rules,
        'chores', (SELECT jsonb_agg(jsonb_build_object('kind', kind, 'age', age, 'schedule_interval', schedule_interval,
                                                       'is_of_source', relation = rollup.source) ORDER BY id)
                   FROM strata_internal.chore
                   WHERE relation IN (rollup.view, aggregating.view) OR relation = rollup.source AND relation = ANY (tables)),
        'feed', feed.name,
        'settings', feed.settings,
        'target', (SELECT id FROM strata_internal.aggregating WHERE view = feed.target)))
    FROM (SELECT number) AS wanted (id)
    LEFT JOIN strata_internal.rollup USING (id) LEFT JOIN strata_internal.aggregating USING (id) LEFT JOIN strata_internal.feed USING (id)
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
    INSERT INTO strata_internal.job (rollup_id, schedule_interval, schedule_start, start_offset, end_offset)
    SELECT number, schedule_interval, schedule_start, start_offset, end_offset
    FROM jsonb_populate_record(NULL::strata_internal.job, recipe -> 'job') WHERE recipe ? 'job'
    ON CONFLICT DO NOTHING;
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
        WITH families (family, subject) AS (VALUES ('first', 'the value of the earliest row'), ('last', 'the value of the latest row')
        ), verbs (suffix, form) AS (VALUES
            ('', 'aggregates rows to %s'), ('_state', 'aggregates rows to the state of %s'), ('_merge', 'merges states to %s'),
            ('_merge_state', 'merges states to the state of %s'), ('_value', 'reads %s from one state'),
            ('_partial', 'the state of %s, which can be stored and merged')
        ), comments (pattern, comment) AS (
            SELECT format('^(?!strata_internal)[^(]+\."?%s%s"?(\(|$)', family, suffix), format(form, subject) FROM families, verbs
            UNION ALL VALUES
            ('^strata_internal\.(first|last|arg)_', 'a step of a state''s aggregates, or of its input and output'),
            ('^\(strata\.arg_', 'the same row, as a state of another family'),
            ('optional_relation($|[^[])', 'a regclass that may name a relation which a dump has left out'),
            ('^strata_new_routine$', 'explains or settles a clash between a routine of pg_strata and one of yours'),
            ('^strata_ddl_start$', 'keeps the history of a partition that is about to leave a source'),
            ('^strata_internal\.fault$', 'the buckets on which a rollup''s query fails'),
            ('^strata_internal\.departure$', 'the partitions that have left a source with their rows counted'),
            ('^strata_internal\.author_path$', 'the search_path of whoever created each rollup, feed and clock'),
            ('^strata_internal\.restore_mark$', 'the aggregating tables that a restore has fed, or has brought rows of their own'),
            ('^strata\.expiring$', 'tells a subscriber that the deletes around it are expiry'),
            ('^strata_internal\.on_', 'follows DDL, and what depends on what'),
            ('^strata_internal\.follow_expiry', 'takes the deletes that a subscriber is about to apply for expiry'),
            ('^strata\.suggest\(', 'what to run so that a query, or the costliest in pg_stat_statements, is routed'),
            ('^strata_internal\.routed_', 'what a routed query is written with'),
            ('^strata_internal\.no_time', 'the hidden key of a rollup that has no time bucket'),
            ('^strata_internal\.note_', 'what pg_strata''s triggers run for each change'),
            ('^(\(.*|strata_internal\.)timed_uuid', 'a version 7 UUID, as time_bucket takes it'),
            ('time_bucket\(', 'the start of the bucket that a time falls in'),
            ('^strata\.inner_rollups$', 'what is stored for each rollup whose query is more than one GROUP BY'),
            ('^strata_internal\.(refuse_reader|series)', 'what the views of rollups and aggregating tables are read with'),
            ('^strata_internal\.(is_readable_by_owner|kept_by|outer_view)', 'computes for a status view'),
            ('^strata_internal\.adopt_', 'registers rollups again after a restore with no data')
        )
        SELECT format('COMMENT ON %s %s IS %L', type, identity, comment)
        FROM pg_depend CROSS JOIN pg_identify_object(classid, objid, 0) JOIN comments ON identity ~ pattern
        WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_strata') AND deptype = 'e'
          AND ((classid, objid) NOT IN (TABLE strata_internal.released_object) OR identity ~ '\."?(first|last)"?\(')
          AND (type <> 'type' OR identity ~ '(_partial|optional_relation|timed_uuid)$')
    LOOP
        EXECUTE statement;
    END LOOP;
END $comments$;

DROP TABLE strata_internal.released_object;

-- See src/upgrade.
CREATE FUNCTION strata_internal.convert_rollups() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'strata_convert_rollups';
SELECT strata_internal.convert_rollups();
DROP FUNCTION strata_internal.convert_rollups;
