CREATE TABLE access_log (ts timestamptz NOT NULL, endpoint text, user_id bigint, latency_ms float8);
CREATE INDEX ON access_log (ts);

CREATE MATERIALIZED VIEW stats_1m WITH (strata.continuous) AS
SELECT time_bucket('1 minute', ts) AS bucket, endpoint,
       count(*) AS requests, min(latency_ms) AS fastest, max(latency_ms) AS slowest,
       uniq_state(user_id) AS users, quantile_state(latency_ms) AS latency
FROM access_log GROUP BY 1, 2;

CREATE MATERIALIZED VIEW stats_1h WITH (strata.continuous) AS
SELECT time_bucket('1 hour', bucket) AS bucket, endpoint,
       sum(requests) AS requests, min(fastest) AS fastest, max(slowest) AS slowest,
       uniq_merge_state(users) AS users, quantile_merge_state(latency) AS latency
FROM stats_1m GROUP BY 1, 2;

CREATE MATERIALIZED VIEW stats_1d WITH (strata.continuous) AS
SELECT time_bucket('1 day', bucket) AS bucket, endpoint,
       sum(requests) AS requests, min(fastest) AS fastest, max(slowest) AS slowest,
       uniq_merge_state(users) AS users, quantile_merge_state(latency) AS latency
FROM stats_1h GROUP BY 1, 2;
