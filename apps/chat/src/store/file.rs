//! Opening the database. A file is only read until it is known to be ours, whole, and of a version that we know.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, functions::FunctionFlags};

/// "LkCh"
const APPLICATION_ID: i32 = 0x4c6b_4368;
/// Entry `n` takes a database from version `n` to `n + 1`.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("images.sql")];

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it is damaged ({0})")]
    Damaged(String),
    #[error("it was saved by a newer version of Lockstep Chat (format {0}); update the app to open it")]
    Newer(usize),
    #[error("{0}")]
    Unreachable(String),
}

impl From<rusqlite::Error> for OpenError {
    fn from(cause: rusqlite::Error) -> Self {
        match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => OpenError::Damaged(cause.to_string()),
            _ => OpenError::Unreachable(cause.to_string()),
        }
    }
}

pub(super) fn open(path: &Path) -> Result<Connection, OpenError> {
    if path.exists() {
        inspect(&Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?)?;
    } else {
        create_private(path).map_err(|cause| OpenError::Unreachable(cause.to_string()))?;
    }
    Ok(prepare(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?)?)
}

fn create_private(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true).create(true).open(path).map(drop)
}

fn version(connection: &Connection) -> rusqlite::Result<usize> {
    connection
        .pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0))
        .map(|version| version as u32 as usize)
}

fn inspect(connection: &Connection) -> Result<(), OpenError> {
    let is_empty = connection.query_row("SELECT count(*) = 0 FROM sqlite_schema", [], |row| row.get(0))?;
    let owner: i32 = connection.pragma_query_value(None, "application_id", |row| row.get(0))?;
    match version(connection)? {
        0 if is_empty => Ok(()),
        _ if owner != APPLICATION_ID => Err(OpenError::Damaged("it is some other program's database".into())),
        version if version > MIGRATIONS.len() => Err(OpenError::Newer(version)),
        _ => match connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
            verdict if verdict == "ok" => Ok(()),
            verdict => Err(OpenError::Damaged(verdict.lines().last().unwrap_or_default().into())),
        },
    }
}

/// With a write-ahead log, a commit that has returned outlives the process, and costs no wait for the disk.
pub(super) fn prepare(mut connection: Connection) -> rusqlite::Result<Connection> {
    connection.busy_timeout(Duration::from_secs(2))?;
    for (pragma, value) in
        [("journal_mode", "wal"), ("synchronous", "normal"), ("foreign_keys", "on"), ("secure_delete", "on")]
    {
        connection.pragma_update(None, pragma, value)?;
    }
    // SQLite folds the case of ASCII alone.
    connection.create_scalar_function("folded", 1, FunctionFlags::SQLITE_DETERMINISTIC, |call| {
        Ok(call.get::<String>(0)?.to_lowercase())
    })?;
    let upgrade = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for (reached, migration) in (1..).zip(MIGRATIONS).skip(version(&upgrade)?) {
        upgrade.execute_batch(migration)?;
        upgrade.pragma_update(None, "application_id", APPLICATION_ID)?;
        upgrade.pragma_update(None, "user_version", reached)?;
    }
    upgrade.commit()?;
    Ok(connection)
}

/// Tells other copies of the app that this one is running, for as long as the file is held, and says whether it is alone.
pub fn announce(path: &Path) -> Option<(fs::File, bool)> {
    let file = fs::File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path.with_extension("lock"))
        .ok()?;
    let is_alone = file.try_lock().is_ok_and(|()| file.unlock().is_ok());
    file.lock_shared().ok().map(|()| (file, is_alone))
}

/// Moves a database, with its log, to a name that is free.
pub fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let with = |path: &Path, suffix: &str| {
        PathBuf::from([path.as_os_str(), suffix.as_ref()].join("".as_ref() as &std::ffi::OsStr))
    };
    let mut names = (1..).map(|number| path.with_file_name(format!("damaged-{number}.sqlite")));
    let target = names.find(|name| !name.exists()).ok_or(io::ErrorKind::AlreadyExists)?;
    for suffix in ["-wal", "-shm", ""].into_iter().filter(|suffix| with(path, suffix).exists()) {
        fs::rename(with(path, suffix), with(&target, suffix))?;
    }
    Ok(target)
}
