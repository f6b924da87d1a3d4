CREATE TABLE access_log (ts timestamptz NOT NULL, endpoint text, user_id bigint, latency_ms float8);
CREATE INDEX ON access_log (ts);

CREATE MATERIALIZED VIEW stats_1m WITH (strata.continuous) AS
SELECT time_bucket('1 minute', ts) AS bucket, endpoint,
       count(*) AS requests, min(latency_ms) AS fastest, max(latency_ms) AS slowest,
       uniq(user_id) AS users, quantile(latency_ms, 0.99) AS p99
FROM access_log GROUP BY 1, 2;

SELECT strata.add_level('stats_1h', 'stats_1m', '1 hour');
SELECT strata.add_level('stats_1d', 'stats_1h', '1 day');
