-- What the definitions of mergeable rollups, and their state views, are written with.

CREATE FUNCTION strata_internal.needs(relation regclass) RETURNS boolean
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_needs';

CREATE AGGREGATE strata_internal.merge_count(bigint) (
    SFUNC = pg_catalog.int8pl, COMBINEFUNC = pg_catalog.int8pl, STYPE = bigint, PARALLEL = SAFE);
CREATE AGGREGATE strata_internal.merge_min(anyelement) (SFUNC = strata_internal.lesser, STYPE = anyelement);
CREATE AGGREGATE strata_internal.merge_max(anyelement) (SFUNC = strata_internal.greater, STYPE = anyelement);
CREATE AGGREGATE strata_internal.merge_any(anyelement) (SFUNC = strata_internal.first_seen, STYPE = anyelement);

-- These give the digits that core's avg, variance and stddev do. A bucket that waits to be computed again
-- can have a total and no count, since a new column shares the states that are there.
-- A mean is not STRICT, as that would keep the planner from inlining it.
CREATE FUNCTION strata_internal.mean(total numeric, count bigint) RETURNS numeric
    IMMUTABLE PARALLEL SAFE RETURN total / nullif(count, 0);
CREATE FUNCTION strata_internal.mean(total interval, count bigint) RETURNS interval
    IMMUTABLE PARALLEL SAFE RETURN total / nullif(count, 0);
-- Core's sum starts from zero here, and so is never minus zero.
CREATE FUNCTION strata_internal.mean(total float8, count bigint) RETURNS float8
    IMMUTABLE PARALLEL SAFE RETURN (total + 0) / nullif(count, 0);

CREATE FUNCTION strata_internal.exact_variance(count numeric, total numeric, squares numeric, correction integer)
    RETURNS numeric IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN count <= correction THEN NULL
                WHEN count * squares - total * total <= 0 THEN 0
                ELSE (count * squares - total * total) / (count * (count - correction)) END;
CREATE FUNCTION strata_internal.exact_root(variance numeric) RETURNS numeric
    IMMUTABLE STRICT PARALLEL SAFE
    RETURN coalesce(round(sqrt(round(variance, scale(variance) + 30)), scale(variance)), variance);

CREATE FUNCTION strata_internal.avg_state_of(count bigint, total float8) RETURNS strata.avg_partial
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_avg_of';
CREATE FUNCTION strata_internal.stats_state_of(count bigint, mean float8, rest_of_mean float8, variance float8)
    RETURNS strata.stats_partial LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_stats_of';
CREATE FUNCTION strata_internal.stats_state_of(count bigint, total numeric, squares numeric) RETURNS strata.stats_partial
    IMMUTABLE STRICT PARALLEL SAFE
    RETURN strata_internal.stats_state_of(count, round(strata_internal.mean(total, count))::float8,
        (strata_internal.mean(total, count) - round(strata_internal.mean(total, count)))::float8,
        strata_internal.exact_variance(count, total, squares, 0)::float8);

GRANT EXECUTE ON FUNCTION strata_internal.needs, strata_internal.merge_count, strata_internal.merge_min,
    strata_internal.merge_max, strata_internal.merge_any,
    strata_internal.mean(numeric, bigint), strata_internal.mean(interval, bigint),
    strata_internal.mean(float8, bigint), strata_internal.exact_variance, strata_internal.exact_root,
    strata_internal.avg_state_of, strata_internal.stats_state_of(bigint, float8, float8, float8),
    strata_internal.stats_state_of(bigint, numeric, numeric) TO PUBLIC;
