-- Web and mobile events feed one table of minutes, which feeds one of days. The script replaces the schema "traffic".

\set ON_ERROR_STOP on
\set QUIET on

SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS pg_strata;
DROP SCHEMA IF EXISTS traffic CASCADE;
CREATE SCHEMA traffic;
SET search_path = traffic, public;
SET timezone = 'UTC';

CREATE TABLE stats_1m (
    bucket timestamptz, platform text, endpoint text,
    requests bigint, errors bigint, slowest float8,
    users strata.uniq_partial, latency strata.quantile_partial, last_status strata.arg_max_partial
);
CREATE TABLE stats_1d (LIKE stats_1m);
SELECT strata.create_aggregating_table(name, key => '{bucket, platform, endpoint}', merge => '{"slowest": "max", "*": "sum"}')
FROM unnest('{stats_1m, stats_1d}'::regclass[]) AS name;

-- Web requests are kept, and some are there already. The feed counts those too.
CREATE TABLE web_requests (at timestamptz, path text, user_id bigint, status integer, ms float8);
INSERT INTO web_requests
SELECT timestamptz '2024-03-04' + n * interval '5 seconds', '/api/' || n % 4, n % 900, CASE n % 50 WHEN 0 THEN 500 ELSE 200 END, 20 + n % 97
FROM generate_series(1, 30000) AS n;

SELECT strata.create_feed('traffic_web', 'stats_1m', $$
    SELECT time_bucket('1 minute', at) AS bucket, 'web' AS platform, path AS endpoint,
           count(*) AS requests, count(*) FILTER (WHERE status >= 500) AS errors, max(ms) AS slowest,
           uniq_state(user_id) AS users, quantile_state(ms) AS latency, arg_max_state(status, at) AS last_status
    FROM web_requests GROUP BY 1, 3 $$);

-- Mobile events have another shape, and are not kept.
CREATE TABLE mobile_events (sent_at timestamptz, payload jsonb);
SELECT strata.create_stream('mobile_events');

SELECT strata.create_feed('traffic_mobile', 'stats_1m', $$
    SELECT time_bucket('1 minute', sent_at) AS bucket, 'mobile' AS platform, payload ->> 'endpoint' AS endpoint,
           count(*) AS requests, count(*) FILTER (WHERE (payload -> 'status')::integer >= 500) AS errors,
           max((payload -> 'ms')::float8) AS slowest, uniq_state((payload -> 'user')::bigint) AS users,
           quantile_state((payload -> 'ms')::float8) AS latency, arg_max_state((payload -> 'status')::integer, sent_at) AS last_status
    FROM mobile_events GROUP BY 1, 3 $$);

SELECT strata.create_feed('traffic_days', 'stats_1d', $$
    SELECT time_bucket('1 day', bucket) AS bucket, platform, endpoint,
           sum(requests) AS requests, sum(errors) AS errors, max(slowest) AS slowest, uniq_merge_state(users) AS users,
           quantile_merge_state(latency) AS latency, arg_max_merge_state(last_status) AS last_status
    FROM stats_1m GROUP BY 1, 2, 3 $$);

INSERT INTO mobile_events
SELECT timestamptz '2024-03-04' + n * interval '7 seconds',
       jsonb_build_object('endpoint', '/api/' || n % 4, 'user', 600 + n % 700, 'status', 200, 'ms', 60 + n % 211)
FROM generate_series(1, 20000) AS n;
INSERT INTO web_requests VALUES ('2024-03-05 23:00', '/api/1', 1, 503, 9000);

\echo By day and endpoint, over both platforms. A user of both counts once.
SELECT bucket::date AS day, endpoint, sum(requests) AS requests, sum(errors) AS errors, max(slowest) AS slowest,
       uniq_merge(users) AS users, round(quantile_merge(latency, 0.99)) AS p99, arg_max_merge(last_status, NULL::integer) AS last_status
FROM stats_1d GROUP BY 1, 2 ORDER BY 1, 2;
