-- It comes before the routines in the extension's schema, to explain a clash with one of the user's.
CREATE FUNCTION strata_internal.on_new_routine() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'strata_on_new_routine';
CREATE EVENT TRIGGER strata_new_routine ON ddl_command_start WHEN TAG IN ('CREATE FUNCTION', 'CREATE PROCEDURE', 'CREATE AGGREGATE')
    EXECUTE FUNCTION strata_internal.on_new_routine();
ALTER EVENT TRIGGER strata_new_routine ENABLE ALWAYS;
