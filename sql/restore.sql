-- See src/restore. A recipe names no relation, so that nothing depends on it and it outlives a rename.

CREATE FUNCTION strata_internal.recipe(number integer) RETURNS jsonb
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

CREATE FUNCTION strata_internal.orphans() RETURNS SETOF integer
    LANGUAGE sql STABLE SET jit = off SET search_path = pg_catalog, pg_temp AS $$
    SELECT substr(relname, 8)::integer FROM pg_class
    WHERE relname ~ '^recipe_[0-9]{1,9}$' AND relkind = 'v' AND relnamespace = 'strata_internal'::regnamespace
    EXCEPT (SELECT id FROM strata_internal.rollup UNION ALL SELECT id FROM strata_internal.aggregating
            UNION ALL SELECT id FROM strata_internal.feed)
$$;

-- The numbers that are handed out from here on must be past those in the restored names.
CREATE FUNCTION strata_internal.adopt_chores(recipe jsonb, own regclass, source regclass) RETURNS void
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

-- The relations are its view, its source and then its tables.
CREATE FUNCTION strata_internal.adopt_rollup(number integer, recipe jsonb, VARIADIC relations regclass[]) RETURNS void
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

-- Of the views that read its rows, its own has its trigger.
CREATE FUNCTION strata_internal.adopt_table(number integer, recipe jsonb, VARIADIC readers regclass[]) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO strata_internal.aggregating (id, view, rules)
    SELECT number, tgrelid, ARRAY(SELECT jsonb_array_elements_text(recipe -> 'rules'))
    FROM pg_trigger WHERE tgrelid = ANY (readers) AND tgname = 'strata_append' LIMIT 1;
    SELECT strata_internal.adopt_chores(recipe, view, NULL) FROM strata_internal.aggregating WHERE id = number;
$$;

CREATE FUNCTION strata_internal.adopt_feed(number integer, recipe jsonb, VARIADIC sources regclass[]) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO strata_internal.feed
    SELECT number, sources[1], view, recipe ->> 'feed', ARRAY(SELECT jsonb_array_elements_text(recipe -> 'settings'))
    FROM strata_internal.aggregating WHERE id = (recipe ->> 'target')::integer;
    SELECT strata_internal.adopt_paths(number, recipe);
$$;

REVOKE ALL ON FUNCTION strata_internal.recipe, strata_internal.orphans, strata_internal.adopt_chores, strata_internal.adopt_paths,
    strata_internal.adopt_rollup, strata_internal.adopt_table, strata_internal.adopt_feed FROM PUBLIC;
