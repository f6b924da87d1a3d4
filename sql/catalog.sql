-- The extension may be installed into the schema that it would create.
DO $$ BEGIN IF current_schema() <> 'strata' THEN CREATE SCHEMA strata; END IF; END $$;
CREATE SCHEMA strata_internal;
-- A rollup's owner refreshes it, and so has to name its parts.
GRANT USAGE ON SCHEMA strata, strata_internal TO PUBLIC;

-- Numbers rollups, jobs and clocks.
CREATE SEQUENCE strata_internal.serial AS integer;

-- Times in these tables are ticks: integers as they are, or microseconds since 2000-01-01.
-- src/catalog reads the first four tables by the position of their columns.

CREATE TABLE strata_internal.rollup (
    id integer CONSTRAINT rollup_pkey PRIMARY KEY,
    view regclass NOT NULL CONSTRAINT rollup_view_key UNIQUE,
    materialized_only boolean NOT NULL DEFAULT false,
    watermark bigint,
    base_id integer NOT NULL,
    first_stored bigint,
    horizon bigint,
    cut bigint,
    keep_history boolean NOT NULL DEFAULT true,
    compressed_rows bigint NOT NULL DEFAULT 0,
    -- The first and last tick of each range whose rows have all expired.
    gone bigint[] NOT NULL DEFAULT '{}',
    -- With the source's rows in those ranges, it makes the rows that a frozen rollup has ignored.
    ignored_offset bigint NOT NULL DEFAULT 0,
    columnstore boolean NOT NULL DEFAULT false,
    source regclass NOT NULL,
    storage regclass NOT NULL,
    tables regclass[] NOT NULL,
    chunk_interval text,
    progress double precision,
    last_refresh timestamptz,
    -- Where its source's rows had expired before it was created.
    source_horizon bigint,
    -- 1 for a rollup of 0.1.0, until src/upgrade has converted it.
    format integer NOT NULL DEFAULT 1,
    -- A digest of the rules of its time zones, as they were at its last refresh.
    zone_rules bigint,
    -- Whether its owner has vouched for aggregates whose support functions are not marked immutable.
    immutable_aggregates boolean NOT NULL DEFAULT false
);
CREATE INDEX rollup_base ON strata_internal.rollup (base_id);

-- Vacuum must not truncate what writers append to, as it would lock them out.
CREATE TABLE strata_internal.invalidation (
    rollup_id integer NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);
CREATE INDEX invalidation_rollup ON strata_internal.invalidation (rollup_id);

-- Changes to lookup tables, as a dump of 0.1.0 brings them. Converting its rollups empties this.
CREATE TABLE strata_internal.relinking (
    rollup_id integer NOT NULL,
    position integer NOT NULL,
    joined text,
    witness text,
    rematches boolean NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);
CREATE INDEX relinking_rollup ON strata_internal.relinking (rollup_id);

-- DDL that changed a range for every snapshot, older ones too.
CREATE TABLE strata_internal.restructuring (
    rollup_id integer NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL,
    kind integer NOT NULL,
    recorded_at timestamptz NOT NULL
);
CREATE INDEX restructuring_rollup ON strata_internal.restructuring (rollup_id);

-- Buckets on which a rollup's query fails: for a row, or for a value that is made from the stored states.
CREATE TABLE strata_internal.fault (
    rollup_id integer NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL,
    is_of_value boolean NOT NULL,
    code integer NOT NULL,
    message text
);
CREATE INDEX fault_rollup ON strata_internal.fault (rollup_id);

-- The leaf tables that a rollup reads, the time that each can hold, and how many FROM items have it.
CREATE TABLE strata_internal.member (
    rollup_id integer,
    relation regclass,
    first bigint NOT NULL,
    last bigint NOT NULL,
    roots integer NOT NULL,
    PRIMARY KEY (rollup_id, relation)
);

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

-- The partitions that have left a source with their rows counted. src/catalog/departure.rs explains the columns.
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

-- With no schedule_interval, it is the default schedule.
CREATE TABLE strata_internal.job (
    id integer PRIMARY KEY DEFAULT nextval('strata_internal.serial'),
    rollup_id integer NOT NULL,
    schedule_interval interval,
    schedule_start timestamptz,
    start_offset text,
    end_offset text,
    next_run timestamptz NOT NULL DEFAULT now(),
    failures integer NOT NULL DEFAULT 0,
    last_error text,
    failed_at timestamptz,
    timezone text,
    is_paused boolean NOT NULL DEFAULT false
);
CREATE INDEX job_rollup ON strata_internal.job (rollup_id);

-- A policy, a user's action, the merging of an aggregating table, or the making of a hypertable's chunks, whose length is then the age.
-- With no schedule_interval, the age decides how often it runs.
CREATE TABLE strata_internal.chore (
    id integer PRIMARY KEY DEFAULT nextval('strata_internal.serial'),
    kind text NOT NULL CHECK (kind IN ('retention', 'columnstore', 'merge', 'chunks', 'action')),
    relation regclass NOT NULL,
    age text NOT NULL,
    schedule_interval interval,
    next_run timestamptz NOT NULL DEFAULT now(),
    failures integer NOT NULL DEFAULT 0,
    last_error text,
    schedule_start timestamptz,
    timezone text,
    is_paused boolean NOT NULL DEFAULT false,
    -- What a retention policy goes by, if no rollup said so when it was added.
    time_column name,
    -- Whether a retention policy only drops whole partitions.
    drops_only boolean NOT NULL DEFAULT false,
    succeeded_at timestamptz,
    UNIQUE (relation, kind)
);

CREATE TABLE strata_internal.job_run (
    rollup_id integer NOT NULL,
    job_id integer,
    started_at timestamptz NOT NULL,
    duration interval NOT NULL,
    rows_read bigint NOT NULL,
    rows_written bigint NOT NULL,
    error text
);
CREATE INDEX ON strata_internal.job_run (rollup_id, started_at);

-- Aggregating tables, with a rule for each column, and streams, with none. The code reads this table
-- and the next by position too.
CREATE TABLE strata_internal.aggregating (
    id integer CONSTRAINT aggregating_pkey PRIMARY KEY,
    view regclass NOT NULL CONSTRAINT aggregating_view_key UNIQUE,
    rules text[] NOT NULL,
    cut bigint,
    -- The partial rows that the merged ones stand for.
    absorbed bigint NOT NULL DEFAULT 0
);

CREATE TABLE strata_internal.feed (
    id integer CONSTRAINT feed_pkey PRIMARY KEY,
    source regclass NOT NULL,
    target regclass NOT NULL,
    name text NOT NULL UNIQUE,
    -- Its author's, each as name=value.
    settings text[]
);
CREATE INDEX feed_source ON strata_internal.feed (source);

CREATE TABLE strata_internal.integer_clock (
    source regclass PRIMARY KEY,
    view regclass NOT NULL
);

-- A publication of all tables allows DELETE only with a replica identity.
ALTER TABLE strata_internal.invalidation REPLICA IDENTITY FULL;
ALTER TABLE strata_internal.relinking REPLICA IDENTITY FULL;
ALTER TABLE strata_internal.restructuring REPLICA IDENTITY FULL;
ALTER TABLE strata_internal.fault REPLICA IDENTITY FULL;
ALTER TABLE strata_internal.job_run REPLICA IDENTITY FULL;

SELECT pg_catalog.pg_extension_config_dump('strata_internal.serial', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.rollup', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.invalidation', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.relinking', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.fault', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.member', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.departure', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.job', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.chore', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.aggregating', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.feed', '');
SELECT pg_catalog.pg_extension_config_dump('strata_internal.integer_clock', '');
