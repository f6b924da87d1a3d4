-- See src/code. The id is that of a rollup, a feed or a clock. Schemas are kept by name, as in a
-- search_path, and because pg_upgrade refuses regnamespace.
CREATE TABLE strata_internal.author_path (
    id integer PRIMARY KEY,
    schemas name[] NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('strata_internal.author_path', '');
