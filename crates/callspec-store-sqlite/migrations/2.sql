-- The sessions that may wait for a person.
CREATE INDEX callspec_sessions_waiting ON callspec_sessions (id)
    WHERE instr(metadata, '"$journal":true') > 0;
