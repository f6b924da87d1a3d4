-- A comment for each name, given to all its overloads. Those of the state families follow from their verbs.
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
