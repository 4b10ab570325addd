//! Overwriting the free pages of a file from schema version 1, which deleted without doing so.
//!
//! SQLite uses free pages first. So a table of zeros grows until none is left, and is then removed.
//! Both go in steps, and the table itself says which comes next.

use rusqlite::{Connection, Result};

/// Row 0 is there for as long as the table grows.
pub(crate) const BEGIN_OVERWRITING: &str =
    "CREATE TABLE callspec_zeros (id INTEGER PRIMARY KEY, zeros BLOB);
     INSERT INTO callspec_zeros VALUES (0, NULL)";

/// Takes one step of at most `bytes`, if one is left. Returns whether it did.
pub(crate) fn overwrite_some(db: &Connection, bytes: i64) -> Result<bool> {
    if !db.table_exists(None, "callspec_zeros")? {
        return Ok(false);
    }
    let first_row = "SELECT min(id) FROM callspec_zeros";
    let Some(first_row) = db.query_one(first_row, [], |row| row.get::<_, Option<i64>>(0))? else {
        db.execute_batch("DROP TABLE callspec_zeros")?;
        return Ok(false);
    };
    let free_bytes =
        "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
    let free_bytes: i64 = db.query_one(free_bytes, [], |row| row.get(0))?;
    if first_row == 0 && free_bytes > 0 {
        let grow = "INSERT INTO callspec_zeros (zeros) VALUES (zeroblob(?))";
        db.execute(grow, [free_bytes.min(bytes)])?;
    } else {
        db.execute("DELETE FROM callspec_zeros WHERE id = ?", [first_row])?;
    }
    Ok(true)
}
