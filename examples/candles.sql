-- Trades rolled into candles of a minute, an hour and a day. The script replaces the schema "market".

\set ON_ERROR_STOP on
\set QUIET on

SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS pg_strata;
DROP SCHEMA IF EXISTS market CASCADE;
CREATE SCHEMA market;
SET search_path = market, public;
SET timezone = 'UTC';

CREATE TABLE trades (id bigint GENERATED ALWAYS AS IDENTITY, at timestamptz NOT NULL, symbol text, price float8, size float8);
CREATE INDEX ON trades (at);

-- Two invented symbols, each trading every 10 seconds for two days.
INSERT INTO trades (at, symbol, price, size)
SELECT timestamptz '2024-03-04' + n * interval '10 seconds', symbol, round((base + 5 * sin(n / 900.0) + sin(n))::numeric, 2), 1 + n % 7
FROM generate_series(0, 17279) AS n, (VALUES ('ACME', 100), ('GLOBEX', 40)) AS symbols (symbol, base)
ORDER BY n, symbol;

CREATE MATERIALIZED VIEW candles_1m WITH (strata.continuous) AS
SELECT time_bucket('1 minute', at) AS bucket, symbol, ohlc_state(at, price, size) AS candle
FROM trades GROUP BY 1, 2;

CREATE MATERIALIZED VIEW candles_1h WITH (strata.continuous) AS
SELECT time_bucket('1 hour', bucket) AS bucket, symbol, ohlc_merge_state(candle) AS candle
FROM candles_1m GROUP BY 1, 2;

CREATE MATERIALIZED VIEW candles_1d WITH (strata.continuous) AS
SELECT time_bucket('1 day', bucket) AS bucket, symbol, ohlc_merge_state(candle) AS candle
FROM candles_1h GROUP BY 1, 2;

CREATE TEMPORARY VIEW around_noon AS
SELECT width, bucket, open, high, low, close, volume, round(vwap::numeric, 4) AS vwap
FROM (SELECT '1 minute' AS width, * FROM candles_1m WHERE bucket = '2024-03-04 12:00'
      UNION ALL SELECT '1 hour', * FROM candles_1h WHERE bucket = '2024-03-04 12:00'
      UNION ALL SELECT '1 day', * FROM candles_1d WHERE bucket = '2024-03-04') AS candles,
     ohlc_value(candle)
WHERE symbol = 'ACME';

\echo 'ACME at noon on the first day'
TABLE around_noon;

\echo 'A trade is reported late, at 150: it is the new high of every candle, and closes its minute'
INSERT INTO trades (at, symbol, price, size) VALUES ('2024-03-04 12:00:59', 'ACME', 150, 100);
TABLE around_noon;

\echo 'Its price is corrected to 95: the highs come down again'
UPDATE trades SET price = 95 WHERE at = '2024-03-04 12:00:59';
TABLE around_noon;

\echo 'Groups that differ from their query'
SELECT count(*) AS differences FROM unnest('{candles_1m, candles_1h, candles_1d}'::regclass[]) AS rollup, strata.verify(rollup);
