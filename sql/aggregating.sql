CREATE FUNCTION strata.create_aggregating_table(relation regclass, key name[], merge jsonb DEFAULT '{}') RETURNS regclass
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_create_aggregating_table';
CREATE FUNCTION strata.create_stream(relation regclass) RETURNS regclass
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_create_stream';
CREATE FUNCTION strata.merge_now(relation regclass) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_merge_now';
CREATE FUNCTION strata.add_merged_column(relation regclass, name text, type regtype, merge text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_add_merged_column';

CREATE FUNCTION strata.create_feed(name text, target regclass, query text, backfill boolean DEFAULT true) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_create_feed';
CREATE FUNCTION strata.drop_feed(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_drop_feed';

-- See src/aggregating/restoring.rs.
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

-- Readers and writers run these.

CREATE FUNCTION strata_internal.is_kept(storage regclass, "time" anyelement) RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE SUPPORT strata_internal.is_current_support AS 'MODULE_PATHNAME', 'strata_is_kept';
CREATE FUNCTION strata_internal.append_partial() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_append_partial';
CREATE FUNCTION strata_internal.run_feeds() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_run_feeds';
CREATE FUNCTION strata_internal.note_for_feed(feed regclass, VARIADIC "row" "any") RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_note_for_feed';
CREATE FUNCTION strata_internal.miss_feed(feed regclass, relation oid, address tid) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_miss_feed';
CREATE FUNCTION strata_internal.count_rows(relation regclass, is_pending boolean) RETURNS bigint
    LANGUAGE c STABLE STRICT COST 100 AS 'MODULE_PATHNAME', 'strata_count_rows';
GRANT EXECUTE ON FUNCTION strata_internal.is_kept, strata_internal.append_partial, strata_internal.run_feeds,
    strata_internal.note_for_feed, strata_internal.miss_feed, strata_internal.count_rows TO PUBLIC;

CREATE VIEW strata.aggregating_tables WITH (security_barrier) AS
SELECT view AS relation,
       strata_internal.count_rows(view, false) AS stored_rows,
       strata_internal.count_rows(view, true) AS pending_rows,
       absorbed::float8 / nullif(strata_internal.count_rows(view, false), 0) AS row_reduction,
       ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = view AND rules[attnum] = 'key' ORDER BY attnum) AS key,
       (SELECT jsonb_object_agg(attname, rules[attnum]) FROM pg_catalog.pg_attribute WHERE attrelid = view AND rules[attnum] <> 'key') AS merge
FROM strata_internal.aggregating JOIN pg_catalog.pg_class ON pg_class.oid = view
WHERE rules <> '{}' AND (pg_has_role(relowner, 'USAGE') OR has_table_privilege(view, 'SELECT'));

CREATE VIEW strata.feeds WITH (security_barrier) AS
SELECT name, source, target, relowner::regrole AS owner, pg_get_viewdef(pg_class.oid) AS query
FROM strata_internal.feed
JOIN pg_catalog.pg_class ON relnamespace = 'strata_internal'::regnamespace AND relname = ('feed_' || id)::name
WHERE pg_has_role(relowner, 'USAGE') OR has_table_privilege(target, 'SELECT');

GRANT SELECT ON strata.aggregating_tables, strata.feeds TO PUBLIC;
