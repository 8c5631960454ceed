//! A backup, as far as it is to be restored.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::Path;

use bytes::Bytes;

use super::indexes::BackedUpIndex;
use crate::cli::failure::Failure;
use crate::cli::text_file::copy_of;
use crate::cli::transfer::archive::{self, ArchiveEntry, Bookmark};
use crate::cli::transfer::large::{BackedUpChunks, ChunkFinder};
use crate::cli::transfer::progress::Progress;
use crate::protocol::{Library, StoredToken};
use crate::{NamespaceSettings, Value};

pub struct BackupFile<'a> {
    path: &'a Path,
    file: File,
    only_namespace: Option<String>,
    new_name: Option<String>,
}

/// One pass over the file.
pub struct Entries<'a> {
    of: &'a BackupFile<'a>,
    archive: archive::Reader<BufReader<&'a File>>,
    block: std::vec::IntoIter<ArchiveEntry>,
    block_start: Bookmark,
    /// Whether the entries that come now are wanted.
    is_wanted: bool,
}

#[derive(Default)]
pub struct Contents {
    pub namespaces: Vec<BackedUpNamespace>,
    pub part_count: u64,
    pub chunks: BackedUpChunks,
    pub indexes: Vec<BackedUpIndex>,
    pub libraries: BTreeMap<String, Library>,
    /// `None` if they were left out.
    pub tokens: Option<Vec<StoredToken>>,
}

#[derive(Default)]
pub struct BackedUpNamespace {
    pub name: String,
    pub settings: NamespaceSettings,
    pub has_keys: bool,
    pub first_key_with_siblings: Option<Bytes>,
    /// The size of the largest value, if that is a large one.
    pub largest: Option<u64>,
    /// The same of the earlier versions.
    pub largest_earlier: Option<u64>,
}

impl<'a> BackupFile<'a> {
    pub fn open(
        path: &'a Path,
        only_namespace: Option<String>,
        new_name: Option<String>,
    ) -> Result<Self, Failure> {
        let file = if path.as_os_str() == "-" || path.metadata().is_ok_and(|it| !it.is_file()) {
            copy_of(path)?
        } else {
            File::open(path).map_err(|cause| unreadable(path, cause))?
        };
        Ok(Self {
            path,
            file,
            only_namespace,
            new_name,
        })
    }

    pub fn new_name(&self) -> Option<&str> {
        self.new_name.as_deref()
    }

    /// Reads it to its end.
    pub fn check(&self) -> Result<Contents, Failure> {
        let mut progress = Progress::new("Keys checked:", None);
        let mut contents = Contents::default();
        let mut finder = ChunkFinder::default();
        let mut entries = self.entries()?;
        while let Some(entry) = entries.next()? {
            match entry {
                ArchiveEntry::Namespace(name, settings) => {
                    contents.namespaces.push(BackedUpNamespace {
                        name,
                        settings,
                        ..BackedUpNamespace::default()
                    });
                }
                ArchiveEntry::Part(part) => {
                    contents.part_count += 1;
                    progress.advance(1);
                    let Some(namespace) = contents.namespaces.last_mut() else {
                        continue;
                    };
                    namespace.has_keys = true;
                    note_sizes(&mut namespace.largest, part.large_values());
                    if part.has_siblings() {
                        namespace.first_key_with_siblings.get_or_insert(part.key);
                    }
                }
                ArchiveEntry::Chunk { upload, index, .. } => {
                    finder.note(upload, index, entries.block_start);
                }
                ArchiveEntry::History(part) => {
                    if let Some(namespace) = contents.namespaces.last_mut() {
                        let values = part.versions.iter().map(|it| &it.value);
                        note_sizes(&mut namespace.largest_earlier, values);
                    }
                }
                ArchiveEntry::Index(name, definition) => {
                    let namespace = contents.namespaces.last().map(|it| it.name.clone());
                    contents
                        .indexes
                        .extend(namespace.map(|namespace| BackedUpIndex {
                            namespace,
                            name,
                            definition,
                        }));
                }
                ArchiveEntry::Library(name, library) => {
                    contents.libraries.insert(name, library);
                }
                ArchiveEntry::Tokens(tokens) => contents.tokens = Some(tokens),
            }
        }
        if contents.namespaces.is_empty() {
            return Err(Failure::Other("the backup has no such namespace".into()));
        }
        contents.chunks = finder.into_chunks(self.file.try_clone()?);
        Ok(contents)
    }

    pub fn entries(&self) -> Result<Entries<'_>, Failure> {
        let mut file = &self.file;
        let archive = file
            .rewind()
            .and_then(|()| archive::Reader::new(BufReader::new(file)))
            .map_err(|cause| unreadable(self.path, cause))?;
        Ok(Entries {
            of: self,
            block_start: archive.bookmark(),
            archive,
            block: Vec::new().into_iter(),
            is_wanted: self.only_namespace.is_none(),
        })
    }
}

fn note_sizes<'a>(largest: &mut Option<u64>, values: impl Iterator<Item = &'a Value>) {
    let sizes = values.filter(|it| it.is_large()).map(Value::size);
    *largest = sizes.chain(*largest).max();
}

impl Entries<'_> {
    /// A namespace has the name that it is to get.
    pub fn next(&mut self) -> Result<Option<ArchiveEntry>, Failure> {
        let file = self.of;
        loop {
            let Some(mut entry) = self.block.next() else {
                self.block_start = self.archive.bookmark();
                let block = self.archive.next_block();
                self.block = block.map_err(|it| unreadable(file.path, it))?.into_iter();
                if self.block.as_slice().is_empty() {
                    return Ok(None);
                }
                continue;
            };
            if let ArchiveEntry::Namespace(name, _) = &mut entry {
                self.is_wanted = file.only_namespace.as_ref().is_none_or(|only| only == name);
                if let Some(new_name) = &file.new_name {
                    name.clone_from(new_name);
                }
            }
            if self.is_wanted {
                return Ok(Some(entry));
            }
        }
    }
}

fn unreadable(path: &Path, cause: io::Error) -> Failure {
    Failure::Other(format!("cannot restore {}: {cause}", path.display()))
}
