-- The sessions that may wait for a person.
CREATE INDEX callspec_sessions_waiting ON callspec_sessions (id)
    WHERE position('"$journal":true'::bytea IN metadata) > 0;

-- As callspec_write, but the session does not count as used.
CREATE FUNCTION callspec_clean_up(
    in_id bytea, in_owner bytea, in_token bytea, in_release boolean, in_incarnation bigint, in_writes bigint,
    in_metadata bytea, in_logs bytea[], in_keys bytea[], in_data bytea[], in_cuts bigint[],
    OUT refusal text, OUT new_incarnation bigint, OUT new_writes bigint
) LANGUAGE plpgsql AS $$
DECLARE
    used_at timestamptz;
BEGIN
    PERFORM pg_advisory_xact_lock(callspec_lock_key(in_id));
    SELECT updated_at INTO used_at FROM callspec_sessions WHERE id = in_id;
    SELECT * INTO refusal, new_incarnation, new_writes FROM callspec_write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11);
    UPDATE callspec_sessions SET updated_at = coalesce(used_at, updated_at) WHERE id = in_id;
END $$;
