//! Opens a state of any format version in the current format.
//!
//! Versions 1 and 2 stored classified actions and not the facts behind them. Those actions become reported writes, and
//! each object's last state becomes a fact, from which the exports of later days are replayed.

mod convert;
mod legacy_types;
mod version_1;
mod version_2;

use anyhow::{Result, ensure};

use self::convert::convert_state;
use crate::database::json::to_corruption_error;
use crate::database::{Database, FORMAT_VERSION, summary_tables};
use crate::metadata::StateMetadata;
use crate::output_directory::OutputDirectory;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    /// The file is not modified. An old format is converted in memory.
    Read,
    /// An old format is converted within the run's transaction.
    Write,
}

/// Opens the state in `directory`, or creates an empty one for [`Access::Write`].
pub fn open_current_format(directory: &OutputDirectory, access: Access) -> Result<(Database, StateMetadata)> {
    let (path, version_1_path) = (directory.get_database_path(), directory.get_version_1_state_path());
    let stored =
        if access == Access::Write || path.exists() { Database::open(&path)? } else { Database::open_in_memory()? };
    let legacy_state = match stored.version() {
        FORMAT_VERSION => return Ok(summary_tables::load_metadata(&stored).map(|metadata| (stored, metadata))?),
        0 if !version_1_path.exists() => None,
        0 => Some(version_1::read_state(&version_1_path)?),
        _ => Some(version_2::read_state(&stored).map_err(to_corruption_error)?),
    };
    ensure!(
        legacy_state.is_some() || access == Access::Write,
        "{} contains no results; run `scorer score`",
        path.display()
    );
    let mut database = if access == Access::Write { stored } else { Database::open_in_memory()? };
    version_2::drop_tables(&database)?;
    database.create_tables()?;
    match legacy_state {
        Some(legacy_state) => convert_state(legacy_state, database),
        None => Ok((database, StateMetadata { rules_digest: env!("RULES_DIGEST").into(), ..StateMetadata::default() })),
    }
}
