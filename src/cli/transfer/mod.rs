//! Moving data in bulk: `backup`, `restore`, `import` and `export`.
//!
//! All four go through a stream of *parts*. A [`part`] is one key, or one page of a large
//! collection, so memory stays bounded whatever a key holds. The [`reader`] turns a namespace into
//! parts, and the [`writer`] turns parts into writes. A backup is then the reader feeding an
//! archive, and an import is a parser feeding the writer.
//!
//! # Invariants
//!
//! - The parts of one key follow each other. The history of a value or field comes after its part.
//! - A file is checked to its end before anything from it is written to the cluster.
//! - A plain output file appears only once it is complete.
//!
//! # Files
//!
//! | Job | Files |
//! |---|---|
//! | The commands | [`mod@backup`], [`mod@restore`], [`mod@import`], [`mod@export`] |
//! | The cluster's side | [`reader`], [`writer`], [`collection_writer`], [`history`], [`large`], [`target`], [`retry`] |
//! | Parts in a file | [`archive`] for backups, [`json_line`] for JSON Lines |
//! | CSV and TSV | [`table_reader`] with [`records`] and [`header`], [`table_writer`], [`formula`], [`template`] |
//! | From Redis | [`redis`] |
//! | For all of them | [`mod@format`], [`destination`], [`progress`] |
//! | For the simulator | [`simulated`] |

pub mod archive;
pub mod simulated;

mod backup;
mod collection_writer;
mod destination;
mod export;
mod format;
mod formula;
mod header;
mod history;
mod import;
mod json_line;
mod large;
mod part;
mod progress;
mod reader;
mod records;
mod redis;
mod restore;
mod retry;
mod table_reader;
mod table_writer;
mod target;
mod template;
mod writer;

pub(super) use backup::{Backup, backup};
pub(super) use export::{Export, export};
pub(super) use import::{Import, import};
pub(super) use restore::{Restore, restore};
