-- Readings of devices, by the minute, the hour and the day. The script replaces the schema "devices".

\set ON_ERROR_STOP on
\set QUIET on

SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS pg_strata;
DROP SCHEMA IF EXISTS devices CASCADE;
CREATE SCHEMA devices;
SET search_path = devices, public;
SET timezone = 'UTC';

CREATE TABLE readings (
    at timestamptz NOT NULL, device text, number bigint GENERATED ALWAYS AS IDENTITY,
    bytes_sent float8, celsius float8, load float8, status text
);
CREATE INDEX ON readings (at);

-- Two invented devices report every 20 seconds for two days. Each restarts now and then, and is silent for three hours.
INSERT INTO readings (at, device, bytes_sent, celsius, load, status)
SELECT timestamptz '2024-03-04' + n * interval '20 seconds', device, n % uptime * 1500, round((40 + 10 * sin(n / 300.0) + sin(n))::numeric, 1),
       round((0.5 + 0.4 * sin(n / 300.0))::numeric, 2), CASE WHEN n % 50 = 0 THEN 'timeout' WHEN n % 9 = 0 THEN 'busy' ELSE 'ok' END
FROM generate_series(0, 8639) AS n, (VALUES ('router', 3000), ('camera', 700)) AS devices (device, uptime)
WHERE n NOT BETWEEN 1800 AND 2339
ORDER BY n, device;

CREATE MATERIALIZED VIEW readings_1m WITH (strata.continuous) AS
SELECT time_bucket('1 minute', at) AS bucket, device,
       counter(at, bytes_sent) AS sent, time_avg(at, celsius) AS celsius, histogram(load, 0, 1, 5) AS loads, top_k(status, 2) AS statuses,
       corr(celsius, load) AS heat_by_load, ohlc(at, celsius, NULL, number) AS swing
FROM readings GROUP BY 1, 2;
SELECT strata.add_level('readings_1h', 'readings_1m', '1 hour') AS hours \gset
SELECT strata.add_level('readings_1d', 'readings_1h', '1 day') AS days \gset

\echo The days
SELECT bucket::date, device, (sent).delta, (sent).resets, round(celsius::numeric, 2) AS celsius, loads, statuses, round(heat_by_load::numeric, 3) AS heat_by_load
FROM readings_1d ORDER BY 1, 2;

-- Late rows: one in the middle of the silence, and one at the same instant as another.
INSERT INTO readings (at, device, bytes_sent, celsius, load, status)
VALUES ('2024-03-04 11:30', 'router', 3000000, 70, 0.99, 'timeout'), ('2024-03-04', 'router', 0, 12, 0.1, 'ok');

\echo The router's hours around its silence, with the gaps filled
SELECT time_bucket_gapfill('1 hour', bucket) AS hour, coalesce(sum((sent).delta), 0) AS bytes,
       locf(max((swing).close)) AS last_seen, round(interpolate(avg(celsius))::numeric, 1) AS celsius
FROM readings_1h WHERE device = 'router' AND bucket >= '2024-03-04 08:00' AND bucket < '2024-03-04 15:00' GROUP BY 1 ORDER BY 1;

REFRESH MATERIALIZED VIEW readings_1m;

\echo The rate over both days, from the states of the days
SELECT strata.add_state_view('states_1d', 'readings_1d') AS states \gset
SELECT device, round((counter_merge(sent)).rate::numeric, 1) AS bytes_a_second, top_k_merge(statuses, NULL::text) AS statuses FROM states_1d GROUP BY 1 ORDER BY 1;
