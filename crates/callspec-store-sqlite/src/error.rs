//! How an operation on the database can fail.

use std::path::Path;

use callspec_core::error::StoreError;
use callspec_core::{Error, Result};
use rusqlite::{ErrorCode, ffi};

/// The database's failure, which dooms the transaction, around the operation's own result. An
/// operation that refuses must do so before it changes anything.
pub(crate) type Outcome<T> = rusqlite::Result<Result<T>>;

pub(crate) fn failure(path: &Path, error: &rusqlite::Error) -> Error {
    let path = path.display();
    let code = error.sqlite_error();
    match code.map(|code| (code.code, code.extended_code)) {
        Some(
            (ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked, _) | (_, ffi::SQLITE_IOERR_FSYNC),
        ) => StoreError::transient(format!("{path}: {error}")),
        Some((ErrorCode::CannotOpen, _)) => StoreError::permanent(format!(
            "{path} cannot be opened: does its folder exist, and may this user write there?"
        )),
        Some((ErrorCode::DiskFull, _)) => StoreError::permanent(format!(
            "{path}: its disk is full, or that of the temporary folder (SQLITE_TMPDIR)"
        )),
        _ => StoreError::permanent(format!("{path}: {error}")),
    }
}
