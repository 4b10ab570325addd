-- It has a row while the file may have traces of a deleted session. They are in the pages of the
-- entries up to that row id.
CREATE TABLE callspec_scrubbing (
    id         INTEGER PRIMARY KEY CHECK (id = 1),
    last_entry INTEGER NOT NULL
) STRICT;
