-- The sessions that may wait for a person.
CREATE INDEX callspec_sessions_waiting ON callspec_sessions (id)
    WHERE position('"$journal":true'::bytea IN metadata) > 0;
