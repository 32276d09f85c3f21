//! Where the store is. A URL holds a password, so nothing prints one.

use std::path::{Path, PathBuf};

use andon_sql::DatabaseUrl;
use anyhow::{Result, bail};

#[derive(Clone, PartialEq)]
pub enum StorePlace {
    Folder(PathBuf),
    Postgres(DatabaseUrl),
}

impl StorePlace {
    /// Paths are relative to `folder`.
    pub fn new(text: &str, folder: &Path) -> Result<Self> {
        match text.split_once("://") {
            // Taken for a folder, its password would be shown wherever that is named.
            None if text.contains("password=")
                || text.starts_with("postgres:")
                || text.starts_with("postgresql:") =>
            {
                bail!(
                    "a store in PostgreSQL is a URL of the form postgres://user:password@host/name"
                )
            }
            None => Ok(Self::Folder(folder.join(text))),
            Some(("postgres" | "postgresql", _)) => {
                let mut url = DatabaseUrl::try_from(text.to_owned())?;
                url.ca_file = url.ca_file.map(|path| folder.join(path));
                Ok(Self::Postgres(url))
            }
            Some(_) => bail!("a store is a folder, or a postgres:// URL"),
        }
    }
}
