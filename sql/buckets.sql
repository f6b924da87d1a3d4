-- timestamp and timestamptz share their code: without a zone, buckets are those of UTC.
CREATE FUNCTION time_bucket(bucket_width interval, ts timestamptz) RETURNS timestamptz
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_timestamp';
CREATE FUNCTION time_bucket(bucket_width interval, ts timestamptz, origin timestamptz) RETURNS timestamptz
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_timestamp';
CREATE FUNCTION time_bucket(bucket_width interval, ts timestamptz, "offset" interval) RETURNS timestamptz
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_offset_timestamp';

CREATE FUNCTION time_bucket(bucket_width interval, ts timestamp) RETURNS timestamp
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_timestamp';
CREATE FUNCTION time_bucket(bucket_width interval, ts timestamp, origin timestamp) RETURNS timestamp
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_timestamp';
CREATE FUNCTION time_bucket(bucket_width interval, ts timestamp, "offset" interval) RETURNS timestamp
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_offset_timestamp';

CREATE FUNCTION time_bucket(bucket_width interval, ts date) RETURNS date
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_date';
CREATE FUNCTION time_bucket(bucket_width interval, ts date, origin date) RETURNS date
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_date';
CREATE FUNCTION time_bucket(bucket_width interval, ts date, "offset" interval) RETURNS date
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_offset_date';

CREATE FUNCTION time_bucket(
    bucket_width interval, ts timestamptz, timezone text,
    origin timestamptz DEFAULT NULL, "offset" interval DEFAULT NULL
) RETURNS timestamptz
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_zoned';

CREATE FUNCTION time_bucket(bucket_width smallint, ts smallint) RETURNS smallint
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_smallint';
CREATE FUNCTION time_bucket(bucket_width smallint, ts smallint, "offset" smallint) RETURNS smallint
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_smallint';

CREATE FUNCTION time_bucket(bucket_width integer, ts integer) RETURNS integer
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_integer';
CREATE FUNCTION time_bucket(bucket_width integer, ts integer, "offset" integer) RETURNS integer
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_integer';

CREATE FUNCTION time_bucket(bucket_width bigint, ts bigint) RETURNS bigint
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_bigint';
CREATE FUNCTION time_bucket(bucket_width bigint, ts bigint, "offset" bigint) RETURNS bigint
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_bucket_bigint';

-- A UUID among the types of time. With a parameter of type uuid, an untyped literal would match no time_bucket best.
CREATE TYPE strata_internal.timed_uuid;
CREATE FUNCTION strata_internal.timed_uuid_in(cstring) RETURNS strata_internal.timed_uuid
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'uuid_in';
CREATE FUNCTION strata_internal.timed_uuid_out(strata_internal.timed_uuid) RETURNS cstring
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'uuid_out';
CREATE FUNCTION strata_internal.timed_uuid_send(strata_internal.timed_uuid) RETURNS bytea
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'uuid_send';
CREATE TYPE strata_internal.timed_uuid (
    INPUT = strata_internal.timed_uuid_in, OUTPUT = strata_internal.timed_uuid_out, SEND = strata_internal.timed_uuid_send,
    LIKE = uuid, CATEGORY = 'D');
CREATE CAST (uuid AS strata_internal.timed_uuid) WITHOUT FUNCTION AS IMPLICIT;
CREATE FUNCTION strata_internal.timed_uuid_time(bytea) RETURNS timestamptz
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'strata_uuid_time';
GRANT EXECUTE ON FUNCTION strata_internal.timed_uuid_send, strata_internal.timed_uuid_time TO PUBLIC;

CREATE FUNCTION time_bucket(bucket_width interval, id strata_internal.timed_uuid) RETURNS timestamptz IMMUTABLE PARALLEL SAFE
RETURN time_bucket(bucket_width, strata_internal.timed_uuid_time(strata_internal.timed_uuid_send(id)));
CREATE FUNCTION time_bucket(bucket_width interval, id strata_internal.timed_uuid, origin timestamptz) RETURNS timestamptz IMMUTABLE PARALLEL SAFE
RETURN time_bucket(bucket_width, strata_internal.timed_uuid_time(strata_internal.timed_uuid_send(id)), origin);
CREATE FUNCTION time_bucket(bucket_width interval, id strata_internal.timed_uuid, "offset" interval) RETURNS timestamptz IMMUTABLE PARALLEL SAFE
RETURN time_bucket(bucket_width, strata_internal.timed_uuid_time(strata_internal.timed_uuid_send(id)), "offset");
CREATE FUNCTION time_bucket(
    bucket_width interval, id strata_internal.timed_uuid, timezone text, origin timestamptz DEFAULT NULL, "offset" interval DEFAULT NULL
) RETURNS timestamptz IMMUTABLE PARALLEL SAFE
RETURN time_bucket(bucket_width, strata_internal.timed_uuid_time(strata_internal.timed_uuid_send(id)), timezone, origin, "offset");
